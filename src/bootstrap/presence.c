/* Which ranks have joined a start-up, and which have died or given up. */
#include "bootstrap/meeting.h"

#include "utils/clock.h"

#include <inttypes.h>

#define CHECK_PERIOD (200 * NS_PER_MS)
#define CHECK_GROUP 32 /* all but the leader watch only it and their own group of ranks */
#define MAX_GENERATIONS 100000
#define LONGEST_HOLD_OFF_SECONDS 3.0

typedef struct {
    uint64_t nonce;
    start_failure_t failure;
} leave_t;

static store_key_t rank_key(const meeting_t *meeting, const char *kind, uint32_t rank)
{
    store_key_t key;
    snprintf(key.text, sizeof key.text, "%s%s.%u", meeting->generation, kind, rank);
    return key;
}

static ucc_status_t store_failed(meeting_t *meeting, ucc_status_t status)
{
    meeting->may_be_unseen = meeting->round == 0;
    meeting->store_has_failed = true;
    return channel_fail(&meeting->channel, status < 0 ? status : UCC_ERR_NO_MESSAGE,
                        "the store failed on rank %u: %s", meeting->channel.rank,
                        ucc_status_string(status));
}

ucc_status_t meeting_put(meeting_t *meeting, store_key_t key, const void *value, size_t size)
{
    const uccx_store_t *store = &meeting->store.values;
    ucc_status_t status = store->set(store->data, key.text, value, size);
    return status == UCC_OK ? UCC_OK : store_failed(meeting, status);
}

ucc_status_t meeting_fetch(meeting_t *meeting, store_key_t key, bool strict, void *value,
                           size_t size)
{
    const uccx_store_t *store = &meeting->store.values;
    size_t found = 0;
    ucc_status_t status = store->get(store->data, key.text, value, size, &found);
    if (status != UCC_OK) {
        return status == UCC_INPROGRESS ? status : store_failed(meeting, status);
    }
    if (found != size && strict) {
        return channel_fail(&meeting->channel, UCC_ERR_INVALID_PARAM,
                            "the store has %zu bytes under %s, where rank %u expects %zu", found,
                            key.text, meeting->channel.rank, size);
    }
    return found == size ? UCC_OK : UCC_INPROGRESS;
}

static ucc_status_t fetch_join(meeting_t *meeting, uint32_t rank, join_t *join)
{
    ucc_status_t status =
        meeting_fetch(meeting, rank_key(meeting, "join", rank), false, join, sizeof *join);
    return status == UCC_OK && join->format != JOIN_FORMAT ? UCC_INPROGRESS : status;
}

static bool has_left(meeting_t *meeting, uint32_t rank, const join_t *join, leave_t *leave)
{
    return meeting_fetch(meeting, rank_key(meeting, "left", rank), false, leave, sizeof *leave) ==
               UCC_OK &&
           leave->nonce == join->nonce;
}

static process_state_t join_state(const meeting_t *meeting, const join_t *join)
{
    return process_state(&meeting->own.process, &join->process);
}

static bool is_running(const meeting_t *meeting, uint32_t rank, const join_t *join)
{
    const store_t *store = &meeting->store;
    process_state_t state = join_state(meeting, join);
    return state == PROCESS_RUNS ||
           (state == PROCESS_UNKNOWN && store->directory &&
            directory_hold(store->directory, rank_key(meeting, "join", rank).text) == HOLD_KEPT);
}

static ucc_status_t rank_is_taken(meeting_t *meeting, uint32_t rank, const join_t *join)
{
    return channel_fail(&meeting->channel, UCC_ERR_INVALID_PARAM,
                        "a later process (pid %" PRId64 " on %.63s) is now rank %u in this store; "
                        "give each rank its own UCC_RANK, and each launch its own UCC_JOB_ID",
                        join->process.pid, join->process.host, rank);
}

/* UCC_OK if the store has this process's join record, and UCC_INPROGRESS if it may put it there. */
static ucc_status_t check_own_join(meeting_t *meeting)
{
    uint32_t rank = meeting->channel.rank;
    join_t join;
    leave_t leave;

    ucc_status_t status = fetch_join(meeting, rank, &join);
    if (status != UCC_OK || join.nonce == meeting->own.nonce) {
        return status;
    }
    bool is_taken = join.process.born > meeting->own.process.born &&
                    (meeting->has_posted ||
                     (is_running(meeting, rank, &join) && !has_left(meeting, rank, &join, &leave)));
    return is_taken ? rank_is_taken(meeting, rank, &join) : UCC_INPROGRESS;
}

ucc_status_t presence_post_join(meeting_t *meeting)
{
    const store_t *store = &meeting->store;
    const join_t *own = &meeting->own;
    store_key_t key = rank_key(meeting, "join", meeting->channel.rank);
    if (store->directory && check_own_join(meeting) < 0) {
        return meeting->channel.failure.status;
    }
    ucc_status_t status = store->directory
                              ? directory_write(store->directory, key.text, own, sizeof *own, true)
                              : store->values.set(store->values.data, key.text, own, sizeof *own);
    meeting->has_posted |= status == UCC_OK;
    return status == UCC_OK ? UCC_OK : store_failed(meeting, status);
}

static bool is_of_this_meeting(const meeting_t *meeting, const join_t *join)
{
    return !meeting->store.directory ||
           (meeting->watches[0].present && join->leader_nonce == meeting->joins[0].nonce);
}

/* Whether this may be an earlier launch's rank, whose successor has yet to come. */
static bool may_be_stale(const meeting_t *meeting, const join_t *join)
{
    double lead = ((double)meeting->own.process.born - (double)join->process.born) / NS_PER_SECOND;
    double waited = (double)(clock_now() - meeting->arrival) / NS_PER_SECOND;
    return !meeting->store.has_one_launch && waited < 2 * lead &&
           waited < LONGEST_HOLD_OFF_SECONDS && waited < meeting->channel.timeout / 2;
}

bool presence_meet(meeting_t *meeting, uint32_t rank)
{
    watch_t *watch = &meeting->watches[rank];
    join_t join;
    leave_t leave;

    if (fetch_join(meeting, rank, &join) != UCC_OK) {
        return watch->present;
    }
    if (!watch->present || join.nonce != meeting->joins[rank].nonce) {
        const process_t *met = &meeting->joins[rank].process;
        if (watch->ran && (join.process.pid != met->pid || join.process.started != met->started)) {
            rank_is_taken(meeting, rank, &join);
            return false;
        }
        if (meeting->store.directory &&
            (may_be_stale(meeting, &join) || (join.leader_nonce != meeting->own.nonce &&
                                              (join_state(meeting, &join) == PROCESS_GONE ||
                                               has_left(meeting, rank, &join, &leave))))) {
            return watch->present;
        }
        *watch = (watch_t){.present = true, .ran = is_running(meeting, rank, &join)};
    }
    meeting->joins[rank] = join;
    return true;
}

static bool is_gone(meeting_t *meeting, uint32_t rank)
{
    const store_t *store = &meeting->store;
    watch_t *watch = &meeting->watches[rank];
    process_state_t state = join_state(meeting, &meeting->joins[rank]);

    if (state != PROCESS_UNKNOWN || !store->directory ||
        (rank != 0 && meeting->channel.rank != 0)) {
        return state == PROCESS_GONE;
    }
    hold_t hold = directory_hold(store->directory, rank_key(meeting, "join", rank).text);
    watch->held |= hold == HOLD_KEPT;
    /* One drop may be a join record that was being replaced. */
    watch->drops = watch->held && hold == HOLD_DROPPED ? watch->drops + 1 : 0;
    return watch->drops >= 2;
}

static void look_at(meeting_t *meeting, uint32_t rank)
{
    const join_t *join = &meeting->joins[rank];
    leave_t leave;

    if (rank == meeting->channel.rank) {
        return;
    }
    if (meeting->round == 0 && !meeting->watches[rank].present && !presence_meet(meeting, rank)) {
        return;
    }
    /* In this order, so that a rank which gave its reason and then exited is heard. */
    bool gone = is_gone(meeting, rank);
    if (has_left(meeting, rank, join, &leave)) {
        channel_adopt_failure(&meeting->channel, rank, &leave.failure);
    } else if (gone) {
        channel_fail(&meeting->channel, UCC_ERR_NO_MESSAGE,
                     "rank %u (pid %" PRId64 " on %.63s) died during start-up", rank,
                     join->process.pid, join->process.host);
    } else if (meeting->round == 0) {
        presence_meet(meeting, rank);
    }
}

static void look_at_directory(meeting_t *meeting)
{
    uint32_t rank;

    if (directory_find_failed(meeting->store.directory, &rank)) {
        channel_fail(&meeting->channel, UCC_ERR_NO_MESSAGE,
                     "rank %u failed during start-up: it has exited, or cannot write in UCC_STORE",
                     rank);
    } else if (meeting->round == 0 && check_own_join(meeting) == UCC_INPROGRESS) {
        presence_post_join(meeting); /* an older process wrote over it */
    }
}

void presence_check(meeting_t *meeting)
{
    const channel_t *channel = &meeting->channel;
    uint32_t first = channel->rank / CHECK_GROUP * CHECK_GROUP;
    uint32_t end = channel->rank ? size_min(first + CHECK_GROUP, channel->size) : channel->size;
    uint64_t start = clock_now();

    if (first > 0) {
        look_at(meeting, 0);
    }
    for (uint32_t rank = first; rank < end && channel->failure.status == UCC_OK; rank++) {
        look_at(meeting, rank);
    }
    if (meeting->store.directory && channel->failure.status == UCC_OK) {
        look_at_directory(meeting);
    }
    meeting->next_check = start + CHECK_PERIOD + 4 * (clock_now() - start);
}

bool presence_has_joined(channel_t *channel, uint32_t rank)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);
    return presence_meet(meeting, rank) &&
           (channel->rank != 0 || is_of_this_meeting(meeting, &meeting->joins[rank]));
}

/* The first generation that this rank has not been in, and that the leader has not given up. */
static ucc_status_t choose_generation(meeting_t *meeting)
{
    for (unsigned generation = 0; generation < MAX_GENERATIONS; generation++) {
        join_t join;
        leave_t leave;
        snprintf(meeting->generation, sizeof meeting->generation, "tutti.%u.", generation);
        ucc_status_t status = meeting_fetch(
            meeting, rank_key(meeting, "join", meeting->channel.rank), true, &join, sizeof join);
        if (status == UCC_INPROGRESS) {
            status =
                meeting_fetch(meeting, rank_key(meeting, "left", 0), true, &leave, sizeof leave);
        }
        if (status != UCC_OK) {
            return status == UCC_INPROGRESS ? UCC_OK : status;
        }
    }
    return channel_fail(&meeting->channel, UCC_ERR_NO_RESOURCE,
                        "the store has served %d start-ups already", MAX_GENERATIONS);
}

ucc_status_t presence_claim_rank(meeting_t *meeting)
{
    meeting->has_claimed = meeting->may_be_unseen = true;
    meeting->arrival = clock_now();
    ucc_status_t status = meeting->store.directory ? UCC_OK : choose_generation(meeting);
    return status == UCC_OK ? presence_post_join(meeting) : status;
}

static void stay_to_be_seen(void)
{
    for (uint64_t start = clock_now(); clock_now() < clock_after(start, CHANNEL_LEAVE_SECONDS);) {
        channel_nap(start);
    }
}

void presence_leave(meeting_t *meeting)
{
    const store_t *store = &meeting->store;
    uint32_t rank = meeting->channel.rank;
    leave_t leave = {meeting->own.nonce, meeting->channel.failure};

    if (!meeting->has_claimed) {
        presence_claim_rank(meeting);
    }
    if (meeting->has_posted) {
        if (meeting->may_be_unseen) {
            stay_to_be_seen();
        }
        if (meeting_put(meeting, rank_key(meeting, "left", rank), &leave, sizeof leave) == UCC_OK) {
            return;
        }
    }
    if (meeting->store_has_failed && store->directory) {
        directory_mark_failed(store->directory, rank);
        stay_to_be_seen();
    }
}
