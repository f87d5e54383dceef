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
 *
 * Ranks of an earlier launch may also still be waiting in it. Of two processes with one rank, the
 * younger takes it and the older fails, as does whoever had met the older. To leave time for that,
 * a rank ignores a process older than its own for twice the difference in age, up to 3 s.
 */
#pragma once

#include "bootstrap/process.h"
#include "bootstrap/store.h"

#define CARD_FORMAT UINT32_C(0x74757402)

typedef struct {
    uint32_t format, size;
    uint64_t ticket, leader_ticket;
    process_t process;
} card_t;

typedef struct {
    bool present; /* its card was read while it took part */
    bool ran;     /* and its process was seen to run */
    bool held;
    uint8_t drops; /* patrols in a row that found the hold dropped */
} watch_t;

typedef struct {
    channel_t channel;
    store_t store;
    char generation[24]; /* keeps start-ups apart in a store whose keys are set only once */
    card_t own;
    bool has_claimed, has_posted, store_has_failed;
    bool may_be_unseen; /* by the others, who would then take its farewell for an earlier job's */
    unsigned round;
    uint64_t arrival, next_patrol;
    card_t *cards;
    watch_t *watches;
    uint32_t collected; /* by the leader, in this round */
    char *values;
    size_t value_size;
} meeting_t;

typedef struct {
    char text[STORE_KEY_SIZE];
} store_key_t;

static inline bool store_is_reusable(const meeting_t *meeting)
{
    return meeting->store.remove_all != NULL;
}

ucc_status_t roll_put(meeting_t *meeting, store_key_t key, const void *value, size_t size);
/* UCC_INPROGRESS if the key is absent. A value of another size is absent too, unless `strict`. */
ucc_status_t roll_fetch(meeting_t *meeting, store_key_t key, bool strict, void *value, size_t size);

ucc_status_t roll_claim_rank(meeting_t *meeting);
/* Makes this rank's card known, unless a younger process has its rank. */
ucc_status_t roll_post_card(meeting_t *meeting);
/* Notes a rank's card, unless it is an earlier job's. Tells whether the rank has come. */
bool roll_meet(meeting_t *meeting, uint32_t rank);
bool roll_has_joined(channel_t *channel, uint32_t rank);
/* Fails the channel if a watched rank has died or given up. */
void roll_patrol(meeting_t *meeting);
void roll_say_farewell(meeting_t *meeting);
