/* The rounds of a meeting, which is one start-up of a job over a store. */
#include "bootstrap/meeting.h"

#include "utils/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define EVERY_RANK UINT32_MAX

static store_key_t round_key(const meeting_t *meeting, uint32_t rank)
{
    store_key_t key;
    char who[16] = "all";
    if (rank != EVERY_RANK) {
        snprintf(who, sizeof who, "%u", rank);
    }
    snprintf(key.text, sizeof key.text, "%s%016" PRIx64 ".%u.%s", meeting->generation,
             meeting->own.leader_nonce, meeting->round, who);
    return key;
}

static bool has_contributed(channel_t *channel, uint32_t rank)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);
    const uccx_store_t *store = &meeting->store.values;
    char byte;
    size_t size;
    return store->get(store->data, round_key(meeting, rank).text, &byte, 1, &size) == UCC_OK;
}

static ucc_status_t await(meeting_t *meeting, ucc_status_t (*poll)(meeting_t *meeting))
{
    channel_t *channel = &meeting->channel;
    uint64_t start = clock_now();
    ucc_status_t status;

    meeting->may_be_unseen = false;
    while ((status = poll(meeting)) == UCC_INPROGRESS && channel->failure.status == UCC_OK) {
        uint64_t now = clock_now();
        if (now >= channel->deadline) {
            return meeting->round == 0
                       ? channel_time_out(channel, "never came", presence_has_joined)
                       : channel_time_out(channel, "came but did not go on", has_contributed);
        }
        if (now >= meeting->next_check) {
            presence_check(meeting);
        }
        channel_nap(start);
    }
    return channel->failure.status != UCC_OK ? channel->failure.status : status;
}

static ucc_status_t sizes_differ(meeting_t *meeting, uint32_t rank, uint32_t size)
{
    channel_t *channel = &meeting->channel;
    return channel_fail(channel, UCC_ERR_INVALID_PARAM,
                        "rank %u has a job size of %u, and rank %u of %u", channel->rank,
                        channel->size, rank, size);
}

static ucc_status_t poll_joins(meeting_t *meeting)
{
    for (; meeting->collected < meeting->channel.size; meeting->collected++) {
        uint32_t rank = meeting->collected;
        if (!presence_has_joined(&meeting->channel, rank)) {
            return UCC_INPROGRESS;
        }
        if (meeting->joins[rank].size != meeting->channel.size) {
            return sizes_differ(meeting, rank, meeting->joins[rank].size);
        }
    }
    return UCC_OK;
}

static ucc_status_t poll_admission(meeting_t *meeting)
{
    const channel_t *channel = &meeting->channel;
    const join_t *leader = &meeting->joins[0];
    join_t *joins = (join_t *)meeting->values;
    size_t bytes = channel->size * sizeof *joins;

    if (!presence_meet(meeting, 0)) {
        return UCC_INPROGRESS;
    }
    /* The leader would never look at this rank's join record. */
    if (channel->rank >= leader->size &&
        process_state(&meeting->own.process, &leader->process) == PROCESS_RUNS) {
        return sizes_differ(meeting, 0, leader->size);
    }
    if (meeting->own.leader_nonce != leader->nonce) {
        meeting->own.leader_nonce = leader->nonce;
        if (meeting->store.directory && presence_post_join(meeting) != UCC_OK) {
            return channel->failure.status;
        }
    }
    ucc_status_t status =
        meeting_fetch(meeting, round_key(meeting, EVERY_RANK), false, joins, bytes);
    if (status != UCC_OK || joins[channel->rank].nonce != meeting->own.nonce) {
        return status < 0 ? status : UCC_INPROGRESS;
    }
    memcpy(meeting->joins, joins, bytes);
    return UCC_OK;
}

static ucc_status_t meeting_join(channel_t *channel)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);
    size_t bytes = channel->size * sizeof(join_t);
    ucc_status_t status = presence_claim_rank(meeting);

    if (status != UCC_OK) {
        return status;
    }
    meeting->joins[channel->rank] = meeting->own;
    meeting->watches[channel->rank].present = true;
    if (channel->rank == 0) {
        meeting->collected = 1;
        status = await(meeting, poll_joins);
        if (status == UCC_OK) {
            status = meeting_put(meeting, round_key(meeting, EVERY_RANK), meeting->joins, bytes);
        }
        return status;
    }
    meeting->values = malloc(bytes);
    status = meeting->values ? await(meeting, poll_admission) : UCC_ERR_NO_MEMORY;
    free(meeting->values);
    return status;
}

static ucc_status_t poll_values(meeting_t *meeting)
{
    for (; meeting->collected < meeting->channel.size; meeting->collected++) {
        char *value = meeting->values + meeting->collected * meeting->value_size;
        ucc_status_t status = meeting_fetch(meeting, round_key(meeting, meeting->collected), true,
                                            value, meeting->value_size);
        if (status != UCC_OK) {
            return status;
        }
    }
    return UCC_OK;
}

static ucc_status_t poll_result(meeting_t *meeting)
{
    return meeting_fetch(meeting, round_key(meeting, EVERY_RANK), true, meeting->values,
                         meeting->channel.size * meeting->value_size);
}

/* Starts a round, after which the leader has every rank's value in `all`. */
static ucc_status_t gather(meeting_t *meeting, const void *own, void *all, size_t size)
{
    meeting->round++;
    meeting->collected = 1;
    meeting->values = all;
    meeting->value_size = size;
    /* The leader's value is stored as well, to show a rank that times out how far it got. */
    ucc_status_t status =
        meeting_put(meeting, round_key(meeting, meeting->channel.rank), own, size);
    if (status != UCC_OK || meeting->channel.rank != 0) {
        return status;
    }
    memmove(all, own, size);
    return await(meeting, poll_values);
}

static ucc_status_t spread(meeting_t *meeting)
{
    if (meeting->channel.rank != 0) {
        return await(meeting, poll_result);
    }
    return meeting_put(meeting, round_key(meeting, EVERY_RANK), meeting->values,
                       meeting->channel.size * meeting->value_size);
}

static ucc_status_t meeting_allgather(channel_t *channel, const void *own, void *all, size_t size)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);
    ucc_status_t status = gather(meeting, own, all, size);
    return status == UCC_OK ? spread(meeting) : status;
}

/*
 * The leader clears the store while all the others wait, so that it cannot remove a key of their
 * next start-up. It then stays until they have read its answer, and removes that too.
 */
static ucc_status_t meeting_finish(channel_t *channel)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);
    bool cleans = channel->rank == 0 && meeting->store.directory;
    char nothing = 0, own_keys[24];

    ucc_status_t status = gather(meeting, &nothing, &nothing, 0);
    if (status == UCC_OK && cleans) {
        directory_remove_all(meeting->store.directory, "");
    }
    if (status != UCC_OK || (status = spread(meeting)) != UCC_OK) {
        return status;
    }
    status = gather(meeting, &nothing, &nothing, 0);
    if (status == UCC_OK && cleans) {
        snprintf(own_keys, sizeof own_keys, "%016" PRIx64 ".", meeting->own.nonce);
        directory_remove_all(meeting->store.directory, own_keys);
    }
    return status;
}

static void meeting_close(channel_t *channel)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);

    if (channel->failure.status != UCC_OK) {
        presence_leave(meeting);
    }
    directory_close(meeting->store.directory);
    free(meeting);
}

ucc_status_t channel_open_store(const store_t *store, uint32_t rank, uint32_t size,
                                channel_t **channel)
{
    static const channel_ops_t ops = {meeting_join, meeting_allgather, meeting_finish,
                                      meeting_close};
    meeting_t *meeting = calloc(1, sizeof *meeting + size * (sizeof(join_t) + sizeof(watch_t)));
    if (!meeting) {
        directory_close(store->directory);
        return UCC_ERR_NO_MEMORY;
    }
    meeting->channel = (channel_t){.ops = &ops, .rank = rank, .size = size};
    meeting->store = *store;
    meeting->own = (join_t){.format = JOIN_FORMAT, .size = size};
    meeting->watches = (watch_t *)&meeting->joins[size];
    process_identify(&meeting->own.process);
    meeting->own.nonce = process_new_nonce(&meeting->own.process);
    meeting->own.leader_nonce = rank == 0 ? meeting->own.nonce : 0;
    *channel = &meeting->channel;
    return UCC_OK;
}
