/*
 * A channel over a key-value store. Rank 0 leads: it collects every rank's value and publishes
 * them as one, so that a round takes a number of store operations linear in the ranks.
 *
 *   join.R          rank R's join record: its process, a random nonce, and the leader's nonce
 *   left.R          why the rank with that nonce gave up
 *   NONCE.N.R       rank R's value in round N of the meeting that the leader's nonce names
 *   NONCE.N.all     all of them; in round 0, the join records
 *
 * A directory may hold an earlier job's keys. So the leader accepts only join records that quote
 * its own new nonce, and the others only a list of join records that holds theirs.
 *
 * Ranks of an earlier launch may also still be waiting in it. Of two processes with one rank, the
 * younger takes it and the older fails, as does whoever had met the older. To leave time for that,
 * a rank ignores a process older than its own for twice the difference in age, up to 3 s.
 */
#pragma once

#include "bootstrap/process.h"
#include "bootstrap/store.h"

#define JOIN_FORMAT UINT32_C(0x74757402)

typedef struct {
    uint32_t format, size;
    uint64_t nonce, leader_nonce;
    process_t process;
} join_t;

typedef struct {
    bool present; /* its join record was read while it took part */
    bool ran;     /* and its process was seen to run */
    bool held;
    uint8_t drops; /* checks in a row that found the hold dropped */
} watch_t;

typedef struct {
    channel_t channel;
    store_t store;
    char generation[24]; /* keeps start-ups apart in a store whose keys are set only once */
    join_t own;
    bool has_claimed, has_posted, store_has_failed;
    bool may_be_unseen; /* by the others, who would then take its leave record for stale */
    unsigned round;
    uint64_t arrival, next_check;
    uint32_t collected; /* by the leader, in this round */
    char *values;
    size_t value_size;
    watch_t *watches; /* by rank, behind the joins */
    join_t joins[];
} meeting_t;

ucc_status_t meeting_put(meeting_t *meeting, store_key_t key, const void *value, size_t size);
/* UCC_INPROGRESS if the key is absent. A value of another size is absent too, unless `strict`. */
ucc_status_t meeting_fetch(meeting_t *meeting, store_key_t key, bool strict, void *value,
                           size_t size);

ucc_status_t presence_claim_rank(meeting_t *meeting);
/* Makes this rank's join record known, unless a younger process has its rank. */
ucc_status_t presence_post_join(meeting_t *meeting);
/* Notes a rank's join record, unless it is an earlier job's. Tells whether the rank has come. */
bool presence_meet(meeting_t *meeting, uint32_t rank);
bool presence_has_joined(channel_t *channel, uint32_t rank);
/* Fails the channel if a watched rank has died or given up. */
void presence_check(meeting_t *meeting);
void presence_leave(meeting_t *meeting);
