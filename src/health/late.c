#include "health/late.h"

#include "core/progress.h"
#include "health/history.h"
#include "health/watchdog.h"

#include <string.h>
#include <sys/shm.h>

#define TESTIMONY_LASTS (3 * NS_PER_SECOND) /* questions are repeated every second */
/* Short waits are common, and not worth new connections or a look at every board. */
#define WIDER_SEARCH_AFTER (3 * WATCHDOG_PERIOD)

typedef struct {
    sighting_t late[LISTED_LATE_RANKS];
    unsigned count;
    bool more;
} verdict_t;

typedef struct {
    testimony_t testimony;
    uint64_t heard_at;
    bool is_suspect, has_arrived;
} witness_t;

typedef struct inquiry {
    request_t *request;
    verdict_t verdict;
    witness_t witnesses[]; /* by rank in the team */
} inquiry_t;

typedef struct {
    request_t *request;
    inquiry_t *inquiry; /* NULL if the team's is about another request */
    uint64_t now;
    verdict_t by_whereabouts[WHERE_ARRIVED + 1];
} search_t;

static inquiry_t *inquiry_of(const request_t *request)
{
    return request && request->flags & REQUEST_WATCHED ? request->team->health->inquiry : NULL;
}

static void verdict_add(verdict_t *verdict, const sighting_t *sighting)
{
    unsigned place = 0;

    while (place < verdict->count && verdict->late[place].rank < sighting->rank) {
        place++;
    }
    if (place < verdict->count && verdict->late[place].rank == sighting->rank) {
        return;
    }
    verdict->more |= verdict->count == LISTED_LATE_RANKS;
    verdict->count = size_min(verdict->count + 1, LISTED_LATE_RANKS);
    if (place < verdict->count) {
        memmove(&verdict->late[place + 1], &verdict->late[place],
                (verdict->count - place - 1) * sizeof *sighting);
        verdict->late[place] = *sighting;
    }
}

/* ---- Where one rank is ---- */

static void read_last_call(const board_t *board, uint64_t now, sighting_t *sighting)
{
    sighting->last = board->n_posts ? *board_entry(board, 1) : (history_entry_t){0};
    const board_team_t *row = board_find_team(board, sighting->last.team_key);
    bool waits =
        row && row->since && row->n_late && row->call.operation == sighting->last.operation;
    sighting->waits_for =
        waits && now < board->ticked_at + STALL_NS ? row->late[0].rank : RANK_NONE;
}

/* A long history may have dropped the call, unless it still shows an earlier one of that team. */
static whereabouts_t find_on_board(const board_t *board, const request_t *request)
{
    const history_entry_t *latest = board_find_entry(board, request->team->key, 0);
    const board_team_t *row = board_find_team(board, request->team->key);

    if (request->flags & REQUEST_MESSAGE) {
        return WHERE_UNKNOWN;
    }
    if (board_find_entry(board, 0, request->task.operation) ||
        (row && row->since && row->call.operation == request->task.operation)) {
        return WHERE_ARRIVED;
    }
    bool is_behind = latest && LABEL_NUMBER(latest->label) < request->label &&
                     request->label < LABEL_ON_DEVICE && !(latest->label & LABEL_TAGGED) &&
                     !tutti_coll_kind_is_message(tutti_signature_kind(latest->signature));
    return board->n_posts <= HISTORY_LENGTH || is_behind ? WHERE_ABSENT : WHERE_UNKNOWN;
}

/* False if the rank has no board on this host. */
static bool read_board(const search_t *search, sighting_t *sighting)
{
    const team_t *team = search->request->team;
    const tutti_peer_t *peer = team->group->peers[sighting->rank];
    bool is_local = peer->place.host == team->context->self.peer.place.host;
    const board_t *board = is_local ? board_attach(peer_watch(peer)->board_id) : NULL;
    bool found = board && board->id == peer->id;

    if (found) {
        read_last_call(board, search->now, sighting);
        sighting->where = find_on_board(board, search->request);
        if (sighting->where == WHERE_ARRIVED && search->now > board->ticked_at + STALL_NS) {
            sighting->where = WHERE_STALLED;
        }
    }
    if (board) {
        shmdt(board);
    }
    return found;
}

static bool is_fresh(const search_t *search, const witness_t *witness)
{
    return witness->heard_at && search->now < witness->heard_at + TESTIMONY_LASTS;
}

/* `hearsay` is what another rank has said of it. */
static sighting_t locate(const search_t *search, tutti_rank_t rank, const sighting_t *hearsay)
{
    const witness_t *witness = search->inquiry ? &search->inquiry->witnesses[rank] : NULL;
    sighting_t sighting = {rank, WHERE_UNKNOWN, RANK_NONE};
    bool has_board = read_board(search, &sighting);

    if (has_board && (sighting.where != WHERE_UNKNOWN || !witness || !is_fresh(search, witness))) {
        return sighting;
    }
    if (witness && is_fresh(search, witness)) {
        sighting = witness->testimony.self;
    } else if (witness && witness->heard_at && witness->testimony.self.where == WHERE_ARRIVED) {
        sighting.where = WHERE_STALLED;
    } else if (hearsay && hearsay->rank == rank && hearsay->where < WHERE_ARRIVED) {
        sighting = *hearsay;
    }
    sighting.rank = rank;
    return sighting;
}

/* ---- Which are late ---- */

static void examine_blocker(void *visit, const tutti_peer_t *peer)
{
    search_t *search = visit;
    const team_t *team = search->request->team;
    tutti_rank_t rank = group_rank_of(&team->group->group, peer);

    if (rank == RANK_NONE) {
        return;
    }
    sighting_t sighting = locate(search, rank, NULL);
    if (search->request->flags & REQUEST_MESSAGE && sighting.last.team_key == team->key &&
        sighting.waits_for < team->size && sighting.waits_for != team->rank) {
        sighting = locate(search, sighting.waits_for, NULL);
    }
    if (search->inquiry) {
        search->inquiry->witnesses[rank].is_suspect = false;
    }
    verdict_add(&search->by_whereabouts[sighting.where], &sighting);
}

static void examine_suspects(search_t *search, const testimony_t *testimony)
{
    const team_t *team = search->request->team;

    for (unsigned i = 0; i < testimony->n_late; i++) {
        if (testimony->late[i] < team->size && testimony->late[i] != team->rank) {
            sighting_t sighting = locate(search, testimony->late[i], &testimony->first_late);
            if (sighting.where != WHERE_ARRIVED) {
                verdict_add(&search->by_whereabouts[sighting.where], &sighting);
            }
        }
    }
}

/* The rank that a ring waits for may be many steps away. */
static void examine_neighbours(search_t *search)
{
    const tutti_task_t *task = &search->request->task;

    for (tutti_rank_t member = 0; member < task->coll.size; member++) {
        sighting_t sighting = {task->first + member * (tutti_rank_t)task->stride};
        witness_t *witness = search->inquiry ? &search->inquiry->witnesses[sighting.rank] : NULL;
        if (member == task->coll.rank || (witness && witness->has_arrived) ||
            !read_board(search, &sighting)) {
            continue;
        }
        if (sighting.where == WHERE_ABSENT) {
            verdict_add(&search->by_whereabouts[WHERE_ABSENT], &sighting);
        } else if (witness) {
            witness->has_arrived = true;
        }
    }
}

/* Ranks that are not in the call, or else ones that have stopped in it, or else the blockers. */
static verdict_t find_late(request_t *request, bool searches_widely)
{
    search_t search = {request, inquiry_of(request), clock_now()};
    verdict_t *found = search.by_whereabouts;

    tutti_task_blockers(&request->task, examine_blocker, &search);
    for (tutti_rank_t rank = 0; search.inquiry && rank < request->team->size; rank++) {
        if (is_fresh(&search, &search.inquiry->witnesses[rank])) {
            examine_suspects(&search, &search.inquiry->witnesses[rank].testimony);
        }
    }
    if (searches_widely && !(request->flags & REQUEST_MESSAGE) && !found[WHERE_ABSENT].count &&
        !found[WHERE_UNKNOWN].count) {
        examine_neighbours(&search);
    }
    for (unsigned i = 0; i < found[WHERE_UNKNOWN].count; i++) {
        verdict_add(&found[WHERE_ABSENT], &found[WHERE_UNKNOWN].late[i]);
    }
    found[WHERE_ABSENT].more |= found[WHERE_UNKNOWN].more;
    return found[found[WHERE_ABSENT].count    ? WHERE_ABSENT
                 : found[WHERE_STALLED].count ? WHERE_STALLED
                                              : WHERE_ARRIVED];
}

/* ---- In words ---- */

static void describe_ranks(const team_t *team, const verdict_t *verdict, char *text, size_t room)
{
    size_t used =
        snprintf(text, room, "%s",
                 verdict->count == 0 ? "local work" : (verdict->count > 1 ? "ranks" : "rank"));

    for (unsigned i = 0; i < verdict->count; i++) {
        used += snprintf(text + used, room - used, "%s %u", i ? "," : "", verdict->late[i].rank);
    }
    if (verdict->more) {
        snprintf(text + used, room - used, " and more");
    } else if (verdict->count == 1) {
        snprintf(text + used, room - used, " on %s",
                 team->group->peers[verdict->late[0].rank]->place.host_name);
    }
}

static void describe_doing(const context_t *context, const sighting_t *late, bool was_asked,
                           char *text, size_t room)
{
    const char *state = late->where == WHERE_ABSENT    ? "has not arrived, and "
                        : late->where == WHERE_STALLED ? "is not calling progress, and "
                                                       : "";
    char last[2 * NAME_BYTES], further[40] = "";

    if (late->waits_for != RANK_NONE) {
        snprintf(further, sizeof further, ", where it waits for rank %u", late->waits_for);
    }
    if (late->last.team_key) {
        history_describe(context, &late->last, "another team", last, sizeof last);
        snprintf(text, room, "rank %u %slast posted %.120s%s", late->rank, state, last, further);
    } else if (late->where == WHERE_ABSENT || was_asked) {
        snprintf(text, room, "rank %u %s", late->rank,
                 late->where == WHERE_ABSENT ? "has not arrived"
                                             : "does not answer: it is not calling progress, or "
                                               "the network to it is down");
    }
}

static late_text_t describe_verdict(request_t *request, const verdict_t *verdict)
{
    late_text_t text = {"", ""};
    bool was_asked = inquiry_of(request) && clock_now() > request_watch(request)->since + STALL_NS;

    describe_ranks(request->team, verdict, text.ranks, sizeof text.ranks);
    if (verdict->count > 0 && verdict->late[0].where != WHERE_ARRIVED) {
        describe_doing(request->team->context, &verdict->late[0], was_asked, text.doing,
                       sizeof text.doing);
    }
    return text;
}

late_text_t late_describe(request_t *request)
{
    verdict_t verdict = find_late(request, true);
    return describe_verdict(request, &verdict);
}

/* ---- The inquiry ---- */

static void show_verdict(inquiry_t *inquiry)
{
    request_t *request = inquiry->request;
    late_text_t text = describe_verdict(request, &inquiry->verdict);
    board_team_t row = {.since = request_watch(request)->since, .call = history_entry(request)};

    snprintf(row.cause, sizeof row.cause, "waiting for %.110s%s%.190s", text.ranks,
             text.doing[0] ? "; " : "", text.doing);
    for (; row.n_late < inquiry->verdict.count; row.n_late++) {
        tutti_rank_t rank = row.late[row.n_late].rank = inquiry->verdict.late[row.n_late].rank;
        memcpy(row.late[row.n_late].host, request->team->group->peers[rank]->place.host_name,
               sizeof row.late->host);
    }
    health_show_team(request->team, &row);
}

/* `again` also asks those that were asked before. */
static void ask_suspects(inquiry_t *inquiry, const testimony_t *testimony, bool again)
{
    const team_t *team = inquiry->request->team;

    for (unsigned i = 0; i < testimony->n_late; i++) {
        tutti_rank_t rank = testimony->late[i];
        witness_t *witness = rank < team->size ? &inquiry->witnesses[rank] : NULL;
        if (witness && rank != team->rank &&
            (again || (!witness->is_suspect && !witness->heard_at))) {
            witness->is_suspect = true;
            notice_ask(inquiry->request, team->group->peers[rank]);
        }
    }
}

static bool has_waited_long(request_t *request, uint64_t now)
{
    return now >= request_watch(request)->since + WIDER_SEARCH_AFTER;
}

static void list_verdict(const verdict_t *verdict, testimony_t *testimony)
{
    if (verdict->count > 0 && verdict->late[0].where != WHERE_ARRIVED) {
        testimony->first_late = verdict->late[0];
    }
    for (; testimony->n_late < verdict->count; testimony->n_late++) {
        testimony->late[testimony->n_late] = verdict->late[testimony->n_late].rank;
    }
}

void late_inquire(request_t *request, bool asks, uint64_t now)
{
    team_health_t *health = request->team->health;

    /* A receive may stand for the whole run. */
    if (health->inquiry && health->inquiry->request->flags & ~request->flags & REQUEST_MESSAGE) {
        late_end_inquiry(health->inquiry->request);
    }
    if (!health->inquiry && (health->inquiry = calloc(
                                 1, sizeof(inquiry_t) + request->team->size * sizeof(witness_t)))) {
        health->inquiry->request = request;
        request->flags |= REQUEST_WATCHED;
    }
    inquiry_t *inquiry = inquiry_of(request);
    if (!inquiry) {
        return;
    }
    if (asks && has_waited_long(request, now) && !(request->flags & REQUEST_MESSAGE)) {
        testimony_t own = {.n_late = 0};
        list_verdict(&inquiry->verdict, &own);
        ask_suspects(inquiry, &own, true);
    }
    inquiry->verdict = find_late(request, has_waited_long(request, now));
    show_verdict(inquiry);
}

void late_end_inquiry(request_t *request)
{
    request->flags &= ~REQUEST_WATCHED;
    free(request->team->health->inquiry);
    request->team->health->inquiry = NULL;
    health_show_team(request->team, NULL);
}

void late_testify(const context_t *context, uint64_t operation, bool has_arrived,
                  testimony_t *testimony)
{
    const inquiry_t *inquiry =
        has_arrived ? inquiry_of(pending_find(context, operation, NULL)) : NULL;

    *testimony = (testimony_t){.self.where = has_arrived ? WHERE_ARRIVED : WHERE_ABSENT,
                               .first_late.rank = RANK_NONE};
    read_last_call(&context->health->board, clock_now(), &testimony->self);
    if (inquiry) {
        list_verdict(&inquiry->verdict, testimony);
    }
}

bool late_hear(request_t *request, const tutti_peer_t *peer, const testimony_t *testimony)
{
    inquiry_t *inquiry = inquiry_of(request);
    tutti_rank_t rank = inquiry ? group_rank_of(&request->team->group->group, peer) : RANK_NONE;

    if (rank == RANK_NONE || testimony->n_late > LISTED_LATE_RANKS ||
        testimony->self.where > WHERE_ARRIVED) {
        return true;
    }
    witness_t *witness = &inquiry->witnesses[rank];
    witness->testimony = *testimony;
    witness->heard_at = clock_now();
    if (request->flags & REQUEST_MESSAGE) {
        witness->testimony.self.where = WHERE_UNKNOWN;
    }
    if (has_waited_long(request, witness->heard_at)) {
        ask_suspects(inquiry, testimony, false);
    }
    return !witness->is_suspect;
}
