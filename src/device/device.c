/*
 * A task on device memory goes from step to step until one has to wait.
 *
 * A rank whose buffers are all in host memory runs the host's protocol without telling anyone. The
 * others hear of that from its messages or from the watchdog, and follow it if they still can.
 */
#include "device/device.h"

#include "core/memory.h"
#include "core/select.h"
#include "device/host.h"
#include "device/overtaking.h"
#include "health/failure.h"
#include "utils/clock.h"

#define BARRIER_LABEL UINT64_C(0x636f6e73656e74)
/*
 * Hearing of a rank on the host can take some ticks of the watchdog. So that this is not paid every
 * time, ranks then stay on the host until the count of a request's posts, or of the team's
 * collectives, is a multiple of this.
 */
#define HOST_PERIOD 256
#define WAIT_BEFORE_LISTENING NS_PER_MS

static ucc_status_t step_route(tutti_task_t *task);

/* ---- Routes ---- */

static ucc_status_t barrier_returned(tutti_task_t *task, ucc_status_t status)
{
    run_t *run = run_of(task);

    if (status != UCC_OK) {
        return status;
    }
    run_drop_child(run);
    run_stop_listening(task);
    return go_to(task, host_step_offer);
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
    ucc_status_t status = run_use_device(task, device->home);

    if (status != UCC_OK) {
        return status;
    }
    if (!general || run->placement || task_needs_wider_sums(task) ||
        (general->has_parts && !host_takes_unstaged(task, general))) {
        return go_to(task, host_step);
    }
    tutti_list_remove(&run->link);
    status = tutti_services->task_create(task, task->group, &barrier, &run->child);
    if (status != UCC_OK) {
        return status == UCC_ERR_NOT_SUPPORTED ? go_to(task, host_step) : status;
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
        run_drop_child(run);
        run_drop_staging(run);
        run->cursor++;
        return go_to(task, status == TUTTI_DEVICE_PASS ? step_route : host_step);
    }
    if (status >= UCC_OK && run->call.placed && !run->placement->placed) {
        ucc_status_t closed = placement_close(run->placement, task, false);
        status = closed == UCC_OK ? status : closed;
        run->call.set_lock = NULL;
    }
    if (!run->placement || run->placement->placed) {
        tutti_list_remove(&run->link);
    }
    return status == UCC_OK ? run_child_has_ended(task) : status;
}

static ucc_status_t step_on_route(tutti_task_t *task)
{
    run_t *run = run_of(task);

    run->call.awaits_all = run->call.awaits_all && !run->call.placed && !run->call.settled &&
                           overtaking_must_wait(task, &run->awaits_all_since);
    return route_returned(task, tutti_task_advance(run->child));
}

static ucc_status_t step_start_route(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_device_ops_t *ops = offer_device_ops(run->offer);
    ucc_status_t status = run_await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    tutti_task_t *child = run->child =
        task_new(task, device_of(task)->routes->group, run_coll(task));
    if (!child) {
        return UCC_ERR_NO_MEMORY;
    }
    child->offer = run->offer;
    child->operation = task->operation;
    child->device = &run->call;
    run->call.settled = false;
    run->call.awaits_all = run->placement && device_of(task)->principal &&
                           !run->call.stream.capture &&
                           overtaking_must_wait(task, &run->awaits_all_since);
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
        return device->principal ? go_to(task, host_step)
                                 : task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                                             "messages with that rank use GPU %d", routes->device);
    }
    ucc_status_t status =
        run_use_device(task, (tutti_memory_t){run->home.type, (int16_t)routes->device});
    if (status == UCC_OK) {
        unsigned sides = run_sides_to_stage(task, run->offer);
        status = sides & SIDES_UNKNOWN ? UCC_INPROGRESS : run_stage(task, sides, false);
    }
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

    return status == UCC_OK ? go_to(task, peer_is_on_host(task) ? host_step : step_route) : status;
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
    run_drop_child(run);
    return go_to(task, host_step);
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
        return task->coll.size == 1 && host_takes_unstaged(task, device->host_choice) &&
               select_best(task->group, &task->coll, device->home.type) == device->host_choice;
    }
    /* A copy of pageable memory would wait for the stream. */
    return placement->stream.device != device->home.device || run_sides_to_stage(task, NULL);
}

static ucc_status_t device_start(tutti_task_t *task)
{
    device_t *device = device_of(task);
    request_t *request = request_of(task->request);
    placement_t *placement = device->principal ? request->placement : device->given;
    run_t *run = &device->run;

    placement = placement && !placement->placed ? placement : NULL;
    *run = (run_t){.step = host_step, .placement = placement, .home = device->home};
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
        .set_lock = placement && placement->is_applications ? task_set_lock : NULL,
        .is_message = request->flags & REQUEST_MESSAGE};
    if (device->principal) {
        request->flags &= ~REQUEST_PEER_ON_HOST;
    }
    if (!prefers_host(task)) {
        run_set_on_device(task, true);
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
    run_end(task, fence_abandon(device_of(task)->mc, &run->fence));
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
