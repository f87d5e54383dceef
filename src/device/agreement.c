/*
 * In each round every rank calls its transports' `connect`, and then all gather what they wrote,
 * by Bruck's algorithm over the core's own messages, which no setting turns off.
 */
#include "device/agreement.h"

#include "core/message.h"
#include "utils/background.h"
#include "utils/clock.h"

#include <stdlib.h>
#include <string.h>

#define AGREEMENT_LABEL UINT64_C(0x726f75746573)
#define CONNECT_WAIT NS_PER_SECOND

/* A rank has one for each transport. */
typedef struct {
    uint64_t connected;
    char facts[TUTTI_DEVICE_FACTS_BYTES];
} record_t;

/* The job that calls `connect`. */
typedef struct {
    device_transports_t transports;
    tutti_device_setup_t setup;
    record_t records[]; /* as they are gathered, from this rank's on; and then again by rank */
} connector_t;

struct agreement {
    request_t *request; /* is never posted, and lends its name to the transfers */
    connector_t *connector;
    tutti_rank_t gathered; /* ranks so far; 0 while the connector runs */
    tutti_task_t *send, *receive;
};

static uint64_t operation_of(const tutti_group_t *group)
{
    return tutti_hash_mix(group->key, AGREEMENT_LABEL);
}

static void connect_all(void *job)
{
    connector_t *connector = job;
    tutti_device_setup_t *setup = &connector->setup;
    unsigned count = connector->transports.count;
    record_t *mine = connector->records, *by_rank = mine + (size_t)setup->size * count;
    size_t stride = count * sizeof(record_t), rest = setup->size - setup->rank;

    memcpy(by_rank + (size_t)setup->rank * count, mine, rest * stride);
    memcpy(by_rank, mine + rest * count, setup->rank * stride);
    memset(mine, 0, stride);
    setup->streams->relax();
    bool is_open = setup->streams->enter(setup->device) == UCC_OK;
    for (unsigned i = 0; i < count && is_open; i++) {
        device_transport_t *transport = &connector->transports.at[i];
        tutti_device_setup_t own = *setup;
        own.mine = mine[i].facts;
        own.all = by_rank[i].facts;
        own.stride = stride;
        mine[i].connected =
            transport->connected &&
            (!transport->ops->connect || transport->ops->connect(transport->team, &own));
        transport->last_resort = own.last_resort;
    }
    if (is_open) {
        setup->streams->leave();
    }
}

agreement_t *agreement_start(team_t *team, const tutti_group_t *group,
                             const device_transports_t *transports,
                             const tutti_mc_stream_ops_t *streams, int device)
{
    size_t n_records = (size_t)2 * group->size * transports->count;
    connector_t *connector = background_new(sizeof *connector + n_records * sizeof(record_t));
    agreement_t *agreement = calloc(1, sizeof *agreement);
    request_t *request = connector && agreement ? request_take(team) : NULL;

    if (!request) {
        background_drop(connector);
        free(agreement);
        return NULL;
    }
    request->flags = REQUEST_INTERNAL;
    request->label = LABEL_INTERNAL;
    request->task = (tutti_task_t){
        .coll.kind = TUTTI_COLL_SETUP, .group = group, .stride = 1, .request = &request->handle};
    *agreement = (agreement_t){request, connector};
    connector->transports = *transports;
    connector->setup =
        (tutti_device_setup_t){streams, device, group->rank, group->size, group->key};
    background_start(connector, connect_all);
    return agreement;
}

static ucc_status_t gather_more(agreement_t *agreement)
{
    const tutti_task_t *task = &agreement->request->task;
    connector_t *connector = agreement->connector;
    tutti_rank_t rank = task->group->rank, size = task->group->size, have = agreement->gathered;
    tutti_rank_t more = size_min(have, size - have);
    message_part_t part = {.peer = (rank + have) % size,
                           .operation = operation_of(task->group),
                           .signature = TUTTI_COLL_SEND,
                           .buffer =
                               connector->records + (size_t)have * connector->transports.count,
                           .bytes = (size_t)more * connector->transports.count * sizeof(record_t)};
    ucc_status_t status = part_post(task, part, &agreement->receive);

    part.sends = true;
    part.peer = (rank + size - have) % size;
    part.buffer = connector->records;
    agreement->gathered += more;
    return status == UCC_OK ? part_post(task, part, &agreement->send) : status;
}

static ucc_status_t gather(agreement_t *agreement)
{
    for (;;) {
        ucc_status_t sent = part_status(agreement->send), status = part_status(agreement->receive);
        status = status == UCC_OK || sent < UCC_OK ? sent : status;
        if (status != UCC_OK) {
            return status;
        }
        agreement_halt(agreement);
        if (agreement->gathered == agreement->connector->setup.size ||
            (status = gather_more(agreement)) != UCC_OK) {
            return status;
        }
    }
}

/* Returns whether any transport is left. */
static bool count_votes(connector_t *connector)
{
    device_transports_t *transports = &connector->transports;
    bool any = false;

    for (unsigned i = 0; i < transports->count; i++) {
        for (size_t rank = 0; rank < connector->setup.size; rank++) {
            transports->at[i].connected &=
                connector->records[rank * transports->count + i].connected;
        }
        any |= transports->at[i].connected;
    }
    return any;
}

ucc_status_t agreement_advance(agreement_t *agreement, device_transports_t *outcome)
{
    connector_t *connector = agreement->connector;

    if (!agreement->gathered && !background_is_done(connector)) {
        return UCC_INPROGRESS;
    }
    agreement->gathered += !agreement->gathered;
    ucc_status_t status = gather(agreement);
    if (status != UCC_OK) {
        return status;
    }
    if (!count_votes(connector) || ++connector->setup.round == TUTTI_DEVICE_ROUNDS) {
        *outcome = connector->transports;
        return UCC_OK;
    }
    agreement->gathered = 0;
    background_start(connector, connect_all);
    return UCC_INPROGRESS;
}

bool agreement_has_everyone(const agreement_t *agreement)
{
    return agreement->connector->setup.round > 0;
}

bool agreement_is_awaited(const tutti_group_t *group)
{
    tutti_matcher_t *matcher = &group->context->matching.matcher;
    return matcher->find(matcher, NULL, operation_of(group), 0) != NULL;
}

void agreement_halt(agreement_t *agreement)
{
    part_drop(&agreement->send);
    part_drop(&agreement->receive);
}

bool agreement_free(agreement_t *agreement)
{
    bool is_idle = background_wait(agreement->connector, CONNECT_WAIT);

    agreement_halt(agreement);
    background_drop(agreement->connector);
    request_give_back(agreement->request);
    free(agreement);
    return is_idle;
}
