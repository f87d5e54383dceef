/*
 * A channel over a key-value store. Rank 0 leads: it collects every rank's value and publishes
 * them as one, so that a round takes a number of store operations linear in the ranks.
 *
 *   join.R          rank R's card: who it is, a random ticket, and the leader's ticket as it saw it
 *   left.R          why the rank with that ticket gave up
 *   TICKET.N.R      rank R's value in round N of the meeting that the leader's ticket names
 *   TICKET.N.all    all of them; in round 0, the cards
 *
 * A directory may hold an earlier job's keys. So the leader accepts only cards that quote its own
 * new ticket, and the others only a list of cards that holds theirs.
 */
#include "bootstrap/process.h"
#include "bootstrap/store.h"

#include "utils/clock.h"
#include "utils/hash.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define CARD_FORMAT UINT32_C(0x74757401)
#define PATROL_PERIOD (200 * NS_PER_MS)
#define PATROL_GROUP 32 /* all but the leader watch only it and their own group of ranks */
#define MAX_GENERATIONS 100000

typedef struct {
    uint32_t format, size;
    uint64_t ticket, leader_ticket;
    process_t process;
} card_t;

typedef struct {
    uint64_t ticket;
    failure_t failure;
} farewell_t;

typedef struct {
    bool present; /* its card was read while it took part */
    bool held;
    uint8_t drops; /* patrols in a row that found the hold dropped */
} watch_t;

typedef struct {
    channel_t channel;
    store_t store;
    char generation[24]; /* keeps start-ups apart in a store whose keys are set only once */
    card_t own;
    bool has_posted;
    unsigned round;
    uint64_t next_patrol;
    card_t *cards;
    watch_t *watches;
    uint32_t collected; /* by the leader, in this round */
    char *values;
    size_t value_size;
} meeting_t;

typedef struct {
    char text[STORE_KEY_SIZE];
} store_key_t;

#define EVERY_RANK UINT32_MAX

static store_key_t rank_key(const meeting_t *meeting, const char *kind, uint32_t rank)
{
    store_key_t key;
    snprintf(key.text, sizeof key.text, "%s%s.%u", meeting->generation, kind, rank);
    return key;
}

static store_key_t round_key(const meeting_t *meeting, uint32_t rank)
{
    store_key_t key;
    char who[16] = "all";
    if (rank != EVERY_RANK) {
        snprintf(who, sizeof who, "%u", rank);
    }
    snprintf(key.text, sizeof key.text, "%s%016" PRIx64 ".%u.%s", meeting->generation,
             meeting->own.leader_ticket, meeting->round, who);
    return key;
}

static bool is_reusable(const meeting_t *meeting)
{
    return meeting->store.remove_all != NULL;
}

static ucc_status_t store_failed(meeting_t *meeting, ucc_status_t status)
{
    return channel_fail(&meeting->channel, status < 0 ? status : UCC_ERR_NO_MESSAGE,
                        "the store failed on rank %u: %s", meeting->channel.rank,
                        ucc_status_string(status));
}

static ucc_status_t put(meeting_t *meeting, store_key_t key, const void *value, size_t size)
{
    const uccx_store_t *store = &meeting->store.values;
    ucc_status_t status = store->set(store->data, key.text, value, size);
    return status == UCC_OK ? UCC_OK : store_failed(meeting, status);
}

/* UCC_INPROGRESS if the key is absent. A value of another size is absent too, unless `strict`. */
static ucc_status_t fetch(meeting_t *meeting, store_key_t key, bool strict, void *value,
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

static ucc_status_t fetch_card(meeting_t *meeting, uint32_t rank, card_t *card)
{
    ucc_status_t status =
        fetch(meeting, rank_key(meeting, "join", rank), false, card, sizeof *card);
    return status == UCC_OK && card->format != CARD_FORMAT ? UCC_INPROGRESS : status;
}

static bool has_left(meeting_t *meeting, uint32_t rank, const card_t *card, farewell_t *farewell)
{
    return fetch(meeting, rank_key(meeting, "left", rank), false, farewell, sizeof *farewell) ==
               UCC_OK &&
           farewell->ticket == card->ticket;
}

static process_state_t card_state(const meeting_t *meeting, const card_t *card)
{
    return process_state(&meeting->own.process, &card->process);
}

static ucc_status_t post_card(meeting_t *meeting)
{
    const store_t *store = &meeting->store;
    store_key_t key = rank_key(meeting, "join", meeting->channel.rank);
    ucc_status_t status = (store->set_held ? store->set_held : store->values.set)(
        store->values.data, key.text, &meeting->own, sizeof meeting->own);
    meeting->has_posted |= status == UCC_OK;
    return status == UCC_OK ? UCC_OK : store_failed(meeting, status);
}

static bool is_of_this_meeting(const meeting_t *meeting, const card_t *card)
{
    return !is_reusable(meeting) ||
           (meeting->watches[0].present && card->leader_ticket == meeting->cards[0].ticket);
}

/* Notes a rank's card, unless it is an earlier job's. Tells whether the rank has come. */
static bool meet(meeting_t *meeting, uint32_t rank)
{
    watch_t *watch = &meeting->watches[rank];
    card_t card;
    farewell_t farewell;

    if (fetch_card(meeting, rank, &card) != UCC_OK) {
        return watch->present;
    }
    if (!watch->present || card.ticket != meeting->cards[rank].ticket) {
        bool is_current = !is_reusable(meeting) || card.leader_ticket == meeting->own.ticket ||
                          (card_state(meeting, &card) != PROCESS_GONE &&
                           !has_left(meeting, rank, &card, &farewell));
        if (!is_current) {
            return watch->present;
        }
        *watch = (watch_t){.present = true};
    }
    meeting->cards[rank] = card;
    return true;
}

static bool is_gone(meeting_t *meeting, uint32_t rank)
{
    const store_t *store = &meeting->store;
    watch_t *watch = &meeting->watches[rank];
    process_state_t state = card_state(meeting, &meeting->cards[rank]);

    if (state != PROCESS_UNKNOWN || !store->hold || (rank != 0 && meeting->channel.rank != 0)) {
        return state == PROCESS_GONE;
    }
    hold_t hold = store->hold(store->values.data, rank_key(meeting, "join", rank).text);
    watch->held |= hold == HOLD_KEPT;
    /* One drop may be a card that was being replaced. */
    watch->drops = watch->held && hold == HOLD_DROPPED ? watch->drops + 1 : 0;
    return watch->drops >= 2;
}

static void look_at(meeting_t *meeting, uint32_t rank)
{
    const card_t *card = &meeting->cards[rank];
    farewell_t farewell;

    if (rank == meeting->channel.rank) {
        return;
    }
    if (meeting->round == 0 && !meeting->watches[rank].present && !meet(meeting, rank)) {
        return;
    }
    /* In this order, so that a rank which gave its reason and then exited is heard. */
    bool gone = is_gone(meeting, rank);
    if (has_left(meeting, rank, card, &farewell)) {
        channel_adopt_failure(&meeting->channel, rank, &farewell.failure);
    } else if (gone) {
        channel_fail(&meeting->channel, UCC_ERR_NO_MESSAGE,
                     "rank %u (pid %" PRId64 " on %.63s) died during start-up", rank,
                     card->process.pid, card->process.host);
    } else if (meeting->round == 0) {
        meet(meeting, rank);
    }
}

static void patrol(meeting_t *meeting)
{
    const channel_t *channel = &meeting->channel;
    uint32_t first = channel->rank / PATROL_GROUP * PATROL_GROUP;
    uint32_t end = channel->rank ? size_min(first + PATROL_GROUP, channel->size) : channel->size;
    uint64_t start = clock_now();

    if (first > 0) {
        look_at(meeting, 0);
    }
    for (uint32_t rank = first; rank < end && channel->failure.status == UCC_OK; rank++) {
        look_at(meeting, rank);
    }
    meeting->next_patrol = start + PATROL_PERIOD + 4 * (clock_now() - start);
}

static bool has_joined(channel_t *channel, uint32_t rank)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);
    return meet(meeting, rank) &&
           (channel->rank != 0 || is_of_this_meeting(meeting, &meeting->cards[rank]));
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

    while ((status = poll(meeting)) == UCC_INPROGRESS && channel->failure.status == UCC_OK) {
        uint64_t now = clock_now();
        if (now >= channel->deadline) {
            return meeting->round == 0
                       ? channel_time_out(channel, "never came", has_joined)
                       : channel_time_out(channel, "came but did not go on", has_contributed);
        }
        if (now >= meeting->next_patrol) {
            patrol(meeting);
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

static ucc_status_t poll_cards(meeting_t *meeting)
{
    for (; meeting->collected < meeting->channel.size; meeting->collected++) {
        uint32_t rank = meeting->collected;
        if (!has_joined(&meeting->channel, rank)) {
            return UCC_INPROGRESS;
        }
        if (meeting->cards[rank].size != meeting->channel.size) {
            return sizes_differ(meeting, rank, meeting->cards[rank].size);
        }
    }
    return UCC_OK;
}

static ucc_status_t poll_admission(meeting_t *meeting)
{
    const channel_t *channel = &meeting->channel;
    const card_t *leader = &meeting->cards[0];
    card_t *cards = (card_t *)meeting->values;
    size_t bytes = channel->size * sizeof *cards;

    if (!meet(meeting, 0)) {
        return UCC_INPROGRESS;
    }
    /* The leader would never look at this rank's card. */
    if (channel->rank >= leader->size && card_state(meeting, leader) == PROCESS_RUNS) {
        return sizes_differ(meeting, 0, leader->size);
    }
    if (meeting->own.leader_ticket != leader->ticket) {
        meeting->own.leader_ticket = leader->ticket;
        if (is_reusable(meeting) && post_card(meeting) != UCC_OK) {
            return channel->failure.status;
        }
    }
    ucc_status_t status = fetch(meeting, round_key(meeting, EVERY_RANK), false, cards, bytes);
    if (status != UCC_OK || cards[channel->rank].ticket != meeting->own.ticket) {
        return status < 0 ? status : UCC_INPROGRESS;
    }
    memcpy(meeting->cards, cards, bytes);
    return UCC_OK;
}

/* The first generation that this rank has not been in, and that the leader has not given up. */
static ucc_status_t choose_generation(meeting_t *meeting)
{
    for (unsigned generation = 0; generation < MAX_GENERATIONS; generation++) {
        card_t card;
        farewell_t farewell;
        snprintf(meeting->generation, sizeof meeting->generation, "tutti.%u.", generation);
        ucc_status_t status = fetch(meeting, rank_key(meeting, "join", meeting->channel.rank), true,
                                    &card, sizeof card);
        if (status == UCC_INPROGRESS) {
            status = fetch(meeting, rank_key(meeting, "left", 0), true, &farewell, sizeof farewell);
        }
        if (status != UCC_OK) {
            return status == UCC_INPROGRESS ? UCC_OK : status;
        }
    }
    return channel_fail(&meeting->channel, UCC_ERR_NO_RESOURCE,
                        "the store has served %d start-ups already", MAX_GENERATIONS);
}

static ucc_status_t check_rank_is_free(meeting_t *meeting)
{
    channel_t *channel = &meeting->channel;
    card_t card;
    farewell_t farewell;

    if (fetch_card(meeting, channel->rank, &card) == UCC_OK &&
        card_state(meeting, &card) == PROCESS_RUNS &&
        !has_left(meeting, channel->rank, &card, &farewell)) {
        channel_fail(channel, UCC_ERR_INVALID_PARAM,
                     "pid %" PRId64 " is already rank %u in this store; give each rank its own "
                     "UCC_RANK, and jobs that start at once their own UCC_JOB_ID",
                     card.process.pid, channel->rank);
    }
    return channel->failure.status;
}

static ucc_status_t meeting_join(channel_t *channel)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);
    size_t bytes = channel->size * sizeof(card_t);
    ucc_status_t status =
        is_reusable(meeting) ? check_rank_is_free(meeting) : choose_generation(meeting);

    if (status != UCC_OK || (status = post_card(meeting)) != UCC_OK) {
        return status;
    }
    meeting->cards[channel->rank] = meeting->own;
    meeting->watches[channel->rank].present = true;
    if (channel->rank == 0) {
        meeting->collected = 1;
        status = await(meeting, poll_cards);
        if (status == UCC_OK) {
            status = put(meeting, round_key(meeting, EVERY_RANK), meeting->cards, bytes);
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
        ucc_status_t status = fetch(meeting, round_key(meeting, meeting->collected), true, value,
                                    meeting->value_size);
        if (status != UCC_OK) {
            return status;
        }
    }
    return UCC_OK;
}

static ucc_status_t poll_result(meeting_t *meeting)
{
    return fetch(meeting, round_key(meeting, EVERY_RANK), true, meeting->values,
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
    ucc_status_t status = put(meeting, round_key(meeting, meeting->channel.rank), own, size);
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
    return put(meeting, round_key(meeting, EVERY_RANK), meeting->values,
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
    const store_t *store = &meeting->store;
    bool cleans = channel->rank == 0 && is_reusable(meeting);
    char nothing = 0, own_keys[24];

    ucc_status_t status = gather(meeting, &nothing, &nothing, 0);
    if (status == UCC_OK && cleans) {
        store->remove_all(store->values.data, "");
    }
    if (status != UCC_OK || (status = spread(meeting)) != UCC_OK) {
        return status;
    }
    status = gather(meeting, &nothing, &nothing, 0);
    if (status == UCC_OK && cleans) {
        snprintf(own_keys, sizeof own_keys, "%016" PRIx64 ".", meeting->own.ticket);
        store->remove_all(store->values.data, own_keys);
    }
    return status;
}

static void meeting_close(channel_t *channel)
{
    meeting_t *meeting = container_of(channel, meeting_t, channel);

    if (channel->failure.status != UCC_OK && meeting->has_posted) {
        farewell_t farewell = {meeting->own.ticket, channel->failure};
        put(meeting, rank_key(meeting, "left", channel->rank), &farewell, sizeof farewell);
    }
    if (meeting->store.close) {
        meeting->store.close(meeting->store.values.data);
    }
    free(meeting->watches);
    free(meeting->cards);
    free(meeting);
}

static uint64_t new_ticket(const process_t *process)
{
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, GRND_NONBLOCK) != sizeof random) {
        random = hash_text(process->pid, process->host);
    }
    return hash_mix(random, clock_read(CLOCK_REALTIME)) | 1;
}

ucc_status_t channel_open_store(const store_t *store, uint32_t rank, uint32_t size,
                                channel_t **channel)
{
    static const channel_ops_t ops = {meeting_join, meeting_allgather, meeting_finish,
                                      meeting_close};
    meeting_t *meeting = malloc(sizeof *meeting);
    if (!meeting) {
        if (store->close) {
            store->close(store->values.data);
        }
        return UCC_ERR_NO_MEMORY;
    }
    *meeting = (meeting_t){
        .channel = {.ops = &ops, .rank = rank, .size = size},
        .store = *store,
        .own = {.format = CARD_FORMAT, .size = size},
        .cards = calloc(size, sizeof(card_t)),
        .watches = calloc(size, sizeof(watch_t)),
    };
    if (!meeting->cards || !meeting->watches) {
        meeting_close(&meeting->channel);
        return UCC_ERR_NO_MEMORY;
    }
    process_identify(&meeting->own.process);
    meeting->own.ticket = new_ticket(&meeting->own.process);
    meeting->own.leader_ticket = rank == 0 ? meeting->own.ticket : 0;
    *channel = &meeting->channel;
    return UCC_OK;
}
