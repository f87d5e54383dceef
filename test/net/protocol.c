/* The shared layer over a wire in memory, which refuses, delays and reorders at random. */
#include "net/rig.h"

#define WIRE_ROOM 24
#define PACKET_BYTES (16 * KIB)

typedef struct {
    net_context_t net;
    rig_t rig;
    net_op_t *ops[WIRE_ROOM];
    unsigned n_ops;
    bulk_read_t *reads[WIRE_ROOM];
    unsigned n_reads, n_mapped, n_closings;
    uint32_t open_generation; /* 0 while its bulk endpoint is closed */
} side_t;

static side_t sides[2];
static uint64_t draws;
static size_t pieces_carried, gpu_bytes_carried;

static unsigned draw(unsigned limit)
{
    return tutti_hash_mix(1, draws++) % limit;
}

static side_t *side_of(net_context_t *context)
{
    return container_of(context, side_t, net);
}

static const char *wire_connect(net_link_t *link)
{
    return NULL;
}

static bool wire_post(net_op_t *op)
{
    side_t *side = side_of(op->context);
    if (side->n_ops == WIRE_ROOM || draw(8) == 0) {
        return false;
    }
    side->ops[side->n_ops++] = op;
    return true;
}

static void wire_finish(net_op_t *op, const char *error)
{
    side_t *side = side_of(op->context);
    for (unsigned i = 0; i < side->n_ops; i++) {
        if (side->ops[i] == op) {
            side->ops[i] = side->ops[--side->n_ops];
        }
    }
    net_op_done(op, error);
}

static void wire_cancel(net_op_t *op)
{
    wire_finish(op, "cancelled");
}

static bool wire_progress(net_context_t *context)
{
    side_t *side = side_of(context), *other = &sides[!side->rig.rank];
    net_op_t *op = other->n_ops ? other->ops[draw(other->n_ops)] : NULL;
    if (op && op->action == NET_SEND_PACKET) {
        CHECK(tutti_memory_is_host(op->memory) &&
              op->bytes <= sizeof(packet_header_t) + PACKET_BYTES);
        net_receive(context, op->data, op->bytes);
        wire_finish(op, NULL);
    }
    for (unsigned i = 0; op && i < side->n_ops && other->n_ops; i++) {
        net_op_t *receive = side->ops[i], *send = other->ops[draw(other->n_ops)];
        if (receive->action == NET_RECV_PIECE && send->action == NET_SEND_PIECE &&
            receive->tag == send->tag) {
            CHECK_EQ(send->bytes, receive->bytes);
            memcpy(receive->data, send->data, send->bytes);
            pieces_carried++;
            gpu_bytes_carried += tutti_memory_is_host(send->memory) ? 0 : send->bytes;
            wire_finish(send, NULL);
            wire_finish(receive, NULL);
        }
    }
    return op != NULL;
}

/* Like a cached registration, a source stays readable until its endpoint closes. */
static unsigned bulk_faults; /* one call in this many fails */

static const char *bulk_fault(void)
{
    return bulk_faults && draw(bulk_faults) == 0 ? "refused" : NULL;
}

static const char *reader_open(net_context_t *context, const void **address, size_t *bytes)
{
    side_t *side = side_of(context);
    side->open_generation = side->n_closings + 1;
    *address = &side->open_generation;
    *bytes = sizeof side->open_generation;
    return bulk_fault();
}

static void reader_close(net_context_t *context)
{
    side_t *side = side_of(context);
    side->n_reads = side->open_generation = 0;
    side->n_closings++;
    bulk_unmap_all(context);
    CHECK_EQ(side->n_mapped, 0);
}

static const char *reader_connect(net_link_t *link, const void *address, size_t bytes)
{
    memcpy(&link->bulk.handle.number, address, bytes);
    return NULL;
}

static void reader_disconnect(net_link_t *link)
{
    CHECK(side_of(link->context)->open_generation && side_of(link->context)->n_reads == 0);
}

static const char *region_map(bulk_region_t *region)
{
    side_of(region->link->context)->n_mapped++;
    region->registration = region;
    if (region->is_source) {
        region->offer.source = (uintptr_t)region->data;
        region->offer.key = "";
    }
    return bulk_fault();
}

static void region_unmap(bulk_region_t *region)
{
    side_of(region->link->context)->n_mapped -= region->registration != NULL;
    region->registration = NULL;
}

static bool reader_read(bulk_read_t *read)
{
    side_t *side = side_of(read->region->link->context);
    if (draw(8) == 0) {
        return false;
    }
    CHECK(side->open_generation && side->n_reads < WIRE_ROOM);
    side->reads[side->n_reads++] = read;
    return true;
}

static bool reader_progress(net_context_t *context)
{
    side_t *side = side_of(context);
    if (side->n_reads == 0 || draw(4) != 0) {
        return false;
    }
    unsigned index = draw(side->n_reads);
    bulk_read_t *read = side->reads[index];
    const bulk_region_t *region = read->region;
    side->reads[index] = side->reads[--side->n_reads];
    bool is_open = region->link->bulk.handle.number == sides[!side->rig.rank].open_generation;
    if (is_open) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        memcpy(region->data + read->offset, (char *)region->offer.source + read->offset,
               read->bytes);
    }
    bulk_read_done(read, is_open ? NULL : "closed");
    return true;
}

static void pair_open_with(net_zero_copy_t zero_copy)
{
    static const bulk_wire_t bulk = {reader_open, reader_close, reader_connect, reader_disconnect,
                                     region_map,  region_unmap, reader_read,    reader_progress};
    static const net_wire_t wire = {.connect = wire_connect,
                                    .post = wire_post,
                                    .cancel = wire_cancel,
                                    .progress = wire_progress};
    static const tutti_tl_iface_t tl = {NET_IFACE_ENTRIES};
    for (int rank = 0; rank < 2; rank++) {
        tutti_tl_params_t params = rig_init(&sides[rank].rig, &tl, rank);
        net_context_init(&sides[rank].net, &params);
        CHECK_OK(net_context_start(&sides[rank].net,
                                   &(net_setup_t){&wire, "x", 1, PACKET_BYTES, .wake_fd = -1,
                                                  .interfaces = "all", .bulk = &bulk,
                                                  .zero_copy = zero_copy}));
        sides[rank].rig.context = &sides[rank].net.base;
    }
    for (int rank = 0; rank < 2; rank++) {
        char address[512];
        rig_connect(&sides[rank].rig, address, rig_address(&sides[!rank].rig, address));
    }
}

static void pair_open(void)
{
    pair_open_with((net_zero_copy_t){0});
}

static void pair_open_zero_copy(void)
{
    pair_open_with((net_zero_copy_t){.host = true, .gpu = true, .host_from = 4 * KIB});
}

static void pair_close(void)
{
    net_context_cleanup(&sides[0].net);
    net_context_cleanup(&sides[1].net);
    CHECK_EQ(rig_counts.scratch_bytes, 0);
}

static void pair_run(unsigned steps)
{
    while (steps--) {
        net_progress(&sides[draw(2)].net.base);
    }
}

static ucc_status_t pair_finish(message_t *message)
{
    for (unsigned steps = 0; message->transfer.status == UCC_INPROGRESS; steps++) {
        CHECKF(steps < 1000000, "a message of %zu bytes is stuck", message->transfer.bytes);
        pair_run(1);
    }
    return message_end(message);
}

static size_t draw_size(void)
{
    static const size_t near[] = {1, 4 * KIB, 8 * KIB, PACKET_BYTES, 2 * PACKET_BYTES, 200 * KIB};
    return near[draw(TEST_LENGTH(near))] + draw(3) - 1;
}

static tutti_memory_t draw_memory(void)
{
    return draw(3) ? TUTTI_MEMORY_HOST : RIG_GPU;
}

/* As the core does it. */
static void message_stop(rig_t *rig, message_t *message)
{
    for (unsigned steps = 0; !net_stop(rig->context, message->task.request); steps++) {
        CHECKF(steps < 100000000, "a message cannot be stopped");
        pair_run(1);
    }
    message_cancel(rig, message);
}

/* Many messages on few tags, posted at any time; a doomed operation is cancelled midway. */
static void random_traffic(void)
{
    enum { COUNT = 40 };
    for (unsigned round = 0; round < (test_is_long() ? 3000 : 200); round++) {
        test_note("round %u", round);
        sides[0].net.bulk.resume_at = sides[1].net.bulk.resume_at = 0;
        struct {
            size_t bytes;
            int from, operation;
            message_t *ends[2];
        } plans[COUNT];
        for (unsigned i = 0; i < COUNT; i++) {
            plans[i].bytes = draw_size();
            plans[i].from = (int)draw(2);
            plans[i].operation = (int)draw(3);
        }
        rig_t *doomer = &sides[round % 2].rig, *victim = &sides[!(round % 2)].rig;
        message_t *doomed[] = {rig_send(doomer, 100 + round, 300 * KIB, 0, draw_memory()),
                               rig_recv(victim, 100 + round, 300 * KIB, 0, draw_memory())};
        for (unsigned posted[2] = {0}; posted[0] < COUNT || posted[1] < COUNT;) {
            unsigned end = posted[0] == COUNT || (posted[1] < COUNT && draw(2)), i = posted[end]++;
            plans[i].ends[end] =
                (end ? rig_recv : rig_send)(&sides[plans[i].from ^ end].rig, plans[i].operation,
                                            plans[i].bytes, i, draw_memory());
            pair_run(draw(round % 8 + 1));
            if (i == round % COUNT) {
                bool at_once = draw(2) && tutti_memory_is_host(doomed[end]->transfer.memory);
                (at_once ? message_cancel : message_stop)(end ? victim : doomer, doomed[end]);
            }
        }
        for (unsigned i = 0; i < 2 * COUNT; i++) {
            CHECK_OK(pair_finish(plans[i / 2].ends[i % 2]));
        }
        /* A piece whose receive was cancelled would stay on a real wire, which has more room. */
        for (int rank = 0; rank < 2; rank++) {
            for (unsigned i = sides[rank].n_ops; i-- > 0;) {
                if (sides[rank].ops[i]->action == NET_SEND_PIECE) {
                    wire_finish(sides[rank].ops[i], NULL);
                }
            }
        }
    }
    pair_close();
}

TEST(protocol, random_traffic)
{
    pair_open();
    random_traffic();
    CHECK(pieces_carried > 100);
}

TEST(protocol, random_zero_copy_traffic)
{
    bulk_faults = 200;
    pair_open_zero_copy();
    random_traffic();
    CHECKF(rig_counts.zero_copy > 20 * MIB && pieces_carried > 10 && sides[0].n_closings > 3,
           "%zu bytes in place, %zu pieces, %u closings", rig_counts.zero_copy, pieces_carried,
           sides[0].n_closings);
}

TEST(protocol, gpu_memory_is_read_in_place)
{
    const tutti_memory_t pairs[][2] = {
        {RIG_GPU, RIG_GPU}, {RIG_GPU, TUTTI_MEMORY_HOST}, {TUTTI_MEMORY_HOST, RIG_GPU}};
    size_t bytes = 3 * BULK_READ_BYTES + 5;
    pair_open_zero_copy();
    sides[1].net.setup.gpu.flush = GPU_FLUSH_BY_COPY;
    for (unsigned i = 0; i < TEST_LENGTH(pairs); i++) {
        message_t *send = rig_send(&sides[0].rig, 1, bytes, i, pairs[i][0]);
        CHECK_OK(pair_finish(rig_recv(&sides[1].rig, 1, bytes, i, pairs[i][1])));
        CHECK_OK(pair_finish(send));
    }
    CHECK_EQ(rig_counts.zero_copy, 6 * bytes);
    CHECK_EQ(rig_counts.copied, 2); /* a byte for each flush */
    CHECK_EQ(rig_counts.gpu_copies, 2);
    pair_close();
}

/* At every point of a transfer. Its buffers fault once it has ended. */
TEST(protocol, stopping_needs_no_closing_while_the_peer_answers)
{
    size_t bytes = 2 * BULK_READ_BYTES + 5;
    pair_open_zero_copy();
    for (unsigned i = 0; i < 48; i++) {
        message_t *ends[] = {rig_send(&sides[0].rig, i, bytes, i, TUTTI_MEMORY_HOST),
                             i % 8 ? rig_recv(&sides[1].rig, i, bytes, i, TUTTI_MEMORY_HOST)
                                   : NULL};
        unsigned first = i % 2;
        pair_run(i);
        message_stop(&sides[first].rig, ends[first]);
        ends[1] = ends[1] ? ends[1] : rig_recv(&sides[1].rig, i, bytes, i, TUTTI_MEMORY_HOST);
        pair_run(draw(60));
        message_stop(&sides[!first].rig, ends[!first]);
    }
    CHECK_EQ(sides[0].n_closings + sides[1].n_closings, 0);
    pair_run(1000);
    pair_close();
}

TEST(protocol, a_receive_needs_the_senders_confirmation)
{
    pair_open_zero_copy();
    message_t *receive = rig_recv(&sides[1].rig, 1, MIB, 1, TUTTI_MEMORY_HOST);
    message_t *send = rig_send(&sides[0].rig, 1, MIB, 1, TUTTI_MEMORY_HOST);
    while (sides[0].n_ops == 0) {
        net_progress(&sides[0].net.base);
    }
    for (unsigned steps = 0; steps < 1000; steps++) {
        net_progress(&sides[1].net.base);
    }
    CHECK(memcmp(receive->transfer.buffer, send->transfer.buffer, MIB) == 0);
    message_cancel(&sides[0].rig, send);
    pair_run(1000);
    CHECK_STATUS(receive->transfer.status, UCC_INPROGRESS);
    message_cancel(&sides[1].rig, receive);
    pair_close();
}

TEST(protocol, gpu_memory_travels_in_gpu_pieces)
{
    pair_open();
    size_t bytes = 2 * NET_PIECE_BYTES + 5;
    message_t *send = rig_send(&sides[0].rig, 1, bytes, 7, RIG_GPU);
    CHECK_OK(pair_finish(rig_recv(&sides[1].rig, 1, bytes, 7, RIG_GPU)));
    CHECK_OK(pair_finish(send));
    CHECK_EQ(gpu_bytes_carried, bytes);
    CHECK_EQ(rig_counts.gpu_copies, 6);
    pair_close();
}

static const size_t gpu_sizes[] = {9, 5 * KIB, 100 * KIB};

static void pass_a_stuck_message(ucc_status_t *stuck)
{
    pair_open();
    for (unsigned i = 0; i < 2 * TEST_LENGTH(gpu_sizes); i++) {
        *stuck = UCC_INPROGRESS;
        const tutti_memory_t memories[] = {RIG_GPU, TUTTI_MEMORY_HOST};
        message_t *send = rig_send(&sides[0].rig, 1, gpu_sizes[i / 2], i, memories[i % 2]);
        message_t *receive = rig_recv(&sides[1].rig, 1, gpu_sizes[i / 2], i, memories[!(i % 2)]);
        message_t *other = rig_send(&sides[1].rig, 2, MIB, i, TUTTI_MEMORY_HOST);
        CHECK_OK(pair_finish(rig_recv(&sides[0].rig, 2, MIB, i, TUTTI_MEMORY_HOST)));
        CHECK_OK(pair_finish(other));
        CHECK_STATUS(receive->transfer.status, UCC_INPROGRESS);
        *stuck = UCC_OK;
        CHECK_OK(pair_finish(receive));
        CHECK_OK(pair_finish(send));
    }
    pair_close();
}

TEST(protocol, a_gpu_that_is_stuck_holds_up_no_other_message)
{
    pass_a_stuck_message(&rig_gpu_status);
}

TEST(protocol, an_allocation_that_blocks_holds_up_no_other_message)
{
    pass_a_stuck_message(&rig_gpu_alloc_status);
}

/* At either end, in packets and in pieces. The link stays usable. */
TEST(protocol, a_full_gpu_fails_only_its_own_message)
{
    pair_open();
    rig_gpu_alloc_status = UCC_ERR_NO_MEMORY;
    for (unsigned i = 0; i < 2 * TEST_LENGTH(gpu_sizes); i++) {
        const tutti_memory_t memories[] = {RIG_GPU, TUTTI_MEMORY_HOST};
        size_t bytes = gpu_sizes[i / 2];
        unsigned full = i % 2;
        message_t *ends[] = {rig_send(&sides[0].rig, 10 + i, bytes, i, memories[full]),
                             rig_recv(&sides[1].rig, 10 + i, bytes, i, memories[!full])};
        CHECK_STATUS(pair_finish(ends[full]), UCC_ERR_NO_MEMORY);
        CHECK_STREQ(rig_counts.last_failure, "no memory for a network buffer");
        message_stop(&sides[!full].rig, ends[!full]);
        message_t *next = rig_send(&sides[0].rig, 2, 9, i, TUTTI_MEMORY_HOST);
        CHECK_OK(pair_finish(rig_recv(&sides[1].rig, 2, 9, i, TUTTI_MEMORY_HOST)));
        CHECK_OK(pair_finish(next));
    }
    pair_run(1000);
    pair_close();
}

/* In a first packet, in later ones and in pieces. The link stays usable. */
TEST(protocol, a_failed_gpu_copy_sends_nothing)
{
    pair_open();
    for (unsigned i = 0; i <= TEST_LENGTH(gpu_sizes); i++) {
        bool without_credit = i == TEST_LENGTH(gpu_sizes);
        net_link_t *link = container_of(sides[0].rig.endpoint, net_link_t, base);
        size_t bytes = without_credit ? 5 * KIB : gpu_sizes[i];
        link->credit = without_credit ? 0 : link->credit;
        rig_gpu_status = UCC_ERR_NO_MESSAGE;
        message_t *receive = rig_recv(&sides[1].rig, 10 + i, bytes, i, TUTTI_MEMORY_HOST);
        CHECK_STATUS(pair_finish(rig_send(&sides[0].rig, 10 + i, bytes, i, RIG_GPU)),
                     UCC_ERR_NO_MESSAGE);
        CHECK_STREQ(rig_counts.last_failure, "a copy of GPU memory failed");
        message_t *next = rig_send(&sides[0].rig, 2, 9, i, TUTTI_MEMORY_HOST);
        CHECK_OK(pair_finish(rig_recv(&sides[1].rig, 2, 9, i, TUTTI_MEMORY_HOST)));
        CHECK_OK(pair_finish(next));
        pair_run(1000);
        CHECK_STATUS(receive->transfer.status, UCC_INPROGRESS);
        message_cancel(&sides[1].rig, receive);
    }
    pair_close();
}

TEST(protocol, a_failed_request_waits_for_its_gpu_copy_but_not_for_ever)
{
    pair_open();
    rig_gpu_status = UCC_INPROGRESS;
    message_t *send = rig_send(&sides[0].rig, 1, 9, 1, RIG_GPU);
    pair_run(100);
    CHECK(!net_stop(sides[0].rig.context, send->task.request));
    message_stop(&sides[0].rig, send);
    rig_gpu_status = UCC_ERR_NO_MESSAGE;
    pair_run(1000);
    pair_close();
}

TEST(protocol, a_packet_beyond_the_receivers_size_is_dropped)
{
    enum { BYTES = PACKET_BYTES + 1 };
    pair_open();
    message_t *receive = rig_recv(&sides[1].rig, 1, BYTES, 1, RIG_GPU);
    packet_header_t *header = test_alloc(sizeof *header + BYTES);
    *header = (packet_header_t){.kind = PACKET_EAGER,
                                .sender = sides[0].net.id,
                                .value = BYTES,
                                .operation = 1,
                                .team_mark = receive->task.group->team_mark};
    net_receive(&sides[1].net, header, sizeof *header + BYTES);
    pair_run(1000);
    CHECK_STATUS(receive->transfer.status, UCC_INPROGRESS);
    message_t *send = rig_send(&sides[0].rig, 1, BYTES, 1, RIG_GPU);
    CHECK_OK(pair_finish(receive));
    CHECK_OK(pair_finish(send));
    test_free(header);
    pair_close();
}

TEST(protocol, what_a_lost_peer_sent_still_reaches_the_gpu)
{
    pair_open();
    CHECK_OK(pair_finish(rig_send(&sides[0].rig, 1, 9, 1, TUTTI_MEMORY_HOST)));
    container_of(sides[1].rig.endpoint, net_link_t, base)->health = TUTTI_PEER_LEFT;
    CHECK_OK(pair_finish(rig_recv(&sides[1].rig, 1, 9, 1, RIG_GPU)));
    pair_close();
}

TEST(protocol, a_sender_that_runs_ahead_is_held_back)
{
    enum { COUNT = 400 };
    message_t *sends[COUNT];
    pair_open();
    for (unsigned i = 0; i < COUNT; i++) {
        sends[i] = rig_send(&sides[0].rig, i, PACKET_BYTES, i, TUTTI_MEMORY_HOST);
        pair_run(20);
    }
    CHECK_OK(sends[0]->transfer.status);
    CHECK_STATUS(sends[COUNT - 1]->transfer.status, UCC_INPROGRESS);
    CHECK(rig_counts.scratch_bytes < 600 * KIB);
    for (unsigned i = COUNT; i-- > 0;) {
        CHECK_OK(pair_finish(rig_recv(&sides[1].rig, i, PACKET_BYTES, i, TUTTI_MEMORY_HOST)));
        CHECK_OK(pair_finish(sends[i]));
    }
    /* Any packet brings the credit back, and then a send needs no receive again. */
    CHECK_OK(pair_finish(rig_send(&sides[1].rig, COUNT, 0, 0, TUTTI_MEMORY_HOST)));
    CHECK_OK(pair_finish(rig_send(&sides[0].rig, COUNT, PACKET_BYTES, 0, TUTTI_MEMORY_HOST)));
    pair_close();
}

TEST(protocol, stale_messages_are_dropped_and_others_kept)
{
    pair_open();
    for (unsigned i = 0; i < 20; i++) {
        uint64_t operation = i == 3 ? 1 : RIG_STALE_OPERATIONS + i;
        CHECK_OK(
            pair_finish(rig_send(&sides[0].rig, operation, PACKET_BYTES, i, TUTTI_MEMORY_HOST)));
    }
    CHECK_OK(pair_finish(rig_recv(&sides[1].rig, 1, PACKET_BYTES, 3, TUTTI_MEMORY_HOST)));
    CHECK_EQ(rig_counts.scratch_bytes, 0);
    CHECK_OK(pair_finish(rig_send(&sides[1].rig, 2, 0, 0, TUTTI_MEMORY_HOST)));
    const net_link_t *link = container_of(sides[0].net.links.next, net_link_t, member);
    CHECK_EQ(link->credit, 512 * KIB);
    pair_close();
}

TEST(protocol, wrong_length_overruns_nothing)
{
    static const size_t sizes[] = {0, 9, PACKET_BYTES, 100 * KIB};
    pair_open();
    for (unsigned i = 0; i < 32; i++) {
        size_t sent = sizes[i % 4], expected = sizes[i / 4 % 4];
        message_t *send = rig_send(&sides[0].rig, i, sent, i, TUTTI_MEMORY_HOST);
        pair_run(i < 16 ? 0 : 50);
        ucc_status_t status =
            pair_finish(rig_recv(&sides[1].rig, i, expected, i, TUTTI_MEMORY_HOST));
        CHECK_STATUS(status, sent == expected ? UCC_OK : UCC_ERR_INVALID_PARAM);
        if (sent != expected) {
            CHECK_STREQ(rig_counts.last_failure,
                        test_format("sent %zu, expected %zu", sent, expected));
        }
        message_cancel(&sides[0].rig, send);
    }
    pair_close();
}
