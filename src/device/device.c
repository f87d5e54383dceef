/* Runs a task on device memory: by its routes in turn, and in the end by the host's protocol. */
#include "core/memory.h"
#include "core/select.h"
#include "device/run.h"

#define BARRIER_LABEL UINT64_C(0x636f6e73656e74)
/*
 * The watchdog needs some ticks to notice that a peer runs a collective on the host. So that this
 * is not paid every time, the ranks then stay on the host until the count of a request's posts, or
 * of the team's collectives, is a multiple of this. The team's device_state holds that count.
 */
#define HOST_PERIOD 256

static ucc_status_t step_route(tutti_task_t *task);

/* ---- Routes ---- */

static uint64_t host_period_end(uint64_t number)
{
    return (number / HOST_PERIOD + 1) * HOST_PERIOD;
}

/* Whether some rank is known to run this collective by the host's protocol, or to have left it. */
static bool peer_is_on_host(tutti_task_t *task)
{
    device_t *device = device_of(task);
    request_t *request = request_of(task->request);

    if (!device->principal || !(request->flags & REQUEST_PEER_ON_HOST)) {
        return device->principal && !device->run.trigger &&
               request->handle.status == UCC_INPROGRESS && request_watch(request)->first_tick &&
               (request_watch(request)->finished_peer || request_watch(request)->lost_ticks);
    }
    if (request->flags & REQUEST_PERSISTENT) {
        device->host_until_post = host_period_end(request->posts);
    } else if (!(request->flags & REQUEST_TAGGED)) {
        request->team->device_state =
            size_max(request->team->device_state, host_period_end(request->label));
    }
    return true;
}

static bool is_in_host_period(tutti_task_t *task)
{
    const request_t *request = request_of(task->request);

    if (request->flags & REQUEST_PERSISTENT) {
        return request->posts < device_of(task)->host_until_post;
    }
    return !(request->flags & REQUEST_TAGGED) && request->label < request->team->device_state;
}

static ucc_status_t barrier_returned(tutti_task_t *task, ucc_status_t status)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;

    if (status == UCC_INPROGRESS && peer_is_on_host(task)) {
        tutti_task_cancel(run->inner);
        run_drop_child(task, &run->inner);
        return go_to(task, step_host);
    }
    if (status != UCC_OK) {
        return status;
    }
    run_drop_child(task, &run->inner);
    status = run_make_inner(task, run->coll, device->routes.offers[run->route]);
    if (status == UCC_ERR_NOT_SUPPORTED) {
        return go_to(task, step_host);
    }
    return status == UCC_OK ? go_to(task, step_start_inner) : status;
}

static ucc_status_t step_barrier(tutti_task_t *task)
{
    return barrier_returned(task, advance_child(task));
}

/* An offer that knows nothing of routes runs behind a barrier, which no rank on the host joins. */
static ucc_status_t start_barrier(tutti_task_t *task)
{
    tutti_coll_t barrier = {.kind = TUTTI_COLL_BARRIER,
                            .rank = task->coll.rank,
                            .size = task->coll.size,
                            .element_size = 1};
    ucc_status_t status = run_make_inner(task, &barrier, NULL);

    if (status != UCC_OK) {
        return status == UCC_ERR_NOT_SUPPORTED ? go_to(task, step_host) : status;
    }
    run_of(task)->step = step_barrier;
    return barrier_returned(task, start_child(task, run_of(task)->inner,
                                              tutti_hash_mix(task->operation, BARRIER_LABEL)));
}

static ucc_status_t native_returned(tutti_task_t *task, ucc_status_t status)
{
    run_t *run = run_of(task);
    const tutti_offer_t *offer = run->native->offer;

    if (run->call.placed && run->trigger->placing == PLACING_OPEN) {
        trigger_placed(run->trigger);
    }
    if (status == TUTTI_DEVICE_PASS) {
        /* An earlier route may have passed only in favour of this one. */
        run->route = route_is_usable(offer) ? run->route + 1 : 0;
        run_drop_child(task, &run->native);
        return go_to(task, step_route);
    }
    if (status == TUTTI_DEVICE_TO_HOST) {
        return go_to(task, step_host);
    }
    run->ran = offer;
    return status == UCC_OK ? go_to(task, step_unstage_device) : status;
}

static ucc_status_t step_native(tutti_task_t *task)
{
    tutti_task_t *native = run_of(task)->native;

    if (unlikely(peer_is_on_host(task))) {
        offer_device_ops(native->offer)->withdraw(native);
    }
    return native_returned(task, advance_child(task));
}

static ucc_status_t step_begin_native(tutti_task_t *task)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;
    ucc_status_t status = await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    run->call.settled = false;
    run->running = run->native = task_new(task, task->group, run->coll);
    if (!run->native) {
        return UCC_ERR_NO_MEMORY;
    }
    run->native->offer = device->routes.offers[run->route];
    run->native->operation = task->operation;
    run->step = step_native;
    return native_returned(task,
                           offer_device_ops(run->native->offer)->begin(run->native, &run->call));
}

/* The sides with data that are not on the home device, or that the offer, if any, cannot use. */
static unsigned sides_to_stage(tutti_task_t *task, const tutti_offer_t *offer)
{
    const device_t *device = device_of(task);
    const tutti_coll_t *coll = device->run.coll;
    const tutti_coll_buffer_t *sides[] = {&coll->src, &coll->dst};
    unsigned to_stage = offer && coll->detours & TUTTI_COLL_OVERLAPS ? STAGE_SRC : 0;

    for (unsigned i = 0; i < 2; i++) {
        if (tutti_side_extent(coll, sides[i]).bytes &&
            (!side_is_at(sides[i], device->home) ||
             (offer &&
              !offer_device_ops(offer)->takes(offer, &device->run.call, coll, sides[i])))) {
            to_stage |= i ? STAGE_DST : STAGE_SRC;
        }
    }
    return to_stage;
}

static ucc_status_t stage_on_device(tutti_task_t *task, unsigned sides)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;
    tutti_memory_t plain = {UCC_MEMORY_TYPE_CUDA, device->home.device};
    ucc_status_t status =
        staging_for_coll(task->group->context, &task->coll, sides, plain, false, &run->on_device);

    if (status != UCC_OK) {
        return copy_failure(task, status);
    }
    run->coll = &run->on_device->coll;
    if (!run->trigger) {
        return run_copy(task, run->on_device, &run->on_device->in);
    }
    trigger_keep(run->trigger, run->on_device);
    return copy_failure(task,
                        staging_enqueue(run->on_device, &run->on_device->in, run->trigger->stream));
}

static unsigned next_usable_route(const routes_t *routes, unsigned route)
{
    while (route < routes->count && !route_is_usable(routes->offers[route])) {
        route++;
    }
    return route;
}

static ucc_status_t step_route(tutti_task_t *task)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;

    run->route = next_usable_route(&device->routes, run->route);
    if (run->route == device->routes.count) {
        return go_to(task, step_host);
    }
    const tutti_offer_t *offer = device->routes.offers[run->route];
    if (!offer_device_ops(offer)) {
        return run_takes_unstaged(task, offer) ? start_barrier(task) : go_to(task, step_host);
    }
    run->call.may_pass = next_usable_route(&device->routes, run->route + 1) < device->routes.count;
    unsigned sides = sides_to_stage(task, offer);
    if (sides && run->on_device) {
        return go_to(task, step_host);
    }
    ucc_status_t status = sides ? stage_on_device(task, sides) : UCC_OK;
    return status == UCC_OK ? go_to(task, step_begin_native) : status;
}

/* ---- The task ---- */

static ucc_status_t device_advance(tutti_task_t *task)
{
    ucc_status_t status;

    do {
        status = run_of(task)->step(task);
    } while (status == STEP_NEXT);
    return status;
}

static bool prefers_host(tutti_task_t *task)
{
    const device_t *device = device_of(task);
    const trigger_t *trigger = device->run.trigger;

    if (!trigger) {
        return task->coll.size == 1 && run_takes_unstaged(task, device->host_choice) &&
               select_best(task->group, &task->coll, device->home.type) == device->host_choice;
    }
    /* A copy of pageable memory would wait for the stream. */
    return trigger->stream.device != device->home.device || sides_to_stage(task, NULL);
}

static ucc_status_t device_start(tutti_task_t *task)
{
    device_t *device = device_of(task);
    const request_t *request = request_of(task->request);
    run_t *run = &device->run;
    bool orders_stream =
        device->principal && request->trigger && request->trigger->placing == PLACING_OPEN;

    *run = (run_t){.step = step_route,
                   .trigger = orders_stream ? request->trigger : NULL,
                   .coll = &task->coll};
    run->call = (tutti_device_call_t){
        .streams = device->mc->streams,
        .triggered = run->trigger != NULL,
        .in_order = !(request->flags & (REQUEST_PERSISTENT | REQUEST_TAGGED)) &&
                    request->team->ordering == UCC_COLLECTIVE_POST_ORDERED,
        .watched = device->principal};
    if (is_in_host_period(task) || prefers_host(task)) {
        run->step = step_host;
    } else if (run->trigger) {
        run->call.stream = run->trigger->stream;
    } else if (device->routes.count) {
        ucc_status_t status = device->mc->streams->own(device->home.device, &run->call.stream);
        if (status != UCC_OK) {
            return task_fail(task, NULL, status, "cannot use GPU %d", device->home.device);
        }
    }
    return device_advance(task);
}

static void device_cancel(tutti_task_t *task)
{
    run_t *run = run_of(task);

    if (run->running && run->running == run->inner) {
        tutti_task_cancel(run->inner);
    }
    if (run->native) {
        tutti_task_cancel(run->native);
    }
    run_release(task, fence_abandon(device_of(task)->mc, &run->fence));
}

static void device_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const run_t *run = run_of(task);

    if (run->running && !(run->running == run->native && run->call.settled)) {
        tutti_task_blockers(run->running, visitor, visit);
        return;
    }
    for (tutti_rank_t rank = 0; run->running && rank < task->coll.size; rank++) {
        const tutti_peer_t *peer = tutti_task_peer(task, rank);
        if (rank != task->coll.rank && peer_known(peer)->health != TUTTI_PEER_LEFT &&
            peer != request_watch(request_of(task->request))->finished_peer) {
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
    tutti_mc_stream_t current;

    if (home.device < 0) {
        bool found = memory_component(home.type)->streams->adopt(NULL, -1, &current) == UCC_OK;
        home = found ? (tutti_memory_t){home.type, (int16_t)current.device} : TUTTI_MEMORY_HOST;
    }
    coll->src.memory = coll->src.memory.device < 0 ? home : coll->src.memory;
    coll->dst.memory = coll->dst.memory.device < 0 ? home : coll->dst.memory;
    return home;
}

ucc_status_t device_prepare(tutti_task_t *task)
{
    static const tutti_task_ops_t ops = {.start = device_start,
                                         .advance = device_advance,
                                         .cancel = device_cancel,
                                         .blockers = device_blockers};
    static const tutti_offer_t offer = {.ops = &ops};
    request_t *request = request_of(task->request);
    device_t *device = device_of(task);
    tutti_memory_t home = find_home(&task->coll);
    const tutti_mc_iface_t *mc = memory_component(home.type);

    if (tutti_memory_is_host(home) || !mc) {
        return select_prepare_host(task);
    }
    *device = (device_t){.mc = mc,
                         .home = home,
                         .host_choice = select_best(task->group, &task->coll, UCC_MEMORY_TYPE_HOST),
                         .principal = !request->chosen && task->group == request->task.group};
    device->reducible =
        !tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_REDUCING) ||
        (device->mc->can_reduce(&task->coll.reduction) && !task_needs_fixed_order(task));
    ucc_status_t status = device->reducible && task->coll.kind < TUTTI_COLL_KINDS
                              ? routes_find(task, home.type, device->principal, &device->routes)
                              : UCC_OK;
    if (status != UCC_OK || (!device->routes.count && !device->host_choice)) {
        return status == UCC_OK ? UCC_ERR_NOT_SUPPORTED : status;
    }
    if (device->principal) {
        /* Which component runs it is known only at its end, and counted then. */
        device->counted = request->flags & REQUEST_COUNTED;
        request->flags &= ~REQUEST_COUNTED;
        request->flags |= device->routes.count ? REQUEST_ON_DEVICE : 0;
        request->chosen = device->routes.count ? device->routes.offers[0] : device->host_choice;
    }
    task->offer = &offer;
    return UCC_OK;
}
