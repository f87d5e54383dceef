/*
 * Each rank does what shrink.c does around the state machine. Its transport calls a peer dead only
 * if the link to it works, and cut after a time of its own; either verdict is final. A link that
 * one end has given up either still carries notices, or is soon given up by the other end too.
 */
#include "survival/simulator.h"

#include "membership/consensus.h"
#include "plugin/hash.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 9, MOST_TEAMS = 64, MOST_FAULTS = 10, MOST_MESSAGES = 16384, SMALL_PAGE = 4 };
enum { TICK = 8, LAST_FAULT = 400, HORIZON = 20000, LONGEST_DELAY = 63, NEVER = 1 << 30 };

#define BIT(rank) (1u << (rank))
#define EACH(rank, set)                                                                            \
    for (unsigned rank##s = (set), rank; rank##s && ((rank) = __builtin_ctz(rank##s), 1);          \
         rank##s &= rank##s - 1)

typedef struct {
    int parent;
    unsigned members, entered;
    int failed_at;
} team_t;

typedef struct {
    struct world *world;
    unsigned self;
    int team;
    bool shrinking, confirmed, out;
    int calls_at, gone_at;
    unsigned dead, cut;                 /* its transport's verdicts */
    consensus_t *decisions[MOST_TEAMS]; /* by the team that is shrunk */
    int timeouts[MOST_RANKS], cut_since[MOST_RANKS], gave_up_at[MOST_RANKS];
    int sending_for;
    unsigned has_news;
} rank_t;

typedef struct message {
    struct message *next;
    unsigned from, to;
    int team;
    size_t bytes;
    consensus_page_t page;
} message_t;

typedef struct {
    int time;
    enum { DEATH, CUT, HEAL } kind;
    unsigned one_side, other_side;
} fault_t;

typedef struct world {
    uint64_t random;
    flaw_t flaw;
    tally_t *tally;
    const char *violation;
    int now, longest_delay, loss_percent, longest_pause, page_ranks, n_teams, n_faults;
    bool notices_cross_cuts;
    unsigned all, alive, out, split_from[MOST_RANKS], ever_cut[MOST_RANKS];
    rank_t ranks[MOST_RANKS];
    team_t teams[MOST_TEAMS];
    fault_t faults[2 * MOST_FAULTS];
    message_t *arrivals[LONGEST_DELAY + 1], *spare;
    int n_messages;
} world_t;

static message_t message_pool[MOST_MESSAGES];

static int draw(world_t *world, int bound)
{
    world->random = world->random * 6364136223846793005u + 1442695040888963407u;
    return (int)((world->random >> 32) * (uint64_t)bound >> 32);
}

static unsigned rank_in(unsigned members, unsigned self)
{
    return __builtin_popcount(members & (BIT(self) - 1));
}

/* ---- The network ---- */

static bool send_page(void *data, uint32_t to, const void *page, size_t bytes)
{
    rank_t *rank = data;
    world_t *world = rank->world;
    unsigned peer = rank->decisions[rank->sending_for]->members[to].id;

    if (draw(world, 100) < world->loss_percent / 2) {
        return false;
    }
    if (world->split_from[rank->self] & BIT(peer) || draw(world, 100) < world->loss_percent ||
        (rank->cut & BIT(peer) && !world->notices_cross_cuts) ||
        (!world->spare && world->n_messages == MOST_MESSAGES)) {
        return true;
    }
    message_t *message = world->spare ? world->spare : &message_pool[world->n_messages++];
    world->spare = world->spare ? message->next : NULL;
    int slot = (world->now + 1 + draw(world, world->longest_delay)) % (LONGEST_DELAY + 1);
    message->next = world->arrivals[slot];
    message->from = rank->self;
    message->to = peer;
    message->team = rank->sending_for;
    message->bytes = bytes;
    memcpy(&message->page, page, bytes);
    world->arrivals[slot] = message;
    world->tally->messages++;
    return true;
}

static void apply_fault(world_t *world, const fault_t *fault)
{
    if (fault->kind == DEATH) {
        EACH(dead, fault->one_side & world->alive)
        {
            world->alive &= ~BIT(dead);
            world->ranks[dead].gone_at = world->now;
            world->tally->deaths++;
        }
        return;
    }
    *(fault->kind == CUT ? &world->tally->cuts : &world->tally->heals) += 1;
    EACH(a, world->all)
    {
        unsigned others = (fault->one_side & BIT(a) ? fault->other_side : 0) |
                          (fault->other_side & BIT(a) ? fault->one_side : 0);
        EACH(b, others & ~BIT(a))
        {
            int *since = &world->ranks[a].cut_since[b];
            *since = fault->kind == HEAL ? NEVER : *since == NEVER ? world->now : *since;
            world->split_from[a] &= ~BIT(b);
            world->split_from[a] |= fault->kind == CUT ? BIT(b) : 0;
            world->ever_cut[a] |= world->split_from[a];
        }
    }
}

static void check_peers(rank_t *rank)
{
    world_t *world = rank->world;

    EACH(peer, world->all & ~(rank->dead | rank->cut | BIT(rank->self)))
    {
        const rank_t *other = &world->ranks[peer];
        int patience = rank->timeouts[peer];
        bool link_works = rank->cut_since[peer] == NEVER;
        if (link_works && world->now - other->gone_at > patience / 4) {
            rank->dead |= BIT(peer);
        } else if (world->now - rank->cut_since[peer] > patience ||
                   (link_works && !world->notices_cross_cuts &&
                    world->now - other->gave_up_at[rank->self] > patience)) {
            rank->cut |= BIT(peer);
            rank->gave_up_at[peer] = world->now;
        }
    }
}

/* ---- The promises ---- */

static bool goes_on(const world_t *world, int team)
{
    bool complete = team > 0;

    EACH(member, world->teams[team].members)
    {
        complete &= world->alive & ~world->out & BIT(member) && world->ranks[member].team == team;
    }
    return complete;
}

static int count_teams_going_on(const world_t *world)
{
    int count = 0;

    for (int team = 0; team < world->n_teams; team++) {
        count += goes_on(world, team);
    }
    return count;
}

static int find_or_add_team(world_t *world, int parent, unsigned members)
{
    bool is_fork = false;

    for (int team = 1; team < world->n_teams; team++) {
        if (world->teams[team].parent == parent && world->teams[team].members == members) {
            return team;
        }
        is_fork |= world->teams[team].parent == parent;
    }
    unsigned present = world->teams[parent].members & world->alive & ~world->out;
    if (is_fork && present == world->teams[parent].members) {
        world->violation = "two decisions, though no voter had gone";
    }
    EACH(dropped, present & ~members)
    {
        if (!world->ever_cut[dropped] && !is_fork && parent == 0) {
            world->violation = "a rank was left out that had lost no link";
        }
    }
    if (world->n_teams == MOST_TEAMS) {
        world->violation = "the team is shrunk for ever";
        return 0;
    }
    world->tally->forks += is_fork;
    world->tally->decisions++;
    world->teams[world->n_teams] = (team_t){parent, members, 0, NEVER};
    return world->n_teams++;
}

/*
 * Ranks that were never cut from each other, whose living part outvotes all other ranks. If a
 * decision has left one of those out, for a link that it had lost, it is no majority any more.
 */
static bool majority_stayed(const world_t *world, int n_teams)
{
    unsigned never_dropped = world->all;

    for (int team = 1; team < n_teams; team++) {
        never_dropped &= world->teams[team].members;
    }
    for (unsigned set = 1; set <= world->all; set++) {
        unsigned living = set & world->alive, rest = world->all & ~set;
        int margin = __builtin_popcount(living) - __builtin_popcount(rest);
        bool stayed = living && !(living & ~never_dropped) &&
                      (margin > 0 || (margin == 0 && __builtin_ctz(living) < __builtin_ctz(rest)));
        EACH(member, stayed ? set : 0)
        {
            stayed &= !(world->ever_cut[member] & set);
        }
        if (stayed) {
            return true;
        }
    }
    return false;
}

/* ---- One rank ---- */

static consensus_t *open_decision(rank_t *rank)
{
    const world_t *world = rank->world;
    const team_t *team = &world->teams[rank->team];
    consensus_t **decision = &rank->decisions[rank->team];

    if (!*decision) {
        *decision = malloc(sizeof **decision);
        if (!*decision ||
            !consensus_init(*decision, rank_in(team->members, rank->self),
                            __builtin_popcount(team->members), world->flaw != FLAW_NO_MAJORITY)) {
            abort();
        }
        (*decision)->page_ranks = world->page_ranks;
        if (rank->team > 0 && world->flaw != FLAW_FORGETS_EARLIER_TEAMS) {
            (*decision)->earlier = rank->decisions[team->parent];
        }
        EACH(member, team->members)
        {
            (*decision)->members[rank_in(team->members, member)].id = member;
        }
    }
    return *decision;
}

static unsigned flagged(const consensus_t *decision, uint8_t flags)
{
    unsigned set = 0;

    for (uint32_t i = 0; i < decision->size; i++) {
        set |= decision->flags[i] & flags ? BIT(decision->members[i].id) : 0;
    }
    return set;
}

static void report_losses(rank_t *rank, consensus_t *decision)
{
    flaw_t flaw = rank->world->flaw;

    for (uint32_t i = 0; i < decision->size; i++) {
        if (rank->dead & BIT(decision->members[i].id)) {
            consensus_lose(decision, i, flaw == FLAW_IGNORES_DEATHS ? MEMBER_CUT : MEMBER_GONE);
        } else if (rank->cut & BIT(decision->members[i].id)) {
            consensus_lose(decision, i, flaw == FLAW_SILENCE_IS_DEATH ? MEMBER_GONE : MEMBER_CUT);
        }
    }
}

static void conclude(rank_t *rank)
{
    world_t *world = rank->world;
    consensus_t *decision = rank->decisions[rank->team];
    int team = decision->state.decided
                   ? find_or_add_team(world, rank->team, flagged(decision, MEMBER_CHOSEN))
                   : 0;
    consensus_outcome_t outcome = consensus_conclude(decision);

    rank->shrinking = outcome == CONSENSUS_OPEN;
    if (outcome == CONSENSUS_LEFT_OUT) {
        world->out |= BIT(rank->self);
        world->tally->left_out++;
        rank->gone_at = draw(world, 2) ? world->now + draw(world, 40) : NEVER; /* it exits */
    } else if (outcome == CONSENSUS_CHOSEN) {
        rank->team = team;
        rank->confirmed = false;
        rank->calls_at = NEVER;
        world->teams[team].entered |= BIT(rank->self);
        if (count_teams_going_on(world) > 1) {
            world->violation = "two teams go on";
        }
    }
}

/* A team is made once all have entered it, and fails when a member loses another. */
static void use_team(rank_t *rank)
{
    world_t *world = rank->world;
    team_t *team = &world->teams[rank->team];
    consensus_t *origin = rank->decisions[team->parent];
    unsigned lost = rank->dead | rank->cut | (rank->confirmed ? 0 : flagged(origin, MEMBER_LOST));

    if (lost & team->members && team->failed_at == NEVER) {
        team->failed_at = world->now;
    }
    if (team->failed_at != NEVER) {
        rank->calls_at = world->now + draw(world, world->longest_pause);
    } else if (team->entered == team->members && !rank->confirmed) {
        consensus_confirm(origin);
        rank->confirmed = true;
    }
}

static void tick(rank_t *rank)
{
    world_t *world = rank->world;
    bool is_out = world->out & BIT(rank->self);

    check_peers(rank);
    if (!is_out && !rank->shrinking && rank->calls_at == NEVER) {
        use_team(rank);
    }
    if (!is_out && !rank->shrinking && rank->calls_at <= world->now) {
        report_losses(rank, open_decision(rank));
        consensus_start(rank->decisions[rank->team], 0);
        rank->shrinking = true;
    }
    bool is_in_call = !is_out && (rank->shrinking || (!rank->confirmed && rank->calls_at == NEVER));
    for (int team = rank->team; is_in_call && team >= 0; team = world->teams[team].parent) {
        consensus_t *decision = rank->decisions[team];
        if (decision && decision->started && !consensus_is_settled(decision)) {
            report_losses(rank, decision);
            if (world->flaw != FLAW_NEVER_REPEATS) {
                consensus_tick(decision);
            }
        }
    }
    rank->has_news = true;
}

static void deliver(world_t *world, message_t *message)
{
    rank_t *rank = &world->ranks[message->to];
    consensus_t *decision =
        message->team == rank->team ? open_decision(rank) : rank->decisions[message->team];

    if (!decision || world->split_from[message->to] & BIT(message->from) ||
        consensus_is_settled(decision)) {
        return;
    }
    if (world->flaw == FLAW_FORGETS_ACCEPTED_VALUE && !decision->state.decided &&
        !message->page.state.decided && message->page.state.accepted < decision->state.promised) {
        message->page.state.accepted = 0;
    }
    consensus_receive(decision, rank_in(world->teams[message->team].members, message->from),
                      &message->page, message->bytes);
    rank->has_news = true;
}

static void act(rank_t *rank)
{
    if (rank->shrinking) {
        conclude(rank);
    }
    for (int team = rank->team; team >= 0; team = rank->world->teams[team].parent) {
        if (rank->decisions[team]) {
            rank->sending_for = team;
            consensus_flush(rank->decisions[team], send_page, rank);
        }
    }
    rank->has_news = false;
}

/* ---- A schedule ---- */

static void plan_faults(world_t *world, int size)
{
    int span = 1 + draw(world, LAST_FAULT), most = draw(world, MOST_FAULTS);

    for (int count = 1 + most / (1 + draw(world, 3)); count > 0; count--) {
        fault_t fault = {draw(world, span), CUT};
        fault.one_side = draw(world, (int)world->all + 1);
        unsigned one = BIT(draw(world, size)), another = BIT(draw(world, size));
        switch (draw(world, 6)) {
        case 0: /* a partition */
            fault.other_side = world->all & ~fault.one_side;
            break;
        case 1: /* two hosts */
            fault.other_side = draw(world, (int)world->all + 1) & ~fault.one_side;
            break;
        case 2:
            fault = (fault_t){fault.time, CUT, one, draw(world, 2) ? another : world->all};
            break;
        default:
            fault = (fault_t){fault.time, DEATH, draw(world, 4) ? one : fault.one_side};
        }
        world->faults[world->n_faults++] = fault;
        if (fault.kind == CUT && draw(world, 3)) {
            fault.kind = HEAL;
            fault.time += 1 + draw(world, draw(world, 2) ? 60 : 250);
            world->faults[world->n_faults++] = fault;
        }
    }
}

static void plan(world_t *world)
{
    int size = 1 + draw(world, MOST_RANKS);

    world->all = world->alive = BIT(size) - 1;
    world->longest_delay = 1 + draw(world, draw(world, 4) ? 5 : 30);
    world->loss_percent = draw(world, 2);
    world->loss_percent *= draw(world, 25);
    world->longest_pause = 1 + draw(world, draw(world, 3) ? 20 : 300);
    world->notices_cross_cuts = draw(world, 2);
    world->page_ranks = draw(world, 8) ? CONSENSUS_PAGE_RANKS : SMALL_PAGE;
    world->teams[world->n_teams++] = (team_t){-1, world->all, world->all, 0};
    EACH(self, world->all)
    {
        rank_t *rank = &world->ranks[self];
        rank->world = world;
        rank->self = self;
        rank->calls_at = draw(world, world->longest_pause);
        rank->gone_at = NEVER;
        EACH(peer, world->all)
        {
            rank->timeouts[peer] = 15 + draw(world, 30);
            rank->cut_since[peer] = rank->gave_up_at[peer] = NEVER;
        }
    }
    plan_faults(world, size);
}

static void step(world_t *world)
{
    message_t **arrivals = &world->arrivals[world->now % (LONGEST_DELAY + 1)];
    unsigned running = 0;

    for (int i = 0; i < world->n_faults; i++) {
        if (world->faults[i].time == world->now) {
            apply_fault(world, &world->faults[i]);
        }
    }
    EACH(self, world->alive)
    {
        running |= world->ranks[self].gone_at > world->now ? BIT(self) : 0;
    }
    for (message_t *message; (message = *arrivals);) {
        *arrivals = message->next;
        if (running & BIT(message->to)) {
            deliver(world, message);
        }
        message->next = world->spare;
        world->spare = message;
    }
    EACH(self, running)
    {
        if ((world->now + 3 * self) % TICK == 0) {
            tick(&world->ranks[self]);
        }
        if (world->ranks[self].has_news) {
            act(&world->ranks[self]);
        }
    }
}

static bool is_at_rest(const world_t *world)
{
    bool rests = true;

    EACH(self, world->alive & ~world->out)
    {
        const rank_t *rank = &world->ranks[self];
        const team_t *team = &world->teams[rank->team];
        rests &= rank->confirmed && team->failed_at == NEVER && goes_on(world, rank->team) &&
                 !((world->split_from[self] | rank->cut) & team->members);
    }
    return rests;
}

const char *simulate(uint64_t seed, flaw_t flaw, tally_t *tally)
{
    world_t world = {.random = tutti_hash_mix(seed, 1), .flaw = flaw, .tally = tally};
    int last_fault = 0;

    plan(&world);
    for (int i = 0; i < world.n_faults; i++) {
        last_fault = world.faults[i].time > last_fault ? world.faults[i].time : last_fault;
    }
    for (; !world.violation && (world.now <= last_fault || !is_at_rest(&world)); world.now++) {
        step(&world);
        world.violation = world.now == HORIZON ? "a rank waits for ever" : world.violation;
    }
    bool has_team = count_teams_going_on(&world) > 0;
    bool has_majority = majority_stayed(&world, world.n_teams);
    if (!world.violation && has_majority && !has_team) {
        world.violation = "no team goes on, though a connected majority stayed";
    }
    tally->schedules++;
    tally->with_team += has_team;
    tally->with_majority += has_majority;
    tally->split_and_lost += !has_team && majority_stayed(&world, 0);
    EACH(self, world.all)
    {
        for (int team = 0; team < world.n_teams; team++) {
            if (world.ranks[self].decisions[team]) {
                consensus_cleanup(world.ranks[self].decisions[team]);
                free(world.ranks[self].decisions[team]);
            }
        }
    }
    return world.violation;
}
