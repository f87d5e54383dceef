/*
 * A task on device memory goes from step to step until one has to wait.
 *
 * A rank whose buffers are all in host memory runs the host's protocol without telling anyone. The
 * others hear of that from its messages or from the watchdog, and follow it if they still can.
 */
#include "device/device.h"

#include "core/memory.h"
#include "core/select.h"
#include "health/failure.h"
#include "health/history.h"
#include "report/stats.h"
#include "utils/clock.h"

#define BARRIER_LABEL UINT64_C(0x636f6e73656e74)
#define GENERAL_LABEL UINT64_C(0x67656e6572616c)
/*
 * Hearing of a rank on the host can take some ticks of the watchdog. So that this is not paid every
 * time, ranks then stay on the host until the count of a request's posts, or of the team's
 * collectives, is a multiple of this.
 */
#define HOST_PERIOD 256
#define WAIT_BEFORE_LISTENING NS_PER_MS
/* From a step: the next one is set, and can run at once. */
#define STEP_NEXT UCC_OPERATION_INITIALIZED

typedef ucc_status_t (*step_t)(tutti_task_t *task);

typedef struct {
    step_t step;
    placement_t *placement;
    tutti_memory_t home; /* the device that does this rank's work */
    bool may_withdraw;   /* it is on a route, to which not all ranks are known to have come */
    bool listens;        /* to all peers, for a message of the host's protocol */
    uint64_t began;
    tutti_list_t link; /* in the routes' line */
    unsigned cursor;
    const tutti_offer_t *offer; /* the route in hand; NULL for the host's protocol */
    tutti_device_call_t call;
    staging_t *staging;      /* a placement owns it, if there is one */
    tutti_mc_fence_t *fence; /* on the library's stream */
    tutti_task_t *child;
    bool child_runs;
} run_t;

typedef struct {
    const tutti_mc_iface_t *mc;
    tutti_memory_t home;
    routes_t *routes;
    route_list_t list;
    const tutti_offer_t *host_choice, *ran;
    placement_t *given;
    bool principal; /* the request's own collective, and not a part of it */
    bool counted;
    bool reducible; /* on the device, if there is a reduction */
    uint64_t host_until_post;
    run_t run;
} device_t;

_Static_assert(sizeof(device_t) <= TUTTI_TASK_STATE_BYTES, "the state must fit in its task");

static ucc_status_t step_route(tutti_task_t *task);

static device_t *device_of(tutti_task_t *task)
{
    return (device_t *)task->state;
}

static run_t *run_of(tutti_task_t *task)
{
    return &device_of(task)->run;
}

static ucc_status_t go_to(tutti_task_t *task, step_t step)
{
    run_of(task)->step = step;
    return STEP_NEXT;
}

/* ---- Staging ---- */

static ucc_status_t copy_failure(const tutti_task_t *task, ucc_status_t status)
{
    return status >= UCC_OK ? status
                            : task_fail(task, NULL, status, "cannot stage a GPU buffer: %s",
                                        ucc_status_string(status));
}

/* Copies on the library's stream, and leaves a fence behind them. */
static ucc_status_t copy(tutti_task_t *task, const staged_copies_t *list)
{
    run_t *run = run_of(task);

    if (list->count == 0) {
        return UCC_OK;
    }
    ucc_status_t status = staging_enqueue(run->staging, list, run->call.stream);
    if (status == UCC_OK) {
        status = run->call.streams->fence(run->call.stream, false, &run->fence);
    }
    return copy_failure(task, status);
}

static ucc_status_t await_copies(tutti_task_t *task)
{
    return copy_failure(task, fence_test(device_of(task)->mc, &run_of(task)->fence));
}

static ucc_status_t stage(tutti_task_t *task, unsigned sides, bool on_host)
{
    run_t *run = run_of(task);
    staging_place_t place = {task->group->context,
                             {UCC_MEMORY_TYPE_CUDA, run->home.device},
                             on_host,
                             placement_reuse(run->placement)};
    ucc_status_t status =
        sides ? copy_failure(task, staging_for_coll(&place, &task->coll, sides, &run->staging))
              : UCC_OK;

    if (status != UCC_OK) {
        return status;
    }
    if (run->placement) {
        return placement_fill(run->placement, task, run->staging, NULL);
    }
    return run->staging ? copy(task, &run->staging->in) : UCC_OK;
}

/* Nothing is copied back. */
static void drop_staging(run_t *run)
{
    if (run->staging && run->placement) {
        run->staging->out.count = 0;
    } else {
        staging_free(run->staging);
    }
    run->staging = NULL;
}

static const tutti_coll_t *coll_to_run(tutti_task_t *task)
{
    return run_of(task)->staging ? &run_of(task)->staging->coll : &task->coll;
}

/* The sides with data that are not on the home device, or that the route, if any, cannot use. */
static unsigned sides_to_stage(tutti_task_t *task, const tutti_offer_t *route)
{
    const run_t *run = run_of(task);
    const tutti_coll_t *coll = &task->coll;
    const tutti_coll_buffer_t *sides[] = {&coll->src, &coll->dst};
    unsigned to_stage = route && coll->detours & TUTTI_COLL_OVERLAPS ? STAGE_SRC : 0;

    for (unsigned i = 0; i < 2; i++) {
        if (tutti_side_extent(coll, sides[i]).bytes &&
            (tutti_memory_is_host(sides[i]->memory) ||
             sides[i]->memory.device != run->home.device ||
             (route && !offer_device_ops(route)->takes(route, &run->call, coll, sides[i])))) {
            to_stage |= i ? STAGE_DST : STAGE_SRC;
        }
    }
    return to_stage;
}

/* ---- The end of a run ---- */

static void drop_child(run_t *run)
{
    task_destroy(run->child);
    run->child = NULL;
    run->child_runs = false;
}

static void stop_listening(tutti_task_t *task)
{
    run_t *run = run_of(task);

    task->group->context->matching.matcher.n_listeners -= run->listens;
    run->listens = run->may_withdraw = false;
}

static void end_run(tutti_task_t *task, bool staging_is_idle)
{
    run_t *run = run_of(task);

    stop_listening(task);
    tutti_list_remove(&run->link);
    drop_child(run);
    if (run->staging && !run->placement) {
        (staging_is_idle ? staging_free : staging_abandon)(run->staging);
    }
    run->staging = NULL;
}

static ucc_status_t step_end(tutti_task_t *task)
{
    const device_t *device = device_of(task);
    ucc_status_t status = await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    if (device->principal) {
        request_of(task->request)->chosen = device->ran;
    }
    if (device->counted) {
        stats_count_ran(device->ran->provider, task->coll.kind);
    }
    end_run(task, true);
    return UCC_OK;
}

static ucc_status_t child_has_ended(tutti_task_t *task)
{
    run_t *run = run_of(task);

    device_of(task)->ran = task_method(run->child);
    run->child_runs = false;
    stop_listening(task);
    ucc_status_t status = run->staging && !run->placement ? copy(task, &run->staging->out) : UCC_OK;
    return status == UCC_OK ? go_to(task, step_end) : status;
}

/* ---- Offers that take host memory ---- */

static ucc_status_t step_inner(tutti_task_t *task)
{
    ucc_status_t status = tutti_task_advance(run_of(task)->child);
    return status == UCC_OK ? child_has_ended(task) : status;
}

static ucc_status_t step_start_inner(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status =
        run->placement ? placement_at_gate(run->placement, task) : await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    run->step = step_inner;
    run->child_runs = true;
    status = tutti_task_start(
        run->child, run->offer ? tutti_hash_mix(task->operation, GENERAL_LABEL) : task->operation);
    return status == UCC_OK ? child_has_ended(task) : status;
}

/* With the general route if there is one in hand, and otherwise with the best for host memory. */
static ucc_status_t make_inner(tutti_task_t *task, const tutti_offer_t *offer)
{
    run_t *run = run_of(task);
    const tutti_group_t *group = run->offer ? device_of(task)->routes->group : task->group;

    if (!offer) {
        return tutti_services->task_create(task, group, coll_to_run(task), &run->child);
    }
    run->child = task_new(task, group, coll_to_run(task));
    ucc_status_t status = run->child ? select_try(run->child, offer) : UCC_ERR_NO_MEMORY;
    if (run->child && status != UCC_OK) {
        run->child->offer = NULL;
        drop_child(run);
    }
    return status;
}

static ucc_status_t step_stage_on_host(tutti_task_t *task)
{
    run_t *run = run_of(task);
    unsigned sides = (tutti_memory_is_host(task->coll.src.memory) ? 0 : STAGE_SRC) |
                     (tutti_memory_is_host(task->coll.dst.memory) ? 0 : STAGE_DST);
    ucc_status_t status = stage(task, sides, true);

    if (status == UCC_OK && run->placement) {
        status = placement_close(run->placement, task, true);
    }
    if (status != UCC_OK) {
        return status;
    }
    tutti_list_remove(&run->link);
    status = run->offer ? make_inner(task, run->offer) : UCC_ERR_NOT_SUPPORTED;
    status = status == UCC_ERR_NOT_SUPPORTED ? make_inner(task, NULL) : status;
    if (status == UCC_ERR_NOT_SUPPORTED) {
        return task_fail(task, NULL, status,
                         "it has to go through the host, and no component takes it there; see "
                         "UCC_TLS and the TUNE settings");
    }
    return status == UCC_OK ? go_to(task, step_start_inner) : status;
}

static bool takes_unstaged(tutti_task_t *task, const tutti_offer_t *offer)
{
    const device_t *device = device_of(task);
    const tutti_coll_buffer_t *sides[] = {&task->coll.src, &task->coll.dst};
    bool takes = offer && device->reducible && !device->run.placement && !task->coll.detours &&
                 !task_needs_wider_sums(task);

    for (unsigned i = 0; i < 2 && takes; i++) {
        takes = tutti_memory_is_host(sides[i]->memory) ||
                (sides[i]->memory.device == device->run.home.device &&
                 offer->memory_types >> sides[i]->memory.type & 1);
    }
    return takes;
}

static ucc_status_t start_unstaged_or_stage(tutti_task_t *task, const tutti_offer_t *offer)
{
    ucc_status_t status =
        takes_unstaged(task, offer) ? make_inner(task, offer) : UCC_ERR_NOT_SUPPORTED;

    if (status == UCC_ERR_NOT_SUPPORTED) {
        return go_to(task, step_stage_on_host);
    }
    tutti_list_remove(&run_of(task)->link);
    return status == UCC_OK ? go_to(task, step_start_inner) : status;
}

static ucc_status_t use_device(tutti_task_t *task, tutti_memory_t home)
{
    run_t *run = run_of(task);
    ucc_status_t status = run->placement ? UCC_OK : run->call.streams->try_open(home.device);

    run->home = home;
    if (status == UCC_OK && !run->placement) {
        status = run->call.streams->own(home.device, &run->call.stream);
    }
    return status >= UCC_OK ? status
                            : task_fail(task, NULL, status, "cannot use GPU %d", home.device);
}

/* Tells the peers that ask. */
static void set_on_device(tutti_task_t *task, bool on_device)
{
    request_t *request = request_of(task->request);

    if (device_of(task)->principal && on_device != !!(request->flags & REQUEST_ON_DEVICE)) {
        request->flags ^= REQUEST_ON_DEVICE;
        history_record(task->group->context, request);
    }
}

static ucc_status_t step_host(tutti_task_t *task)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;

    stop_listening(task);
    set_on_device(task, false);
    ucc_status_t status = await_copies(task);
    status = status == UCC_OK ? use_device(task, device->home) : status;
    if (status != UCC_OK) {
        return status;
    }
    drop_staging(run);
    run->offer = NULL;
    if (run->call.stream.capture) {
        run->placement->refusal = "it has to go through the host";
        end_run(task, true);
        return UCC_OK;
    }
    /* Children on device memory would wait for ranks that run theirs in host memory. */
    bool has_parts = device->host_choice && device->host_choice->has_parts;
    return start_unstaged_or_stage(task, has_parts ? NULL : device->host_choice);
}

/* ---- Routes ---- */

static ucc_status_t barrier_returned(tutti_task_t *task, ucc_status_t status)
{
    run_t *run = run_of(task);

    if (status != UCC_OK) {
        return status;
    }
    drop_child(run);
    stop_listening(task);
    return start_unstaged_or_stage(task, run->offer);
}

static ucc_status_t step_barrier(tutti_task_t *task)
{
    return barrier_returned(task, tutti_task_advance(run_of(task)->child));
}

/* An algorithm cannot be withdrawn once it has written, so all ranks must be known to have come. */
static ucc_status_t step_general(tutti_task_t *task)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;
    const tutti_offer_t *general = device->list.general;
    tutti_coll_t barrier = {.kind = TUTTI_COLL_BARRIER,
                            .rank = task->coll.rank,
                            .size = task->coll.size,
                            .element_size = 1};
    ucc_status_t status = use_device(task, device->home);

    if (status != UCC_OK) {
        return status;
    }
    if (!general || run->placement || task_needs_wider_sums(task) ||
        (general->has_parts && (!takes_unstaged(task, general) || sides_to_stage(task, NULL)))) {
        return go_to(task, step_host);
    }
    tutti_list_remove(&run->link);
    status = tutti_services->task_create(task, task->group, &barrier, &run->child);
    if (status != UCC_OK) {
        return status == UCC_ERR_NOT_SUPPORTED ? go_to(task, step_host) : status;
    }
    run->offer = general;
    run->step = step_barrier;
    run->child_runs = true;
    return barrier_returned(
        task, tutti_task_start(run->child, tutti_hash_mix(task->operation, BARRIER_LABEL)));
}

static ucc_status_t fail_on_stream(const tutti_task_t *task)
{
    return task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                     "the memory type differs: it is on a stream here, in GPU memory, and another "
                     "rank runs it in host memory");
}

static ucc_status_t route_returned(tutti_task_t *task, ucc_status_t status)
{
    run_t *run = run_of(task);

    if (status == TUTTI_DEVICE_PASS || status == TUTTI_DEVICE_TO_HOST) {
        if (run->call.placed) {
            return fail_on_stream(task);
        }
        drop_child(run);
        drop_staging(run);
        run->cursor++;
        return go_to(task, status == TUTTI_DEVICE_PASS ? step_route : step_host);
    }
    if (status >= UCC_OK && run->call.placed && !run->placement->placed) {
        ucc_status_t closed = placement_close(run->placement, task, false);
        status = closed == UCC_OK ? status : closed;
        run->call.set_lock = NULL;
    }
    if (!run->placement || run->placement->placed) {
        tutti_list_remove(&run->link);
    }
    return status == UCC_OK ? child_has_ended(task) : status;
}

static ucc_status_t step_on_route(tutti_task_t *task)
{
    return route_returned(task, tutti_task_advance(run_of(task)->child));
}

static ucc_status_t step_start_route(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_device_ops_t *ops = offer_device_ops(run->offer);
    ucc_status_t status = await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    tutti_task_t *child = run->child =
        task_new(task, device_of(task)->routes->group, coll_to_run(task));
    if (!child) {
        return UCC_ERR_NO_MEMORY;
    }
    child->offer = run->offer;
    child->operation = task->operation;
    child->device = &run->call;
    run->call.settled = false;
    run->step = step_on_route;
    run->child_runs = true;
    return route_returned(task,
                          ops->begin ? ops->begin(child, &run->call) : ops->task.start(child));
}

static ucc_status_t step_route(tutti_task_t *task)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;
    routes_t *routes = device->routes;

    if (!tutti_list_is_empty(&run->link) && routes->line.next != &run->link) {
        return UCC_INPROGRESS;
    }
    while ((run->offer = routes_next(routes, &device->list, &run->cursor)) &&
           run->call.stream.capture && !offer_device_ops(run->offer)->watch_graphs) {
        run->cursor++;
    }
    if (!run->offer) {
        return go_to(task, step_general);
    }
    if (run->placement && routes->device != run->home.device) {
        return device->principal ? go_to(task, step_host)
                                 : task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                                             "messages with that rank use GPU %d", routes->device);
    }
    ucc_status_t status =
        use_device(task, (tutti_memory_t){run->home.type, (int16_t)routes->device});
    status = status == UCC_OK ? stage(task, sides_to_stage(task, run->offer), false) : status;
    return status == UCC_OK ? go_to(task, step_start_route) : status;
}

static bool peer_is_on_host(tutti_task_t *task)
{
    return run_of(task)->may_withdraw && request_of(task->request)->flags & REQUEST_PEER_ON_HOST;
}

static ucc_status_t step_agree(tutti_task_t *task)
{
    const device_t *device = device_of(task);
    ucc_status_t status =
        device->list.count ? routes_agree(device->routes, device->home.device) : UCC_OK;

    return status == UCC_OK ? go_to(task, peer_is_on_host(task) ? step_host : step_route) : status;
}

/* ---- Ranks on the host ---- */

static uint64_t *host_period_end(tutti_task_t *task, uint64_t *now)
{
    request_t *request = request_of(task->request);

    if (request->flags & REQUEST_PERSISTENT) {
        *now = request->posts;
        return &device_of(task)->host_until_post;
    }
    *now = request->label;
    return request->flags & REQUEST_TAGGED ? NULL : &device_team_of(request->team)->host_until;
}

/* Peers that know of no such period would put a triggered collective on their streams. */
static bool is_in_host_period(tutti_task_t *task)
{
    const device_t *device = device_of(task);
    uint64_t now;
    const uint64_t *end = host_period_end(task, &now);

    return device->principal && end && now < *end &&
           !(device->run.placement && routes_have_everyone(device->routes));
}

static COLD ucc_status_t follow_to_host(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_device_ops_t *ops = run->child_runs ? offer_device_ops(run->offer) : NULL;
    uint64_t now, *end = host_period_end(task, &now);

    /* Before its route is chosen, the peer may only be the first to find that there is none. */
    if (run->step == step_agree && routes_have_everyone(device_of(task)->routes)) {
        return STEP_NEXT;
    }
    task->group->context->idle_watch = device_watch;
    if (end && run->step != step_route) {
        *end = size_max(*end, (now / HOST_PERIOD + 1) * HOST_PERIOD);
    }
    if (ops && ops->begin) {
        ops->withdraw(run->child);
        return STEP_NEXT;
    }
    if (ops && run->placement && !run->call.stream.capture) {
        return fail_on_stream(task);
    }
    run->call.withdrawn = true;
    if (run->child_runs) {
        tutti_task_cancel(run->child);
    }
    drop_child(run);
    return go_to(task, step_host);
}

static ucc_status_t watch_for_host_ranks(tutti_task_t *task)
{
    run_t *run = run_of(task);

    if (unlikely(peer_is_on_host(task))) {
        return follow_to_host(task);
    }
    if (!run->listens && clock_coarse() - run->began > WAIT_BEFORE_LISTENING) {
        run->listens = true;
        task->group->context->matching.matcher.n_listeners++;
    }
    return STEP_NEXT;
}

/* ---- The task ---- */

static ucc_status_t device_advance(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status = run->may_withdraw ? watch_for_host_ranks(task) : STEP_NEXT;

    while (status == STEP_NEXT) {
        status = run->step(task);
    }
    return status;
}

static bool prefers_host(tutti_task_t *task)
{
    const device_t *device = device_of(task);
    const placement_t *placement = device->run.placement;

    if ((!device->list.count && !device->list.general) || is_in_host_period(task)) {
        return true;
    }
    if (!placement) {
        return task->coll.size == 1 && takes_unstaged(task, device->host_choice) &&
               select_best(task->group, &task->coll, device->home.type) == device->host_choice;
    }
    /* A copy of pageable memory would wait for the stream. */
    return placement->stream.device != device->home.device || sides_to_stage(task, NULL);
}

static ucc_status_t device_start(tutti_task_t *task)
{
    device_t *device = device_of(task);
    request_t *request = request_of(task->request);
    placement_t *placement = device->principal ? request->placement : device->given;
    run_t *run = &device->run;

    placement = placement && !placement->placed ? placement : NULL;
    *run = (run_t){.step = step_host, .placement = placement, .home = device->home};
    tutti_list_init(&run->link);
    if (placement && placement->refusal) {
        return UCC_OK;
    }
    run->call = (tutti_device_call_t){
        .streams = device->mc->streams,
        .stream = placement ? placement->stream : (tutti_mc_stream_t){0},
        .triggered = placement != NULL,
        .in_order = !(request->flags & (REQUEST_PERSISTENT | REQUEST_TAGGED)) &&
                    request->team->ordering == UCC_COLLECTIVE_POST_ORDERED,
        .watched = true,
        .set_lock = placement && placement->is_applications ? task_set_lock : NULL};
    if (device->principal) {
        request->flags &= ~REQUEST_PEER_ON_HOST;
    }
    if (!prefers_host(task)) {
        set_on_device(task, true);
        run->step = step_agree;
        run->may_withdraw = device->principal;
        run->began = clock_coarse();
        tutti_list_append(&device->routes->line, &run->link);
    }
    return device_advance(task);
}

static void device_cancel(tutti_task_t *task)
{
    run_t *run = run_of(task);

    if (run->child_runs) {
        tutti_task_cancel(run->child);
    }
    end_run(task, fence_abandon(device_of(task)->mc, &run->fence));
}

/* Before a transport has it, it waits for the driver; but a death must be seen then too. */
static void device_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const run_t *run = run_of(task);
    bool only_copies = run->child && !run->child_runs;
    bool is_settled = run->step == step_on_route && run->call.settled;

    if (run->child && run->child_runs && !is_settled) {
        tutti_task_blockers(run->child, visitor, visit);
        return;
    }
    for (tutti_rank_t rank = 0; !only_copies && rank < task->coll.size; rank++) {
        const tutti_peer_t *peer = tutti_task_peer(task, rank);
        bool has_finished = peer_known(peer)->health == TUTTI_PEER_LEFT ||
                            peer == request_watch(request_of(task->request))->finished_peer;
        if (rank != task->coll.rank && (run->step == step_agree || !has_finished) &&
            (!tutti_coll_kind_is_message(task->coll.kind) || rank == task->coll.root)) {
            visitor(visit, peer);
        }
    }
}

/* A side without data that is declared as device memory names no device, and takes this one. */
static tutti_memory_t find_home(tutti_coll_t *coll)
{
    bool by_dst = !tutti_memory_is_host(coll->dst.memory) &&
                  (coll->dst.memory.device >= 0 || tutti_memory_is_host(coll->src.memory));
    tutti_memory_t home = by_dst ? coll->dst.memory : coll->src.memory;

    if (home.device < 0) {
        home.device = (int16_t)memory_component(home.type)->streams->current();
        home = home.device < 0 ? TUTTI_MEMORY_HOST : home;
    }
    coll->src.memory = coll->src.memory.device < 0 ? home : coll->src.memory;
    coll->dst.memory = coll->dst.memory.device < 0 ? home : coll->dst.memory;
    return home;
}

static const tutti_task_ops_t device_ops = {.start = device_start,
                                            .advance = device_advance,
                                            .cancel = device_cancel,
                                            .blockers = device_blockers};
static const tutti_offer_t device_offer = {.ops = &device_ops};

static void device_init(tutti_task_t *task, tutti_memory_t home, const tutti_mc_iface_t *mc)
{
    device_t *device = device_of(task);

    *device =
        (device_t){.mc = mc,
                   .home = home,
                   .host_choice = select_best(task->group, &task->coll, UCC_MEMORY_TYPE_HOST)};
    device->reducible =
        !tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_REDUCING) ||
        (device->mc->can_reduce(&task->coll.reduction) && !task_needs_fixed_order(task));
}

ucc_status_t device_prepare(tutti_task_t *task)
{
    request_t *request = request_of(task->request);
    device_t *device = device_of(task);
    tutti_memory_t home = find_home(&task->coll);
    ucc_status_t status = device_team_of(request->team) ? UCC_OK : UCC_ERR_NO_MEMORY;
    const tutti_mc_iface_t *mc = memory_component(home.type);

    if (tutti_memory_is_host(home) || !mc) {
        return select_prepare_host(task);
    }
    device_init(task, home, mc);
    device->principal = !request->chosen && task->group == request->task.group;
    /* A part takes a route only if the whole has, which shows that all ranks are on devices. */
    if (status == UCC_OK && device->reducible && task->coll.kind < TUTTI_COLL_KINDS &&
        (device->principal || request->flags & REQUEST_ON_DEVICE)) {
        device->routes = routes_of_task(task);
        status = device->routes ? routes_list(device->routes, task, home.type, &device->list)
                                : UCC_ERR_NO_MEMORY;
    }
    device->list.general = device->principal ? device->list.general : NULL;
    const tutti_offer_t *first = device->list.count ? device->list.offers[0] : device->list.general;
    if (status != UCC_OK || (!first && !device->host_choice)) {
        return status == UCC_OK ? UCC_ERR_NOT_SUPPORTED : status;
    }
    if (device->principal) {
        /* Which component runs it is known only at its end, and counted then. */
        device->counted = request->flags & REQUEST_COUNTED;
        request->flags &= ~REQUEST_COUNTED;
        request->flags |= first ? REQUEST_ON_DEVICE : 0;
        request->chosen = first ? first : device->host_choice;
    }
    task->offer = &device_offer;
    return UCC_OK;
}

ucc_status_t device_prepare_part(tutti_task_t *task, routes_t *routes, placement_t *placement)
{
    device_t *device = device_of(task);

    device_init(task, tutti_coll_work_memory(&task->coll),
                device_team_of(request_of(task->request)->team)->mc);
    device->routes = routes;
    device->given = placement;
    task->offer = &device_offer;
    ucc_status_t status =
        routes ? routes_list(routes, task, UCC_MEMORY_TYPE_CUDA, &device->list) : UCC_OK;
    device->list.general = NULL;
    return status;
}

const tutti_offer_t *device_ran(tutti_task_t *task)
{
    return device_of(task)->ran;
}
