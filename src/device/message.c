/*
 * A message in device memory is matched on the host like any other, by the notes of core/note.h.
 * If both ends are on devices, its data then moves as a broadcast on the routes of that pair of
 * ranks. Otherwise it goes as an ordinary message, on a staged copy.
 *
 * A triggered post must put all its work on the stream before it returns. So it waits for the other
 * end for about as long as the way through the host would take, and then takes that way.
 */
#include "device/message.h"

#include "core/memory.h"
#include "core/message.h"
#include "core/progress.h"
#include "core/select.h"
#include "device/device.h"
#include "device/overtaking.h"
#include "health/failure.h"
#include "report/stats.h"
#include "utils/clock.h"

/* Programs count on a send of this much not waiting for its receive. */
#define SHORT_SEND_BYTES (64 * KIB)
#define HOST_BYTES_PER_NS 2
/* A stream takes about a thousand entries, and then blocks the thread that makes progress. */
#define MAX_TRANSFERS_ON_STREAM 64
#define STEP_NEXT UCC_OPERATION_INITIALIZED

typedef struct {
    ucc_status_t (*step)(tutti_task_t *task);
    uint64_t deadline;
    bool listens;
    tutti_rank_t peer;
    routes_t *pair;
    note_t offer;
    uint32_t turn;                           /* among the pair's transfers */
    tutti_task_t *offering, *told, *awaited; /* the offer, and the notes after it */
    tutti_task_t *child;
    placement_t *side; /* on the pair's stream */
    unplaced_message_t unplaced;
} run_t;

typedef struct {
    const tutti_mc_iface_t *mc;
    int device;
    bool counted;
    tutti_mc_fence_t *after; /* from device_message_post_after, until a placement has it */
    run_t run;
} message_t;

_Static_assert(sizeof(message_t) <= TUTTI_TASK_STATE_BYTES, "the state must fit in its task");

static message_t *message_of(tutti_task_t *task)
{
    return (message_t *)task->state;
}

static run_t *run_of(tutti_task_t *task)
{
    return &message_of(task)->run;
}

static ucc_status_t go_to(tutti_task_t *task, ucc_status_t (*step)(tutti_task_t *task))
{
    run_of(task)->step = step;
    return STEP_NEXT;
}

static bool sends(const tutti_task_t *task)
{
    return task->coll.kind == TUTTI_COLL_SEND;
}

/* Its post blocks until it knows its way. */
static placement_t *triggered(const tutti_task_t *task)
{
    return request_of(task->request)->placement;
}

static bool is_attentive(const tutti_task_t *task)
{
    return triggered(task) || task->group->context->thread ||
           request_of(task->request)->flags & REQUEST_BLOCKING;
}

static bool has_waited_enough(tutti_task_t *task)
{
    return (triggered(task) || (sends(task) && task->coll.bytes <= SHORT_SEND_BYTES)) &&
           clock_now() > run_of(task)->deadline;
}

static void set_listening(tutti_task_t *task, bool listens)
{
    task->group->context->matching.matcher.n_listeners += listens - run_of(task)->listens;
    run_of(task)->listens = listens;
}

static ucc_status_t gpu_failure(const tutti_task_t *task, ucc_status_t status)
{
    return status >= UCC_OK ? status
                            : task_fail(task, NULL, status, "CUDA failed on this rank's GPU");
}

/* ---- Moving the data ---- */

static void end_run(tutti_task_t *task)
{
    message_t *message = message_of(task);
    run_t *run = &message->run;

    set_listening(task, false);
    unplaced_message_end(&run->unplaced);
    part_drop(&run->offering);
    part_drop(&run->told);
    part_drop(&run->awaited);
    task_destroy(run->child);
    if (run->side) {
        run->pair->n_on_stream--;
        placement_retire(run->side);
    }
    if (message->after) {
        fence_retire(request_of(task->request)->team, message->after);
    }
    message->after = NULL;
    *run = (run_t){0};
}

static ucc_status_t step_end(tutti_task_t *task)
{
    const message_t *message = message_of(task);
    const run_t *run = &message->run;
    ucc_status_t status = run->side ? placement_finish(run->side, task) : UCC_OK;

    status = status == UCC_OK ? part_status(run->offering) : status;
    status = status == UCC_OK && sends(task) ? part_status(run->told) : status;
    if (status != UCC_OK) {
        return status;
    }
    request_of(task->request)->chosen = device_ran(run->child);
    if (message->counted) {
        stats_count_ran(device_ran(run->child)->provider, task->coll.kind);
    }
    end_run(task);
    return UCC_OK;
}

static ucc_status_t step_child(tutti_task_t *task)
{
    ucc_status_t status = tutti_task_advance(run_of(task)->child);
    return status == UCC_OK ? go_to(task, step_end) : status;
}

static ucc_status_t start_child(tutti_task_t *task, const tutti_coll_t *coll, routes_t *pair,
                                uint64_t operation)
{
    run_t *run = run_of(task);
    tutti_task_t *child = run->child = task_new(task, pair ? pair->group : task->group, coll);
    ucc_status_t status =
        child ? device_prepare_part(child, pair, run->side ? run->side : triggered(task))
              : UCC_ERR_NO_MEMORY;

    if (status != UCC_OK) {
        return status;
    }
    child->signature = pair ? signature_pack(coll, coll->bytes) : task->signature;
    run->step = step_child;
    status = tutti_task_start(child, operation);
    return status == UCC_OK ? go_to(task, step_end) : status;
}

/* A receive whose message has been seen needs no copy of the buffer's rest. */
static ucc_status_t step_by_host(tutti_task_t *task)
{
    message_t *message = message_of(task);
    const run_t *run = &message->run;
    tutti_coll_t coll = task->coll;
    ucc_status_t status = gpu_failure(task, fence_test(message->mc, &message->after));

    set_listening(task, false);
    coll.root = run->peer;
    if (coll.in_place && run->offer.bytes && run->offer.bytes <= coll.bytes) {
        coll.bytes = coll.total_bytes = run->offer.bytes;
        coll.src = (tutti_coll_buffer_t){0};
        coll.in_place = false;
    }
    return status == UCC_OK ? start_child(task, &coll, NULL, task->operation) : status;
}

/* A message that follows a stream goes on the pair's own, which holds back no other work. */
static ucc_status_t open_side_stream(tutti_task_t *task)
{
    message_t *message = message_of(task);
    const tutti_mc_stream_ops_t *streams = message->mc->streams;
    run_t *run = &message->run;
    routes_t *pair = run->pair;

    if (!message->after) {
        return UCC_OK;
    }
    ucc_status_t status = routes_open_stream(pair, message->device);
    if (status != UCC_OK || pair->n_on_stream == MAX_TRANSFERS_ON_STREAM || !streams->try_hold()) {
        return status == UCC_OK ? UCC_INPROGRESS : gpu_failure(task, status);
    }
    run->side = placement_new(pair->team, pair->stream, &pair->reuse, false);
    if (!run->side) {
        return UCC_ERR_NO_MEMORY;
    }
    pair->n_on_stream++;
    run->side->after = message->after;
    message->after = NULL;
    return UCC_OK;
}

static ucc_status_t start_transfer(tutti_task_t *task)
{
    const run_t *run = run_of(task);
    routes_t *pair = run->pair;
    tutti_coll_buffer_t buffer = sends(task) ? task->coll.src : task->coll.dst;
    tutti_coll_t bcast = {.kind = TUTTI_COLL_BCAST,
                          .in_place = true,
                          .rank = pair->group->rank,
                          .size = 2,
                          .root = sends(task) ? pair->group->rank : !pair->group->rank,
                          .bytes = run->offer.bytes,
                          .total_bytes = run->offer.bytes,
                          .element_size = 1,
                          .src = buffer,
                          .dst = buffer};

    return start_child(task, &bcast, pair, tutti_hash_mix(pair->group->key, pair->n_transfers++));
}

/* Whether this end could take the pair's routes. */
static bool find_pair(tutti_task_t *task)
{
    const message_t *message = message_of(task);
    run_t *run = run_of(task);
    team_t *team = request_of(task->request)->team;

    if (run->peer == team->rank || message_find_unmatched(task->group, run->peer) ||
        (triggered(task) && triggered(task)->stream.device != message->device)) {
        return false;
    }
    run->pair = sends(task) ? routes_of_pair(team, team->rank, run->peer)
                            : routes_of_pair(team, run->peer, team->rank);
    return run->pair && routes_may_exist(run->pair) &&
           (!run->pair->agreed || run->pair->device == message->device);
}

static ucc_status_t await_note(tutti_task_t *task, uint32_t slot, tutti_task_t **part)
{
    return part_post(task, (message_part_t){false, run_of(task)->peer, task->operation, 0, slot},
                     part);
}

/* ---- The sender ---- */

static ucc_status_t step_answer(tutti_task_t *task)
{
    run_t *run = run_of(task);
    uint32_t slot = note_verdict_slot(run->offer.number);
    ucc_status_t status = part_status(run->awaited);
    note_t answer = note_unpack(status == UCC_OK ? part_transfer(run->awaited)->serial : 0);

    if (status < UCC_OK || (status == UCC_INPROGRESS && !has_waited_enough(task))) {
        return status;
    }
    if (answer.type != NOTE_ACCEPT || (triggered(task) && !answer.attentive)) {
        part_drop(&run->awaited);
        request_of(task->request)->message.slot = slot;
        status = note_send(task, run->peer, slot, (note_t){NOTE_BY_HOST}, &run->told);
        return status == UCC_OK ? go_to(task, step_by_host) : status;
    }
    note_t verdict = {NOTE_ON_DEVICE, .number = run->pair->n_transfers % NOTE_NUMBERS};
    status = open_side_stream(task);
    status = status == UCC_OK ? note_send(task, run->peer, slot, verdict, &run->told) : status;
    return status == UCC_OK ? start_transfer(task) : status;
}

static ucc_status_t step_offer(tutti_task_t *task)
{
    run_t *run = run_of(task);
    request_t *request = request_of(task->request);

    if (!message_has_turn(request)) {
        return triggered(task) && has_waited_enough(task) ? go_to(task, step_by_host)
                                                          : UCC_INPROGRESS;
    }
    if (task->coll.bytes > NOTE_MAX_BYTES || !find_pair(task)) {
        return go_to(task, step_by_host);
    }
    run->offer =
        (note_t){NOTE_OFFER, is_attentive(task),
                 device_team_of(request->team)->n_offers++ % NOTE_NUMBERS, task->coll.bytes};
    tutti_list_remove(&request->message.link);
    ucc_status_t status = await_note(task, note_answer_slot(run->offer.number), &run->awaited);
    status = status == UCC_OK ? note_send(task, run->peer, 0, run->offer, &run->offering) : status;
    return status == UCC_OK ? go_to(task, step_answer) : status;
}

/* ---- The receiver ---- */

/* Both ends start a pair's transfers in the sender's order. */
static ucc_status_t step_turn(tutti_task_t *task)
{
    const run_t *run = run_of(task);
    ucc_status_t status = run->pair->n_transfers % NOTE_NUMBERS == run->turn
                              ? open_side_stream(task)
                              : UCC_INPROGRESS;

    return status == UCC_OK ? start_transfer(task) : status;
}

static ucc_status_t step_verdict(tutti_task_t *task)
{
    run_t *run = run_of(task);
    request_t *request = request_of(task->request);
    ucc_status_t status = part_status(run->awaited);

    if (status != UCC_OK) {
        return status;
    }
    note_t verdict = note_unpack(part_transfer(run->awaited)->serial);
    if (verdict.type == NOTE_BY_HOST) {
        request->message.slot = note_verdict_slot(run->offer.number);
        return go_to(task, step_by_host);
    }
    request->message.source = run->peer;
    request->message.bytes = run->offer.bytes;
    run->turn = verdict.number;
    return go_to(task, step_turn);
}

static ucc_status_t accept_offer(tutti_task_t *task)
{
    run_t *run = run_of(task);
    uint32_t number = run->offer.number;

    set_listening(task, false);
    tutti_list_remove(&request_of(task->request)->message.link);
    ucc_status_t status = await_note(task, 0, &run->offering);
    status = status == UCC_OK ? await_note(task, note_verdict_slot(number), &run->awaited) : status;
    if (status == UCC_OK && part_status(run->awaited) == UCC_INPROGRESS) {
        status = note_send(task, run->peer, note_answer_slot(number),
                           (note_t){NOTE_ACCEPT, is_attentive(task)}, &run->told);
    }
    return status == UCC_OK ? go_to(task, step_verdict) : status;
}

/* It looks before it receives, since only an ordinary message needs a buffer on the host. */
static ucc_status_t step_probe(tutti_task_t *task)
{
    run_t *run = run_of(task);
    tutti_matcher_t *matcher = &task->group->context->matching.matcher;
    const tutti_unexpected_t *found =
        message_has_turn(request_of(task->request))
            ? matcher->find(matcher, message_endpoint(task->group, run->peer), task->operation, 0)
            : NULL;

    if (!found) {
        set_listening(task, true);
        return has_waited_enough(task) ? go_to(task, step_by_host) : UCC_INPROGRESS;
    }
    const tutti_envelope_t *envelope = &found->envelope;
    bool is_offer = matching_is_note(envelope);
    run->offer = is_offer ? note_unpack(envelope->signature) : (note_t){.bytes = envelope->bytes};
    if (run->peer == RANK_NONE) {
        run->peer = group_rank_of(task->group, envelope->endpoint->peer);
    }
    bool fits = task->coll.in_place ? run->offer.bytes <= task->coll.bytes
                                    : run->offer.bytes == task->coll.bytes;
    return is_offer && fits && (run->offer.attentive || !triggered(task)) && find_pair(task)
               ? accept_offer(task)
               : go_to(task, step_by_host);
}

/* ---- The task ---- */

static ucc_status_t message_advance(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status;

    do {
        status = run->step(task);
    } while (status == STEP_NEXT);
    if (run->side && run->side->placed) {
        unplaced_message_end(&run->unplaced);
    }
    return status;
}

static ucc_status_t message_start(tutti_task_t *task)
{
    run_t *run = run_of(task);
    uint64_t earliest = clock_now() + task->coll.bytes / HOST_BYTES_PER_NS;

    *run =
        (run_t){.step = sends(task) ? step_offer : step_probe,
                .deadline = clock_after(earliest, task->group->context->config->gpu_message_wait),
                .peer = task->coll.root};
    if (!triggered(task)) {
        unplaced_message_begin(&run->unplaced, task);
    }
    if (!sends(task) && run->peer != RANK_NONE && message_find_unmatched(task->group, run->peer) &&
        run->peer != task->group->rank) {
        run->step = step_by_host;
    }
    return message_advance(task);
}

static void message_cancel(tutti_task_t *task)
{
    if (run_of(task)->step == step_child) {
        tutti_task_cancel(run_of(task)->child);
    }
    end_run(task);
}

static void message_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const run_t *run = run_of(task);

    if (run->step == step_child) {
        tutti_task_blockers(run->child, visitor, visit);
    } else if (run->step == step_probe || run->step == step_answer || run->step == step_verdict) {
        message_visit_peers(task->group, run->peer, visitor, visit);
    }
}

static const tutti_task_ops_t message_ops = {.start = message_start,
                                             .advance = message_advance,
                                             .cancel = message_cancel,
                                             .blockers = message_blockers};
static const tutti_offer_t message_offer = {.ops = &message_ops};

ucc_status_t device_message_prepare(tutti_task_t *task)
{
    request_t *request = request_of(task->request);
    tutti_memory_t memory = tutti_coll_work_memory(&task->coll);

    if (task->coll.bytes == 0 || memory.device < 0 || !memory_component(memory.type)) {
        task->coll.src.memory = task->coll.dst.memory = TUTTI_MEMORY_HOST;
        return select_prepare_host(task);
    }
    if (!device_team_of(request->team)) {
        return UCC_ERR_NO_MEMORY;
    }
    *message_of(task) = (message_t){.mc = memory_component(memory.type),
                                    .device = memory.device,
                                    .counted = request->flags & REQUEST_COUNTED};
    request->flags &= ~REQUEST_COUNTED;
    request->chosen = message_choice.offer;
    task->offer = &message_offer;
    return UCC_OK;
}

/* ---- Following a stream without holding it ---- */

bool device_message_is(const request_t *request)
{
    return tutti_coll_kind_is_message(request->task.coll.kind) && !task_is_on_host(&request->task);
}

ucc_status_t device_message_post_after(request_t *request, tutti_mc_stream_t stream)
{
    context_t *context = request->team->context;
    message_t *message = message_of(&request->task);

    if (request->task.offer != &message_offer) {
        return log_failure(UCC_ERR_NOT_SUPPORTED,
                           "uccx_message_post_after: its data needs packing");
    }
    ucc_status_t status = message->mc->streams->fence(stream, false, &message->after);
    if (status == UCC_OK && (status = ucc_collective_post(&request->handle)) != UCC_OK) {
        context_lock(context);
        fence_retire(request->team, message->after);
        message->after = NULL;
        context_unlock(context);
    }
    return status;
}

/*
 * Under the lock. UCC_INPROGRESS unless the transfer is on the pair's stream. The request may end
 * while the driver is called, as it must if that waits for a dead rank.
 */
static ucc_status_t follow_transfer(request_t *request, tutti_mc_stream_t stream, uint64_t *ticket)
{
    tutti_task_t *task = &request->task;
    context_t *context = request->team->context;
    bool runs = request->flags & REQUEST_PENDING && request->team->status == UCC_OK &&
                task->offer == &message_offer;
    placement_t *side = runs ? run_of(task)->side : NULL;
    tutti_mc_fence_t *passed = NULL;

    if (!side || !side->placed || side->passed || side->is_followed) {
        return UCC_INPROGRESS;
    }
    const tutti_mc_stream_ops_t *streams = side->mc->streams;
    ucc_status_t status = streams->try_flush(side->stream.device, ticket);
    if (status == UCC_OK) {
        side->is_followed = true;
        context_unlock(context);
        status = streams->follow(stream, side->end);
        status = status == UCC_OK ? streams->fence(stream, false, &passed) : status;
        context_lock(context);
        side->passed = passed;
        side->is_followed = false;
    }
    return gpu_failure(task, status);
}

ucc_status_t device_message_wait_on(request_t *request, tutti_mc_stream_t stream, double seconds)
{
    context_t *context = request->team->context;
    uint64_t end = clock_after(clock_now(), seconds > 0 ? seconds : 0), ticket = 0;
    ucc_status_t status;

    progress_thread_relieve(context);
    while ((status = ucc_collective_test(&request->handle)) == UCC_INPROGRESS) {
        context_lock(context);
        status = follow_transfer(request, stream, &ticket);
        context_unlock(context);
        if (status != UCC_INPROGRESS || clock_now() > end) {
            break;
        }
        progress_poll(context);
    }
    progress_thread_resume(context);
    return status;
}
