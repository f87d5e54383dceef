/* Reads, delivers and completes each message at random times. Half of the sends are buffered. */
#include "algorithms/sim.h"
#include "algorithms/walk.h"

#define MAX_FLIGHTS 65536

enum { SEND, RECV };

typedef struct {
    uint64_t envelope, order;
    tutti_transfer_t *ends[2]; /* NULL before it is posted, and after it has ended */
    bool posted[2];
    bool buffered;
    char *payload; /* once read */
    size_t bytes;
} flight_t;

static flight_t flights[MAX_FLIGHTS];
static size_t n_flights;
static uint64_t n_posted;

static char *host_view(const tutti_transfer_t *transfer)
{
    CHECK(tutti_memory_is_host(transfer->memory) || sim.takes_device);
    return tutti_memory_is_host(transfer->memory) ? transfer->buffer
                                                  : device_flip(transfer->buffer);
}

static void post(tutti_transfer_t *transfer, unsigned end)
{
    const tutti_peer_t *self = tutti_task_peer(transfer->task, transfer->task->coll.rank);
    const tutti_peer_t *peer = transfer->endpoint->peer;
    uint64_t envelope = end == SEND
                            ? tutti_hash_mix(tutti_transfer_tag(transfer, self->id), peer->id)
                            : tutti_hash_mix(tutti_transfer_tag(transfer, peer->id), self->id);
    flight_t *oldest = NULL;
    for (flight_t *flight = flights; flight < flights + n_flights; flight++) {
        if (flight->envelope == envelope && !flight->posted[end] &&
            (!oldest || flight->order < oldest->order)) {
            oldest = flight;
        }
    }
    if (!oldest) {
        CHECK(n_flights < MAX_FLIGHTS);
        oldest = &flights[n_flights++];
        *oldest = (flight_t){.envelope = envelope, .order = n_posted++, .buffered = sim_random(2)};
    }
    oldest->ends[end] = transfer;
    oldest->posted[end] = true;
    transfer->status = UCC_INPROGRESS;
    if (end == SEND) {
        sim.n_messages++;
        sim.longest_message = size_max(sim.longest_message, transfer->bytes);
        sim.transcript += tutti_hash_mix(envelope, transfer->bytes);
        sim.bytes_between_hosts += self->place.host != peer->place.host ? transfer->bytes : 0;
    }
    if (sim_random(4) == 0) {
        sim_transport_tick();
    }
}

static void post_send(tutti_transfer_t *transfer)
{
    post(transfer, SEND);
}

static void post_recv(tutti_transfer_t *transfer)
{
    post(transfer, RECV);
}

static void cancel(tutti_transfer_t *transfer)
{
    CHECK_STATUS(transfer->status, UCC_INPROGRESS);
    for (size_t i = 0; i < 2 * n_flights; i++) {
        if (flights[i / 2].ends[i % 2] == transfer) {
            flights[i / 2].ends[i % 2] = NULL;
        }
    }
}

void sim_transport_tick(void)
{
    if (n_flights == 0) {
        return;
    }
    flight_t *flight = &flights[sim_random(n_flights)];
    tutti_transfer_t *send = flight->ends[SEND], *recv = flight->ends[RECV];
    bool received = flight->posted[RECV] && !recv;
    if (send && !flight->payload) {
        flight->bytes = send->bytes;
        flight->payload = walk_alloc(send->bytes, 1);
        memcpy(flight->payload, send->bytes ? host_view(send) : "", send->bytes);
    } else if (send && (received || (flight->buffered && sim_random(2)))) {
        CHECK(send->bytes == 0 || memcmp(flight->payload, host_view(send), send->bytes) == 0);
        send->status = UCC_OK;
        flight->ends[SEND] = NULL;
    } else if (recv && flight->payload) {
        recv->status = recv->bytes == flight->bytes ? UCC_OK : UCC_ERR_INVALID_PARAM;
        if (recv->status == UCC_OK && recv->bytes > 0) {
            memcpy(host_view(recv), flight->payload, recv->bytes);
        }
        flight->ends[RECV] = NULL;
    }
    if (flight->posted[SEND] && flight->posted[RECV] && !flight->ends[SEND] &&
        !flight->ends[RECV]) {
        free(flight->payload);
        *flight = flights[--n_flights];
    }
}

size_t sim_transport_drop_all(void)
{
    size_t in_progress = 0;
    for (; n_flights > 0; n_flights--) {
        const flight_t *flight = &flights[n_flights - 1];
        in_progress += (flight->ends[SEND] != NULL) + (flight->ends[RECV] != NULL);
        free(flight->payload);
    }
    return in_progress;
}

const tutti_tl_iface_t sim_transport = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/sim",
                  .flags = TUTTI_COMPONENT_FLAG_MESSAGES},
    .send = post_send,
    .recv = post_recv,
    .cancel = cancel,
};
