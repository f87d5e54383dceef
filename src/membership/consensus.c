#include "membership/consensus.h"

#include "membership/clique.h"

#include <stdlib.h>
#include <string.h>

#define PAGE_HEADER_BYTES offsetof(consensus_page_t, flags)

bool consensus_init(consensus_t *consensus, uint32_t rank, uint32_t size, bool needs_majority)
{
    *consensus = (consensus_t){rank, size, CONSENSUS_PAGE_RANKS, needs_majority};
    consensus->members = calloc(size, sizeof *consensus->members + sizeof *consensus->flags);
    consensus->flags = consensus->members ? (uint8_t *)(consensus->members + size) : NULL;
    return consensus->members != NULL;
}

void consensus_cleanup(consensus_t *consensus)
{
    for (uint32_t rank = 0; consensus->members && rank < consensus->size; rank++) {
        free(consensus->members[rank].received);
        free(consensus->members[rank].cuts);
    }
    free(consensus->members);
}

static bool has_quit(const consensus_t *consensus)
{
    return consensus->flags[consensus->rank] & MEMBER_GONE;
}

static bool has_ended(const consensus_t *consensus)
{
    return consensus->state.decided || has_quit(consensus);
}

static bool is_lost(const consensus_t *consensus, uint32_t rank)
{
    return consensus->flags[rank] & MEMBER_LOST;
}

static uint32_t find_leader(const consensus_t *consensus)
{
    uint32_t rank = 0;

    while (rank < consensus->rank && is_lost(consensus, rank)) {
        rank++;
    }
    return rank;
}

static uint32_t ballot_owner(const consensus_t *consensus)
{
    return consensus->state.promised % consensus->size; // NOLINT(*DivideZero): it has this rank
}

static bool owns_ballot(const consensus_t *consensus)
{
    return consensus->state.promised && ballot_owner(consensus) == consensus->rank;
}

/* The size if it is no member. */
static uint32_t find_member(const consensus_t *consensus, uint64_t id)
{
    uint32_t rank = 0;

    while (rank < consensus->size && consensus->members[rank].id != id) {
        rank++;
    }
    return rank;
}

/* ---- Quorums ---- */

/* 1 for a member on the side in question, -1 for one against, and 0 for one that does not count. */
typedef int (*vote_t)(const consensus_t *consensus, uint32_t rank, const void *data);

static bool wins(const consensus_t *consensus, vote_t vote, const void *data)
{
    int margin = 0, lowest = 0;

    for (uint32_t rank = 0; rank < consensus->size; rank++) {
        int side = consensus->flags[rank] & MEMBER_GONE ? 0 : vote(consensus, rank, data);
        margin += side;
        lowest = lowest ? lowest : side;
    }
    return !consensus->needs_majority || margin > 0 || (margin == 0 && lowest >= 0);
}

static int vote_if_reached(const consensus_t *consensus, uint32_t rank, const void *unused)
{
    return is_lost(consensus, rank) ? -1 : 1;
}

static int vote_if_accepted(const consensus_t *consensus, uint32_t rank, const void *unused)
{
    bool accepted = consensus->members[rank].accepted == consensus->state.promised;
    return accepted || rank == consensus->rank ? 1 : -1;
}

static int vote_if_in_set(const consensus_t *consensus, uint32_t rank, const void *set)
{
    return ((const bool *)set)[rank] ? 1 : -1;
}

static int vote_if_in_later_team(const consensus_t *earlier, uint32_t rank, const void *data)
{
    const consensus_t *later = data;
    uint32_t there = find_member(later, earlier->members[rank].id);

    if (there < later->size && later->flags[there] & MEMBER_CHOSEN) {
        return 1;
    }
    return earlier->members[rank].informed ? 0 : -1;
}

/* ---- Who is told ---- */

/* A chosen member that knows the decision may still quit, and must then be asked to say so. */
bool consensus_is_done_with(const consensus_t *consensus, uint32_t rank)
{
    const consensus_member_t *member = &consensus->members[rank];
    uint8_t flags = consensus->flags[rank];

    return !has_quit(consensus) && (flags & MEMBER_GONE || member->has_followed ||
                                    (member->informed && flags != MEMBER_CHOSEN));
}

static void tell_all(consensus_t *consensus)
{
    for (uint32_t rank = 0; rank < consensus->size; rank++) {
        consensus->members[rank].due |= has_ended(consensus)
                                            ? !consensus_is_done_with(consensus, rank)
                                            : !is_lost(consensus, rank);
    }
}

static void tell_audience(consensus_t *consensus)
{
    if (consensus->announces || owns_ballot(consensus)) {
        tell_all(consensus);
    } else if (consensus->started && !consensus->state.decided) {
        consensus->members[find_leader(consensus)].due = true;
        consensus->members[ballot_owner(consensus)].due |= consensus->state.promised != 0;
    }
}

static void publish(consensus_t *consensus)
{
    consensus->state.version++;
    tell_audience(consensus);
}

static void quit(consensus_t *consensus)
{
    consensus->flags[consensus->rank] |= MEMBER_GONE;
    consensus->announces = true;
    publish(consensus);
}

/* ---- Leading ---- */

static const uint8_t *cuts_of(const void *consensus, uint32_t rank)
{
    return ((const consensus_t *)consensus)->members[rank].cuts;
}

/* False if there is no value to propose, for now or for good. */
static bool choose_value(consensus_t *consensus)
{
    bool *set = calloc(consensus->size, sizeof *set), unanimous = true;

    for (uint32_t rank = 0; set && rank < consensus->size; rank++) {
        set[rank] = !is_lost(consensus, rank);
    }
    bool found = set && clique_find(set, consensus->size, consensus->rank, cuts_of, consensus);
    if (found && !wins(consensus, vote_if_in_set, set)) {
        quit(consensus);
        found = false;
    }
    for (uint32_t rank = 0; found && rank < consensus->size; rank++) {
        consensus->flags[rank] |= set[rank] ? MEMBER_CHOSEN : 0;
        unanimous &= set[rank] && consensus->members[rank].wish == consensus->state.wish;
    }
    consensus->state.granted = found && unanimous ? consensus->state.wish : 0;
    free(set);
    return found;
}

static bool all_have_promised(const consensus_t *consensus)
{
    for (uint32_t rank = 0; rank < consensus->size; rank++) {
        if (rank != consensus->rank && !is_lost(consensus, rank) &&
            consensus->members[rank].promised != consensus->state.promised) {
            return false;
        }
    }
    return true;
}

/* Two leaders that cannot reach each other outbid each other, so each waits longer every time. */
static void open_ballot(consensus_t *consensus)
{
    uint64_t round = consensus->state.promised / consensus->size + 1;

    consensus->state.promised = round * consensus->size + consensus->rank;
    consensus->patience = size_min(++consensus->n_ballots, 10) + consensus->rank % 3;
    publish(consensus);
}

static void lead(consensus_t *consensus)
{
    consensus_state_t *state = &consensus->state;

    if (!consensus->started || has_ended(consensus) || find_leader(consensus) != consensus->rank) {
        return;
    }
    if (!owns_ballot(consensus) && consensus->patience == 0) {
        open_ballot(consensus);
    }
    if (!owns_ballot(consensus) || !all_have_promised(consensus)) {
        return;
    }
    if (!wins(consensus, vote_if_reached, NULL)) {
        quit(consensus);
        return;
    }
    if (state->accepted != state->promised && (state->accepted || choose_value(consensus))) {
        state->accepted = state->promised;
        publish(consensus);
    }
    if (state->accepted == state->promised && wins(consensus, vote_if_accepted, NULL)) {
        state->decided = consensus->announces = true;
        publish(consensus);
    }
}

/* ---- Events ---- */

static bool add_flags(consensus_t *consensus, uint32_t rank, uint8_t flags)
{
    bool is_news = flags & ~consensus->flags[rank];

    consensus->flags[rank] |= flags;
    return is_news;
}

static bool copy_losses(consensus_t *to, const consensus_t *from, uint8_t which)
{
    bool changed = false;

    for (uint32_t rank = 0; rank < from->size; rank++) {
        uint8_t flags = from->flags[rank] & which;
        uint32_t there = flags ? find_member(to, from->members[rank].id) : to->size;
        changed |= there < to->size && add_flags(to, there, flags);
    }
    return changed;
}

static void share_losses(consensus_t *consensus)
{
    for (consensus_t *earlier = consensus->earlier; earlier; earlier = earlier->earlier) {
        earlier->state.version += copy_losses(earlier, consensus, MEMBER_GONE);
        if (copy_losses(consensus, earlier, MEMBER_LOST)) {
            publish(consensus);
        }
    }
}

void consensus_start(consensus_t *consensus, uint64_t wish)
{
    consensus->started = true;
    consensus->state.wish = consensus->members[consensus->rank].wish = wish;
    share_losses(consensus);
    publish(consensus);
    lead(consensus);
}

void consensus_lose(consensus_t *consensus, uint32_t rank, uint8_t how)
{
    if (add_flags(consensus, rank, how)) {
        publish(consensus);
        lead(consensus);
    }
}

void consensus_tick(consensus_t *consensus)
{
    if (!owns_ballot(consensus) && consensus->patience > 0) {
        consensus->patience--;
    }
    share_losses(consensus);
    (has_ended(consensus) ? tell_all : tell_audience)(consensus);
    lead(consensus);
}

static bool has_same_value(const consensus_t *consensus, const consensus_state_t *theirs,
                           const uint8_t *flags)
{
    bool same = theirs->granted == consensus->state.granted;

    for (uint32_t rank = 0; rank < consensus->size; rank++) {
        same &= !((flags[rank] ^ consensus->flags[rank]) & MEMBER_CHOSEN);
    }
    return same;
}

/* Returns whether anything changed. A value is safe to pass on, whichever member it came from. */
static bool merge_ballots(consensus_t *consensus, const consensus_state_t *theirs,
                          const uint8_t *flags)
{
    consensus_state_t *mine = &consensus->state;
    bool promises = theirs->promised > mine->promised;
    bool accepts = theirs->accepted > mine->accepted || theirs->decided;

    mine->promised = promises ? theirs->promised : mine->promised;
    if (accepts) {
        mine->accepted = theirs->accepted;
        mine->granted = theirs->granted;
        mine->decided = theirs->decided;
        for (uint32_t rank = 0; rank < consensus->size; rank++) {
            consensus->flags[rank] &= ~MEMBER_CHOSEN;
            consensus->flags[rank] |= flags[rank] & MEMBER_CHOSEN;
        }
        consensus->announces |= mine->decided && !(flags[consensus->rank] & MEMBER_CHOSEN);
    }
    return promises || accepts;
}

/* Without memory a lost link is overlooked, and the next team finds it again. */
static void note_cuts(consensus_member_t *member, const uint8_t *flags, uint32_t size)
{
    for (uint32_t rank = 0; rank < size; rank++) {
        if ((flags[rank] & MEMBER_LOST) == MEMBER_CUT &&
            (member->cuts || (member->cuts = calloc(size, 1)))) {
            member->cuts[rank] = true;
        }
    }
}

static bool is_behind(const consensus_t *consensus, uint32_t from, const consensus_state_t *theirs,
                      const uint8_t *flags)
{
    const consensus_state_t *mine = &consensus->state;
    uint8_t about_us = (consensus->flags[from] & MEMBER_CUT) | (has_quit(consensus) * MEMBER_GONE);

    return about_us & ~flags[consensus->rank] ||
           (!theirs->decided && !has_quit(consensus) &&
            (mine->decided || mine->promised > theirs->promised ||
             mine->accepted > theirs->accepted));
}

static void take_state(consensus_t *consensus, uint32_t from, const consensus_page_t *last,
                       const uint8_t *flags)
{
    const consensus_state_t *theirs = &last->state;
    consensus_member_t *member = &consensus->members[from];
    bool changed = add_flags(consensus, from, flags[consensus->rank] & MEMBER_CUT);
    bool goes_own_way =
        !consensus->needs_majority && theirs->accepted && !(flags[consensus->rank] & MEMBER_CHOSEN);

    for (uint32_t rank = 0; rank < consensus->size; rank++) {
        changed |= add_flags(consensus, rank, flags[rank] & MEMBER_GONE);
    }
    if (!goes_own_way && !consensus->state.decided) {
        changed |= merge_ballots(consensus, theirs, flags);
        member->promised = size_max(member->promised, theirs->promised);
        member->accepted = size_max(member->accepted, theirs->accepted);
        member->wish = theirs->wish;
        note_cuts(member, flags, consensus->size);
    }
    if (goes_own_way || (theirs->decided && !has_same_value(consensus, theirs, flags))) {
        changed |= add_flags(consensus, from, MEMBER_CUT);
    } else {
        member->informed |= theirs->decided;
    }
    if (changed) {
        publish(consensus);
    }
    member->due |= last->wants_answer || is_behind(consensus, from, theirs, flags);
    lead(consensus);
}

/* Pages count only in order. Whatever is skipped comes again. */
void consensus_receive(consensus_t *consensus, uint32_t from, const consensus_page_t *page,
                       size_t bytes)
{
    if (from >= consensus->size || from == consensus->rank || bytes <= PAGE_HEADER_BYTES ||
        bytes > sizeof *page) {
        return;
    }
    consensus_member_t *member = &consensus->members[from];
    uint32_t count = (uint32_t)(bytes - PAGE_HEADER_BYTES);

    if (page->state.version > member->received_version) {
        member->received_version = page->state.version;
        member->n_received = 0;
    }
    if (page->state.version < member->received_version || page->first_rank != member->n_received ||
        count > consensus->size - member->n_received ||
        !(member->received || (member->received = malloc(consensus->size)))) {
        return;
    }
    memcpy(member->received + member->n_received, page->flags, count);
    member->n_received += count;
    if (member->n_received == consensus->size) {
        take_state(consensus, from, page, member->received);
        free(member->received);
        member->received = NULL;
        member->n_received = 0;
    }
}

static void send_pages(consensus_t *consensus, uint32_t to, consensus_sender_t send, void *data)
{
    consensus_member_t *member = &consensus->members[to];
    consensus_page_t page;

    if (member->sent_version != consensus->state.version) {
        member->sent_version = consensus->state.version;
        member->n_sent = 0;
    }
    page.state = consensus->state;
    page.wants_answer = consensus->state.decided && !member->informed && !is_lost(consensus, to);
    while (member->due) {
        uint32_t count = size_min(consensus->size - member->n_sent, consensus->page_ranks);
        page.first_rank = member->n_sent;
        memcpy(page.flags, consensus->flags + member->n_sent, count);
        if (!send(data, to, &page, PAGE_HEADER_BYTES + count)) {
            return;
        }
        member->n_sent = (member->n_sent + count) % consensus->size;
        member->due = member->n_sent != 0;
    }
}

void consensus_flush(consensus_t *consensus, consensus_sender_t send, void *data)
{
    for (uint32_t to = 0; to < consensus->size; to++) {
        consensus->members[to].due &= (consensus->started || consensus->state.decided) &&
                                      to != consensus->rank &&
                                      !(consensus->flags[to] & MEMBER_GONE);
        if (consensus->members[to].due) {
            send_pages(consensus, to, send, data);
        }
    }
}

/* ---- The outcome ---- */

consensus_outcome_t consensus_conclude(consensus_t *consensus)
{
    if (!has_ended(consensus)) {
        return CONSENSUS_OPEN;
    }
    share_losses(consensus);
    bool goes_on = (consensus->flags[consensus->rank] & ~MEMBER_CUT) == MEMBER_CHOSEN;
    for (const consensus_t *earlier = consensus->earlier; goes_on && earlier;
         earlier = earlier->earlier) {
        goes_on = wins(earlier, vote_if_in_later_team, consensus);
    }
    if (!goes_on) {
        quit(consensus);
    }
    return goes_on ? CONSENSUS_CHOSEN : CONSENSUS_LEFT_OUT;
}

void consensus_confirm(consensus_t *consensus)
{
    for (uint32_t rank = 0; rank < consensus->size; rank++) {
        if (!(consensus->flags[rank] & MEMBER_CHOSEN)) {
            continue;
        }
        for (consensus_t *team = consensus; team; team = team->earlier) {
            uint32_t there =
                team == consensus ? rank : find_member(team, consensus->members[rank].id);
            if (there < team->size) {
                team->members[there].informed = team->members[there].has_followed = true;
            }
        }
    }
}

bool consensus_is_settled(const consensus_t *consensus)
{
    bool settled = consensus->state.decided;

    for (uint32_t rank = 0; settled && rank < consensus->size; rank++) {
        settled = consensus_is_done_with(consensus, rank);
    }
    return settled;
}
