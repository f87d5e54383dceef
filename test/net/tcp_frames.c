/* tl/tcp against a peer that sends seeded random frames, of which some are malformed. */
#include "components/tl/tcp/tcp.h"
#include "net/rig.h"

#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

enum { SEEDS = 300, FRAMES = 40, MESSAGES = 6, LONGEST = 300 * 1024 };

static unsigned draw(unsigned *seed, unsigned below)
{
    return (unsigned)rand_r(seed) % below;
}

/* Mostly plausible, so that frames get past the first checks. */
static uint64_t draw_length(unsigned *seed)
{
    static const uint64_t lengths[] = {0, 1, 8, 5000, TCP_RAIL_FRAME_BYTES, LONGEST};
    static const uint64_t wild[] = {TCP_FRAME_BYTES + 1, LONGEST - 1, UINT32_MAX, UINT64_MAX};
    return draw(seed, 20) ? lengths[draw(seed, TEST_LENGTH(lengths))]
                          : wild[draw(seed, TEST_LENGTH(wild))];
}

static frame_t draw_frame(unsigned *seed)
{
    static const frame_kind_t kinds[] = {FRAME_MESSAGE, FRAME_MESSAGE, FRAME_DATA, FRAME_CTS};
    frame_t frame = {draw(seed, 30) ? kinds[draw(seed, TEST_LENGTH(kinds))] : draw(seed, 11),
                     .credit = (uint32_t)draw_length(seed),
                     .sequence = draw(seed, MESSAGES),
                     .team_mark = 77,
                     .value = draw_length(seed),
                     .operation = draw(seed, MESSAGES)};
    uint64_t most = frame.kind == FRAME_CTS       ? 0
                    : frame.kind == FRAME_MESSAGE ? size_min(frame.value, TCP_FRAME_BYTES)
                                                  : TCP_FRAME_BYTES;
    frame.bytes = (uint32_t)size_min(draw_length(seed), draw(seed, 30) ? most : UINT32_MAX);
    return frame;
}

/* False once the transport has hung up. */
static bool feed(rig_t *rig, int fd, const void *data, size_t bytes)
{
    static char sink[64 * 1024];

    for (size_t done = 0; done < bytes;) {
        ssize_t sent =
            send(fd, (const char *)data + done, bytes - done, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0 && errno != EAGAIN) {
            return false;
        }
        done += sent > 0 ? sent : 0;
        rig->tl->poll_notices(rig->context);
        rig->tl->progress(rig->context);
        recv(fd, sink, sizeof sink, MSG_DONTWAIT);
    }
    return true;
}

static int dial(rig_t *rig, uint64_t secret_error)
{
    tcp_address_t address;
    rig_address(rig, &address);
    const port_t *port = address.ports.list;
    socket_address_t to = socket_address_of(&port->address.ip, port->number);
    frame_t hello = {FRAME_HELLO, .sequence = TCP_VERSION, .value = rig->peers[1].id,
                     .secret = {address.ports.secret[0], address.ports.secret[1] ^ secret_error}};
    int fd = socket(to.any.sa_family, SOCK_STREAM, 0);

    rig_connect(rig, &address, sizeof address);
    CHECK(connect(fd, &to.any, sizeof to) == 0 && send(fd, &hello, sizeof hello, 0) > 0);
    rig->tl->poll_notices(rig->context);
    return fd;
}

static void rig_open(rig_t *rig)
{
    static const tcp_config_t config = {.rails = 1, .congestion = "auto"};
    void *plugin = dlopen(test_build_path("lib/tutti/libtutti_tl_tcp.so"), RTLD_NOW);
    CHECKF(plugin, "%s", dlerror());
    const tutti_component_entry_t *entry = dlsym(plugin, "tutti_component");
    *entry->services = &rig_services;
    tutti_tl_params_t params = rig_init(rig, (const tutti_tl_iface_t *)entry->component, 0);
    params.config = &config;
    CHECK_OK(rig->tl->context_create(&params, &rig->context));
}

static void rig_close(rig_t *rig, int fd)
{
    close(fd);
    rig->tl->endpoint_destroy(rig->endpoint);
    rig->tl->context_destroy(rig->context);
    matching_cleanup(&rig->matching);
    CHECK_EQ(rig_counts.scratch_bytes, 0);
}

TEST(tcp_frames, only_the_secret_opens_a_connection)
{
    for (uint64_t error = 0; error < 2; error++) {
        rig_t rig;
        frame_t answer;
        rig_open(&rig);
        int fd = dial(&rig, error);
        CHECK_EQ(recv(fd, &answer, sizeof answer, 0), error ? 0 : sizeof answer);
        rig_close(&rig, fd);
    }
}

/* The buffers end at inaccessible pages, and are taken away once their transfers have ended. */
TEST(tcp_frames, random_frames_overrun_and_leak_nothing)
{
    static const char payload[TCP_FRAME_BYTES];
    unsigned received = 0, hung_up = 0;

    for (unsigned first = 0; first < SEEDS; first++) {
        message_t *messages[MESSAGES] = {0};
        unsigned seed = first;
        bool open = true;
        rig_t rig;
        test_note("seed %u", first);
        rig_open(&rig);
        int fd = dial(&rig, 0);
        for (unsigned i = 0; i < FRAMES + MESSAGES; i++) {
            unsigned index = i < FRAMES ? draw(&seed, MESSAGES) : i - FRAMES;
            if (messages[index]) {
                ucc_status_t *status = &messages[index]->transfer.status;
                received += *status == UCC_OK && index > 1;
                *status = *status == UCC_OK ? UCC_ERR_NO_MESSAGE : *status; /* the data is noise */
                message_cancel(&rig, messages[index]);
                messages[index] = NULL;
            } else if (i < FRAMES && open) {
                messages[index] = (index > 1 ? rig_recv : rig_send)(
                    &rig, index, size_min(draw_length(&seed), LONGEST), 0, TUTTI_MEMORY_HOST);
            }
            frame_t frame = draw_frame(&seed);
            open = open && feed(&rig, fd, &frame, sizeof frame) &&
                   feed(&rig, fd, payload, size_min(frame.bytes, sizeof payload));
        }
        hung_up += !open;
        rig_close(&rig, fd);
    }
    CHECKF(received > SEEDS / 10 && hung_up > SEEDS / 10, "%u received, %u hung up", received,
           hung_up);
}
