#include "device/placement.h"

#include "health/failure.h"
#include "health/watchdog.h"
#include "utils/clock.h"

#define DRAIN_WAIT (10 * NS_PER_SECOND)
/* A rank that has ended may have done its part of a replay that is still running here. */
#define LOST_WATCHES 10

void task_set_lock(const tutti_task_t *task, bool held)
{
    request_t *request = request_of(task->request);

    if (held) {
        context_lock(request->team->context);
        request->flags &= ~REQUEST_UNLOCKED;
    } else {
        request->flags |= REQUEST_UNLOCKED;
        context_unlock(request->team->context);
    }
}

static void set_lock(const placement_t *placement, const tutti_task_t *task, bool held)
{
    if (placement->is_applications) {
        task_set_lock(task, held);
    }
}

static ucc_status_t stream_failure(const tutti_task_t *task, ucc_status_t status)
{
    return status >= UCC_OK ? status : task_fail(task, NULL, status, "CUDA failed on its stream");
}

placement_t *placement_new(team_t *team, tutti_mc_stream_t stream, staging_reuse_t *reuse,
                           bool is_applications)
{
    const tutti_mc_iface_t *mc = tutti_services->mc_find(UCC_MEMORY_TYPE_CUDA);
    placement_t *placement =
        device_team_of(team) ? scratch_get(&team->context->scratch, sizeof *placement) : NULL;

    if (!placement) {
        mc->streams->hold_end();
        return NULL;
    }
    *placement = (placement_t){{0}, team, mc, stream, reuse, is_applications};
    tutti_list_init(&placement->link);
    staging_reuse_for(reuse, stream);
    return placement;
}

ucc_status_t placement_fill(placement_t *placement, const tutti_task_t *task, staging_t *staging,
                            const tutti_mc_reduce_t *reduction)
{
    const tutti_mc_stream_ops_t *streams = placement->mc->streams;
    ucc_status_t status = placement->after && !placement->has_begun
                              ? streams->follow(placement->stream, placement->after)
                              : UCC_OK;

    placement->has_begun = true;
    if (staging) {
        staging->next = placement->stagings;
        placement->stagings = staging;
        set_lock(placement, task, false);
        status =
            status == UCC_OK ? staging_enqueue(staging, &staging->in, placement->stream) : status;
        if (status == UCC_OK && reduction) {
            status = tutti_mc_reduce_on(streams, placement->stream, reduction);
        }
        set_lock(placement, task, true);
    }
    return stream_failure(task, status);
}

ucc_status_t placement_close(placement_t *placement, const tutti_task_t *task, bool gated)
{
    const tutti_mc_stream_ops_t *streams = placement->mc->streams;
    tutti_mc_stream_t stream = placement->stream;
    ucc_status_t status = UCC_OK;

    if (gated || placement->stagings || placement->after || stream.capture) {
        set_lock(placement, task, false);
        status = gated ? streams->fence(stream, true, &placement->gate) : UCC_OK;
        for (const staging_t *staging = placement->stagings; staging && status == UCC_OK;
             staging = staging->next) {
            status = staging_enqueue(staging, &staging->out, stream);
        }
        status = status == UCC_OK ? streams->fence(stream, false, &placement->end) : status;
        set_lock(placement, task, true);
    }
    placement->placed = status == UCC_OK;
    return stream_failure(task, status);
}

ucc_status_t placement_at_gate(const placement_t *placement, const tutti_task_t *task)
{
    return stream_failure(task, placement->mc->streams->peek(placement->gate));
}

static void open_gate(const placement_t *placement)
{
    if (placement->gate) {
        placement->mc->streams->open(placement->gate);
    }
}

ucc_status_t placement_finish(const placement_t *placement, const tutti_task_t *task)
{
    open_gate(placement);
    return placement->end && !placement->stream.capture
               ? stream_failure(task, placement->mc->streams->peek(placement->end))
               : UCC_OK;
}

/* ---- After its request ---- */

static bool free_if_idle(placement_t *placement)
{
    const tutti_mc_stream_ops_t *streams = placement->mc->streams;
    tutti_mc_fence_t *fences[] = {placement->after, placement->gate, placement->end,
                                  placement->passed};

    if (placement->is_followed) {
        return false;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(fences); i++) {
        if (fences[i] && streams->peek(fences[i]) == UCC_INPROGRESS) {
            return false;
        }
    }
    for (size_t i = 0; i < ARRAY_LENGTH(fences); i++) {
        if (fences[i]) {
            streams->discard(fences[i]);
        }
    }
    for (staging_t *staging = placement->stagings, *next; staging; staging = next) {
        next = staging->next;
        staging_free(staging);
    }
    tutti_list_remove(&placement->link);
    scratch_put(&placement->team->context->scratch, placement, sizeof *placement);
    return true;
}

/* Returns whether any is left. */
static bool collect(tutti_list_t *list, bool only_oldest)
{
    tutti_list_for_each_safe(link, list) {
        if (!free_if_idle(container_of(link, placement_t, link)) && only_oldest) {
            break;
        }
    }
    return !tutti_list_is_empty(list);
}

static const tutti_peer_t *find_lost_peer(const team_t *team)
{
    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        const tutti_peer_t *peer = team->group->peers[rank];
        if (rank != team->rank && watchdog_check_peer(team->context, peer) >= TUTTI_PEER_DEAD) {
            return peer;
        }
    }
    return NULL;
}

/* No request is pending while a graph is replayed, so the watchdog would not see a rank die. */
static void watch_graphs(team_t *team, device_team_t *state)
{
    const tutti_peer_t *lost = team->status == UCC_OK ? find_lost_peer(team) : NULL;

    state->lost_watches = lost ? state->lost_watches + 1 : 0;
    if (state->lost_watches >= LOST_WATCHES) {
        team_fail_lost(team, "a CUDA graph's collectives", lost);
    }
    if (!routes_watch_graphs(team)) {
        team_fail(team, UCC_ERR_NO_MESSAGE, NULL,
                  "a CUDA graph's collectives: they have failed on this rank or another");
        routes_watch_graphs(team); /* which now releases the replays */
    }
    collect(&state->captured, false);
}

void device_watch(context_t *context)
{
    uint64_t now = clock_coarse();

    tutti_list_for_each(link, &context->teams) {
        team_t *team = container_of(link, team_t, link);
        device_team_t *state = team->device ? device_team_of(team) : NULL;
        if (state) {
            routes_continue(team);
        }
        if (state && now >= state->next_watch) {
            state->next_watch = now + WATCHDOG_PERIOD;
            collect(&state->retired, false);
            if (!tutti_list_is_empty(&state->captured)) {
                watch_graphs(team, state);
            }
        }
    }
}

static void keep_until_idle(placement_t *placement)
{
    device_team_t *state = device_team_of(placement->team);

    collect(&state->retired, true);
    if (!free_if_idle(placement)) {
        tutti_list_append(placement->stream.capture ? &state->captured : &state->retired,
                          &placement->link);
        placement->team->context->idle_watch = device_watch;
    }
}

void placement_retire(placement_t *placement)
{
    context_t *context = placement->team->context;
    const tutti_mc_stream_ops_t *streams = placement->mc->streams;

    open_gate(placement);
    if (!placement->end && (placement->stagings || placement->gate || placement->after)) {
        if (placement->is_applications) {
            context_unlock(context);
        }
        streams->fence(placement->stream, false, &placement->end);
        if (placement->is_applications) {
            context_lock(context);
        }
    }
    streams->hold_end();
    keep_until_idle(placement);
}

void fence_retire(team_t *team, tutti_mc_fence_t *fence)
{
    placement_t *placement = scratch_get(&team->context->scratch, sizeof *placement);

    if (placement) {
        *placement = (placement_t){.team = team, .mc = device_team_of(team)->mc, .end = fence};
        tutti_list_init(&placement->link);
        keep_until_idle(placement);
    }
}

void placements_await(team_t *team)
{
    uint64_t end = clock_now() + DRAIN_WAIT;

    while (team->device && collect(&device_team_of(team)->retired, false) && clock_now() < end) {
        context_unlock(team->context);
        nanosleep(&(struct timespec){0, NS_PER_MS}, NULL);
        context_lock(team->context);
    }
}

/* What a stream or a graph may still use is lost: its records go, and its buffers stay. */
static bool abandon(tutti_list_t *list)
{
    bool any = collect(list, false);

    tutti_list_for_each_safe(link, list) {
        placement_t *placement = container_of(link, placement_t, link);
        for (staging_t *staging = placement->stagings, *next; staging; staging = next) {
            next = staging->next;
            staging_abandon(staging);
        }
        scratch_put(&placement->team->context->scratch, placement, sizeof *placement);
    }
    return any;
}

bool placements_release(team_t *team)
{
    device_team_t *state = device_team_of(team);

    if (abandon(&state->retired)) {
        log_warn("team %u: a stream has not passed a request that has ended, whose staging buffers "
                 "are lost",
                 team->number);
    }
    return abandon(&state->captured);
}
