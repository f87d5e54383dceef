/*
 * How the members of a team decide who goes on: a pure state machine, with no clock and no I/O.
 *
 * It is single-decree Paxos (Lamport, "Paxos Made Simple"). The lowest rank that a member can reach
 * leads. It collects a promise from every member that it has not lost, each with the links that
 * member has lost. It proposes the value that was accepted before, if there is one, or else the
 * largest set that it finds with no lost link inside. Once a quorum has accepted, that is decided.
 * Quorums are those of dynamic linear voting (Jajodia and Mutchler): more than half of the members
 * that are not proven gone, or exactly half with the lowest rank. A leader that cannot get one
 * quits, and then counts as gone. There is one kind of message, the sender's whole state, so
 * messages may be lost, repeated or reordered.
 *
 * Deaths shrink the quorum, so ranks that never heard a decision may later take another. Hence one
 * more rule: a new team must also outvote, in each earlier team, the members that are neither gone
 * nor known to share its decision. Two teams cannot each outvote the other, so only one goes on.
 */
#pragma once

#include "utils/common.h"

#define CONSENSUS_PAGE_RANKS 400

enum {
    MEMBER_GONE = 1, /* proven to have died, left or quit */
    MEMBER_CUT = 2,  /* lost to this rank, and perhaps running */
    MEMBER_CHOSEN = 4,
    MEMBER_LOST = MEMBER_GONE | MEMBER_CUT,
};

typedef struct {
    uint64_t promised, accepted; /* ballots: round * size + the leader's rank, or 0 */
    uint64_t wish;               /* the sender's input */
    uint64_t granted;            /* part of the value: the wish, if all members had the same */
    uint32_t version;
    uint32_t decided;
} consensus_state_t;

/* A state travels in pages, each with the flags of some ranks. */
typedef struct {
    consensus_state_t state;
    uint32_t first_rank, wants_answer;
    uint8_t flags[CONSENSUS_PAGE_RANKS];
} consensus_page_t;

typedef struct {
    uint64_t id; /* the same in every team; the caller sets it */
    uint64_t promised, accepted, wish;
    bool informed;     /* it is known to have taken this rank's decision */
    bool has_followed; /* it has been seen in a later team */
    bool due;          /* it is to be sent this rank's state */
    uint32_t sent_version, n_sent, received_version, n_received;
    uint8_t *received; /* its flags, while pages are missing */
    uint8_t *cuts;     /* by rank: whether it has lost that link. NULL for none */
} consensus_member_t;

typedef struct consensus {
    uint32_t rank, size;
    uint32_t page_ranks;
    bool needs_majority;       /* or else every side of a cut goes on */
    struct consensus *earlier; /* what this team came from; settled ones may be left out */
    consensus_state_t state;
    uint8_t *flags;
    consensus_member_t *members;
    bool started, announces;
    unsigned n_ballots, patience;
} consensus_t;

typedef enum { CONSENSUS_OPEN, CONSENSUS_CHOSEN, CONSENSUS_LEFT_OUT } consensus_outcome_t;

/* False if there is no room now. */
typedef bool (*consensus_sender_t)(void *data, uint32_t to, const void *page, size_t bytes);

/* False without memory. Until it is started it only listens. */
bool consensus_init(consensus_t *consensus, uint32_t rank, uint32_t size, bool needs_majority);
void consensus_cleanup(consensus_t *consensus);

/* Events. Any of them may leave something to flush, also in earlier teams. */
void consensus_start(consensus_t *consensus, uint64_t wish);
void consensus_lose(consensus_t *consensus, uint32_t rank, uint8_t how);
void consensus_receive(consensus_t *consensus, uint32_t from, const consensus_page_t *page,
                       size_t bytes);
/* Now and then: repeats whatever may have been lost. */
void consensus_tick(consensus_t *consensus);
void consensus_flush(consensus_t *consensus, consensus_sender_t send, void *data);

/* Once started. Ask until it is no longer open; MEMBER_CHOSEN then marks the new team. */
consensus_outcome_t consensus_conclude(consensus_t *consensus);
/* All chosen members have been seen in the new team. */
void consensus_confirm(consensus_t *consensus);
/* That member, or every member, neither needs the decision nor could take another. */
bool consensus_is_done_with(const consensus_t *consensus, uint32_t rank);
bool consensus_is_settled(const consensus_t *consensus);
