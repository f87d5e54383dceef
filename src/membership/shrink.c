/* Runs the consensus on a team's successor over notices, and makes that team. */
#include "core/progress.h"
#include "membership/consensus.h"
#include "membership/membership.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define YIELDS_BEFORE_NAPS NS_PER_MS
#define LONGEST_NAP (5 * NS_PER_MS)

/* It outlives its team for as long as some member may not know it. */
typedef struct {
    consensus_t consensus;
    tutti_list_t link; /* in the context's list, the oldest first */
    context_t *context;
    uint64_t team_key, lineage;
    bool followed; /* this rank has gone on to the next team */
    struct {
        tutti_peer_t *peer; /* held; NULL once there is no more to say */
        tutti_rank_t seat;
    } members[];
} decision_t;

typedef struct {
    uint32_t type;
    tutti_rank_t rank;
    uint64_t sender, team_key;
    consensus_page_t page;
} consensus_notice_t;

_Static_assert(sizeof(consensus_notice_t) <= TUTTI_NOTICE_MAX_BYTES, "it must fit every transport");

#define for_each_decision(context)                                                                 \
    tutti_list_for_each_safe(link, &membership_of(context)->decisions)

static decision_t *decision_at(tutti_list_t *link)
{
    return container_of(link, decision_t, link);
}

static decision_t *decision_find(const context_t *context, uint64_t team_key)
{
    for_each_decision(context)
    {
        if (decision_at(link)->team_key == team_key) {
            return decision_at(link);
        }
    }
    return NULL;
}

static decision_t *decision_new(const team_t *team)
{
    context_t *context = team->context;
    decision_t *decision = calloc(1, sizeof *decision + team->size * sizeof *decision->members);

    if (!decision || !consensus_init(&decision->consensus, team->rank, team->size,
                                     context->config->shrink_majority)) {
        free(decision);
        return NULL;
    }
    decision->context = context;
    decision->team_key = team->key;
    decision->lineage = formation_of(team)->lineage;
    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        tutti_peer_t *peer = team->group->peers[rank];
        decision->consensus.members[rank].id = peer->id;
        decision->members[rank].peer = peer;
        decision->members[rank].seat = team_seat(team, rank);
        peer_known(peer)->n_holds++;
    }
    for_each_decision(context)
    {
        if (decision_at(link)->lineage == decision->lineage) {
            decision->consensus.earlier = &decision_at(link)->consensus;
        }
    }
    tutti_list_append(&membership_of(context)->decisions, &decision->link);
    return decision;
}

static void release_member(decision_t *decision, tutti_rank_t rank)
{
    if (decision->members[rank].peer) {
        peer_known(decision->members[rank].peer)->n_holds--;
        decision->members[rank].peer = NULL;
    }
}

static void decision_free(decision_t *decision)
{
    for_each_decision(decision->context)
    {
        if (decision_at(link)->consensus.earlier == &decision->consensus) {
            decision_at(link)->consensus.earlier = decision->consensus.earlier;
        }
    }
    for (tutti_rank_t rank = 0; rank < decision->consensus.size; rank++) {
        release_member(decision, rank);
    }
    tutti_list_remove(&decision->link);
    consensus_cleanup(&decision->consensus);
    free(decision);
}

static void decision_prune(decision_t *decision)
{
    const consensus_t *consensus = &decision->consensus;

    for (tutti_rank_t rank = 0; decision->followed && rank < consensus->size; rank++) {
        if (consensus_is_done_with(consensus, rank)) {
            release_member(decision, rank);
        }
    }
    if (decision->followed && consensus_is_settled(consensus)) {
        decision_free(decision);
    }
}

void shrink_forget_team(const team_t *team)
{
    decision_t *decision = decision_find(team->context, team->key);

    if (decision && !decision->consensus.started) {
        decision_free(decision);
    }
}

void shrink_forget_all(context_t *context)
{
    for_each_decision(context)
    {
        decision_free(decision_at(link));
    }
}

/* ---- Talking ---- */

/* Also over a link that counts as cut, since it may have healed. There it is tried only once. */
static bool send_page(void *data, uint32_t to, const void *page, size_t bytes)
{
    const decision_t *decision = data;
    const tutti_peer_t *peer = decision->members[to].peer;
    tutti_tl_endpoint_t *endpoint = peer ? context_route(decision->context, peer) : NULL;
    consensus_notice_t notice = {NOTICE_OF_CONSENSUS, decision->consensus.rank,
                                 decision->context->self.peer.id, decision->team_key};

    memcpy(&notice.page, page, bytes);
    return !endpoint ||
           endpoint->context->iface->notify(endpoint, &notice,
                                            offsetof(consensus_notice_t, page) + bytes) ||
           peer_known(peer)->health != TUTTI_PEER_ALIVE;
}

static void take_page(context_t *context, const consensus_notice_t *notice, size_t page_bytes)
{
    team_t *team = team_find(context, notice->team_key);
    decision_t *decision = decision_find(context, notice->team_key);

    if (!decision && team && !formation_of(team)->shrunk) {
        decision = decision_new(team);
    }
    consensus_t *consensus = decision ? &decision->consensus : NULL;
    if (!consensus || notice->rank >= consensus->size ||
        consensus->members[notice->rank].id != notice->sender) {
        return;
    }
    consensus_receive(consensus, notice->rank, &notice->page, page_bytes);
    consensus_flush(consensus, send_page, decision);
    if (team && consensus->state.decided && !(consensus->flags[team->rank] & MEMBER_CHOSEN)) {
        team_fail(team, UCC_ERR_NO_MESSAGE, NULL, "team %u has gone on without rank %u",
                  team->number, team->rank);
    }
    decision_prune(decision);
}

void membership_deliver_notice(ucc_context_h context, const void *bytes, size_t length)
{
    const size_t header_bytes = offsetof(consensus_notice_t, page);
    consensus_notice_t notice = {0};

    memcpy(&notice, bytes, size_min(length, sizeof notice));
    if (notice.type != NOTICE_OF_CONSENSUS) {
        notice_deliver(context, bytes, length);
    } else if (length > header_bytes) {
        take_page(context, &notice, length - header_bytes);
    }
}

static void report_losses(decision_t *decision)
{
    for (tutti_rank_t rank = 0; rank < decision->consensus.size; rank++) {
        const tutti_peer_t *peer = decision->members[rank].peer;
        tutti_peer_health_t health =
            peer ? watchdog_check_peer(decision->context, peer) : TUTTI_PEER_ALIVE;
        if (health != TUTTI_PEER_ALIVE) {
            consensus_lose(&decision->consensus, rank,
                           health >= TUTTI_PEER_CUT ? MEMBER_CUT : MEMBER_GONE);
        }
    }
}

typedef struct {
    const team_t *team;
    uint64_t start, next_check, next_tick;
} wait_t;

static wait_t wait_begin(const team_t *team)
{
    uint64_t now = clock_now();
    return (wait_t){team, now, now + NS_PER_MS, now + WATCHDOG_PERIOD};
}

/* Keeps this team's decision going, and the earlier ones that are not settled. */
static void tend_decisions(wait_t *wait)
{
    uint64_t now = clock_now();
    bool checks = now >= wait->next_check, ticks = now >= wait->next_tick;

    for_each_decision(wait->team->context)
    {
        decision_t *decision = decision_at(link);
        if (decision->lineage != formation_of(wait->team)->lineage ||
            !decision->consensus.started) {
            continue;
        }
        if (checks) {
            report_losses(decision);
        }
        if (ticks) {
            consensus_tick(&decision->consensus);
        }
        consensus_flush(&decision->consensus, send_page, decision);
    }
    wait->next_check =
        checks ? now + size_min(now - wait->start, WATCHDOG_PERIOD) : wait->next_check;
    wait->next_tick = ticks ? now + WATCHDOG_PERIOD : wait->next_tick;
}

void membership_pause(context_t *context, uint64_t start)
{
    uint64_t waited = clock_now() - start;

    if (waited < YIELDS_BEFORE_NAPS) {
        sched_yield();
    } else if (!context->n_pending) {
        nanosleep(&(struct timespec){.tv_nsec = (long)size_min(waited / 8, LONGEST_NAP)}, NULL);
    }
    progress_poll(context);
    progress_idle(context);
}

/* ---- Deciding ---- */

static ucc_status_t refuse_left_out(const team_t *team, const consensus_t *consensus)
{
    tutti_rank_t reached = 0, counted = 0;

    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        reached += rank == team->rank || !(consensus->flags[rank] & MEMBER_LOST);
        counted += rank == team->rank || !(consensus->flags[rank] & MEMBER_GONE);
    }
    if (!consensus->state.decided) {
        log_error("team %u leaves out rank %u, which is in no connected majority: it reaches %u of "
                  "the %u ranks that may be running (UCC_SHRINK_MAJORITY)",
                  team->number, team->rank, reached, counted);
    } else {
        log_error("team %u leaves out rank %u: %s", team->number, team->rank,
                  consensus->flags[team->rank] & MEMBER_CHOSEN
                      ? "ranks that were cut off earlier may be running, and outnumber the rest"
                      : "it has lost a link, and the others have gone on without it");
    }
    return UCCX_ERR_LEFT_OUT;
}

static ucc_status_t refuse_timed_out(const team_t *team, const consensus_t *consensus)
{
    tutti_rank_t missing = 0;

    while (missing + 1 < team->size &&
           (missing == team->rank || consensus->flags[missing] & MEMBER_LOST ||
            consensus->members[missing].promised)) {
        missing++;
    }
    log_error("team %u did not agree on who goes on within %g s (UCC_CONNECT_TIMEOUT): rank %u has "
              "not heard from rank %u",
              team->number, team->context->config->connect_timeout, team->rank, missing);
    return UCC_ERR_TIMED_OUT;
}

/* Gives up the lock while it waits. */
static ucc_status_t await_decision(const team_t *team, decision_t *decision, uint64_t wish)
{
    context_t *context = team->context;
    consensus_t *consensus = &decision->consensus;
    wait_t wait = wait_begin(team);
    uint64_t deadline = clock_after(wait.start, context->config->connect_timeout);

    report_losses(decision);
    if (!consensus->started) {
        consensus_start(consensus, wish);
    }
    for (;;) {
        /* A call that timed out has wished for a team that is no more. */
        if (consensus->state.decided && consensus->state.granted &&
            consensus->state.granted != wish) {
            consensus_lose(consensus, team->rank, MEMBER_GONE);
        }
        consensus_outcome_t outcome = consensus_conclude(consensus);
        tend_decisions(&wait);
        if (outcome != CONSENSUS_OPEN) {
            return outcome == CONSENSUS_CHOSEN ? UCC_OK : refuse_left_out(team, consensus);
        }
        if (clock_now() > deadline) {
            return refuse_timed_out(team, consensus);
        }
        context_unlock(context);
        membership_pause(context, wait.start);
        context_lock(context);
    }
}

/* ---- The next team ---- */

team_t *team_new_successor(const team_t *source, const uint8_t *flags)
{
    tutti_rank_t size = 0, *ranks = calloc(source->size, sizeof *ranks);
    tutti_rank_t *seats = calloc(source->size, sizeof *seats);
    team_t *team = ranks && seats ? team_new_child(source) : NULL;
    uint64_t key = source->key;

    for (tutti_rank_t rank = 0; team && rank < source->size; rank++) {
        known_peer_t *known = peer_known(source->group->peers[rank]);
        known->dropped = flags && !(flags[rank] & MEMBER_CHOSEN);
        if (!known->dropped) {
            key = tutti_hash_mix(key, source->group->peers[rank]->id);
            peer_watch(source->group->peers[rank])->cut_elsewhere = false;
            seats[size] = team_seat(source, rank);
            ranks[size++] = rank;
        }
    }
    if (team) {
        formation_of(team)->lineage = formation_of(source)->lineage;
        formation_of(team)->seats = seats;
        team_form(team, source->group->peers, ranks, size, key);
    } else {
        free(seats);
    }
    free(ranks);
    return team;
}

/* One that has left may have done its part, which the watchdog can tell. */
static void fail_if_member_is_lost(team_t *next, const decision_t *decision)
{
    for (tutti_rank_t rank = 0; rank < decision->consensus.size; rank++) {
        uint8_t flags = decision->consensus.flags[rank];
        const tutti_peer_t *peer = decision->members[rank].peer;
        if (flags & MEMBER_CHOSEN && flags & MEMBER_LOST &&
            peer_known(peer)->health != TUTTI_PEER_LEFT) {
            team_fail_lost(next, "creation of the next team", peer);
        }
    }
}

/* Every member must get the same team, so one that loses a member while it is made is given too. */
static ucc_status_t await_successor(team_t *next, decision_t *decision)
{
    wait_t wait = wait_begin(next);

    while (next->status == UCC_INPROGRESS) {
        context_unlock(next->context);
        team_advance(next);
        context_lock(next->context);
        if (next->status == UCC_INPROGRESS && clock_now() >= wait.next_check) {
            tend_decisions(&wait);
            fail_if_member_is_lost(next, decision);
        }
    }
    const failure_t *failure = next->health->failure;
    if (next->ready || (failure && failure->was_ready)) {
        consensus_confirm(&decision->consensus);
    } else if (next->status != UCC_ERR_NO_MESSAGE) {
        return next->status;
    }
    next->ready = true;
    return UCC_OK;
}

/* Whoever starts a replacement vouches that the rank it replaces no longer runs. */
static void write_off_replaced(decision_t *decision, const team_t *grown)
{
    for (tutti_rank_t old = 0; old < decision->consensus.size; old++) {
        const tutti_peer_t *peer = decision->members[old].peer;
        for (tutti_rank_t rank = 0; peer && peer_known(peer)->health && rank < grown->size;
             rank++) {
            if (team_seat(grown, rank) == decision->members[old].seat &&
                grown->group->peers[rank] != peer) {
                consensus_lose(&decision->consensus, old, MEMBER_GONE);
            }
        }
    }
}

static ucc_status_t make_successor(team_t *team, const team_t *grown, team_t **next, bool *granted)
{
    decision_t *decision = decision_find(team->context, team->key);

    decision = decision ? decision : decision_new(team);
    if (!decision) {
        return UCC_ERR_NO_MEMORY;
    }
    team_tell_peers(team);
    ucc_status_t status = await_decision(team, decision, grown ? grown->key | 1 : 0);
    if (status != UCC_OK) {
        return status;
    }
    bool grows = *granted = grown && decision->consensus.state.granted;
    *next = grows ? team_new_successor(grown, NULL)
                  : team_new_successor(team, decision->consensus.flags);
    status = *next ? await_successor(*next, decision) : UCC_ERR_NO_MEMORY;
    decision->followed = formation_of(team)->shrunk = status == UCC_OK;
    for_each_decision(team->context)
    {
        if (grows && status == UCC_OK &&
            decision_at(link)->lineage == formation_of(team)->lineage) {
            write_off_replaced(decision_at(link), grown);
        }
        decision_prune(decision_at(link));
    }
    return status;
}

ucc_status_t team_check_shrinkable(const char *call, const team_t *team, const void *result)
{
    ucc_status_t status = team_check_parent(call, team, result);

    if (status == UCC_OK && formation_of(team)->shrunk) {
        return log_invalid("%s: team %u has been shrunk already, or grown; use the team it gave",
                           call, team->number);
    }
    return status;
}

ucc_status_t team_succeed(team_t *team, const team_t *wish, team_t **next, bool *granted)
{
    team_t *made = NULL;

    *granted = false;
    context_lock(team->context);
    ucc_status_t status = make_successor(team, wish, &made, granted);
    context_unlock(team->context);
    if (status == UCC_OK) {
        *next = made;
    } else if (made) {
        team_destroy(made);
    }
    return status;
}
