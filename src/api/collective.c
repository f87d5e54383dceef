/* Open MPI calls init, post and finalize for every blocking collective, so all three are hot. */
#include "api/collective.h"

#include "core/message.h"
#include "core/progress.h"
#include "health/history.h"
#include "membership/membership.h"
#include "report/stats.h"
#include "report/trace.h"
#include "utils/counter_map.h"

#include <math.h>

/* ---- Init ---- */

static COLD ucc_status_t refuse_team(const team_t *team, const ucc_coll_args_t *args)
{
    if (team->context->destroyed) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "the context of team %u has been destroyed",
                           team->number);
    }
    if (team->status < 0) { /* which was logged when it happened */
        return args_refuse_at(TUTTI_LOG_LEVEL_DEBUG, team->status, args, "team %u has failed: %s",
                              team->number, team_failure_reason(team));
    }
    if (team->status != UCC_OK) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args,
                           "team %u is not ready: ucc_team_create_test has not returned UCC_OK",
                           team->number);
    }
    return args_refuse(UCC_ERR_NO_RESOURCE, args,
                       "team %u has reached the limit of %u requests that are not finalized",
                       team->number, TEAM_MAX_REQUESTS);
}

static ALWAYS_INLINE ucc_status_t read_options(request_t *request, const ucc_coll_args_t *args,
                                               uint64_t flags)
{
    request->flags |= flags & (REQUEST_PERSISTENT | REQUEST_BLOCKING);
    if (args->mask & UCC_COLL_ARGS_FIELD_CB && args->cb.cb) {
        request->flags |= REQUEST_CALLBACK;
        request->callback = args->cb;
    }
    if (flags & UCC_COLL_ARGS_FLAG_TIMEOUT) {
        if (!(args->timeout >= 0)) {
            return args_refuse(UCC_ERR_INVALID_PARAM, args, "timeout %g is not a length of time",
                               args->timeout);
        }
        request->flags |= REQUEST_TIMEOUT;
        request->timeout = args->timeout;
    }
    return UCC_OK;
}

/* The last step of init, so that a refused call takes no sequence number. */
static ALWAYS_INLINE void assign_identity(request_t *request, const ucc_coll_args_t *args)
{
    team_t *team = request->team;
    const tutti_task_t *task = &request->task;

    if (likely(!(args->mask & (UCC_COLL_ARGS_FIELD_TAG | UCC_COLL_ARGS_FIELD_ACTIVE_SET)))) {
        request->label = team->sequence++;
        request->identity = team->key + request->label;
        return;
    }
    if (request->flags & REQUEST_MESSAGE) {
        return;
    }
    bool has_tag = args->mask & UCC_COLL_ARGS_FIELD_TAG;
    uint64_t members = tutti_hash_mix((uint64_t)task->first << 32 | task->coll.size, task->stride);

    request->flags |= REQUEST_TAGGED;
    request->label = LABEL_TAGGED | (has_tag ? args->tag : LABEL_NO_TAG);
    request->identity = tutti_hash_mix(tutti_hash_mix(team->key, request->label), members);
}

static ALWAYS_INLINE bool uses_mapped_memory(const ucc_coll_args_t *args, uint64_t flags)
{
    return flags & UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS ||
           args->mask &
               (UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER | UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH |
                UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH);
}

static ALWAYS_INLINE ucc_status_t create_locked(team_t *team, ucc_coll_args_t *args,
                                                request_builder_t builder, void *data,
                                                ucc_coll_req_h *made)
{
    uint64_t flags = args_flags(args);

    if (unlikely(team->status != UCC_OK || team->holds >= TEAM_MAX_REQUESTS)) {
        return refuse_team(team, args);
    }
    request_t *request = request_take(team);
    if (unlikely(!request)) {
        return args_refuse(UCC_ERR_NO_MEMORY, args, "no memory for the request");
    }
    if (!builder && unlikely(uses_mapped_memory(args, flags))) {
        builder = mem_map_build;
    }
    ucc_status_t status = read_options(request, args, flags);
    if (likely(status == UCC_OK)) {
        status = builder ? builder(request, args, data) : request_build(request, args);
    }
    if (unlikely(status != UCC_OK)) {
        request->task.offer = NULL;
        request_give_back(request);
        return status;
    }
    request->chosen = request->chosen ? request->chosen : request->task.offer;
    assign_identity(request, args);
    team->holds++;
    if (unlikely(request->flags & REQUEST_TRACED)) {
        trace_request(request, TRACE_INIT);
    }
    *made = &request->handle;
    return UCC_OK;
}

static ALWAYS_INLINE ucc_status_t create(team_t *team, ucc_coll_args_t *args,
                                         request_builder_t builder, void *data,
                                         ucc_coll_req_h *made)
{
    if (unlikely(!team || !args || !made)) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "%s is NULL",
                           !team ? "team" : (!args ? "coll_args" : "request"));
    }
    if (unlikely(!context_enter(team->context))) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, FORKED_CHILD);
    }
    ucc_status_t status = create_locked(team, args, builder, data, made);
    if (unlikely(status != UCC_OK) && team->watched & REQUEST_COUNTED) {
        stats_count_refused(args->coll_type);
    }
    context_unlock(team->context);
    return status;
}

ucc_status_t request_create(team_t *team, ucc_coll_args_t *args, request_builder_t builder,
                            void *data, ucc_coll_req_h *request)
{
    return create(team, args, builder, data, request);
}

ucc_status_t ucc_collective_init(ucc_coll_args_t *coll_args, ucc_coll_req_h *request,
                                 ucc_team_h team)
{
    if (unlikely(coll_args && coll_args->mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET) && team &&
        message_is_broadcast(coll_args, team)) {
        return message_init_broadcast(coll_args, request, team);
    }
    return create(team, coll_args, NULL, NULL, request);
}

ucc_status_t uccx_allreduce_multi_init(ucc_coll_args_t *args, void *const *buffers,
                                       uint32_t n_buffers, ucc_coll_req_h *request, ucc_team_h team)
{
    return request_create(team, args, multi_build, &(multi_buffers_t){buffers, n_buffers}, request);
}

/* ---- Post ---- */

static COLD ucc_status_t refuse_post(request_t *request)
{
    team_t *team = request->team;
    char name[NAME_BYTES];

    request_name(request, name);
    if (request->handle.status == UCC_INPROGRESS || team->status == UCC_OK) {
        return log_invalid("%s cannot be posted: %s", name,
                           request->handle.status == UCC_INPROGRESS
                               ? "it is in progress"
                               : "it has run, and is not persistent");
    }
    tutti_log_at(team->health->failure ? TUTTI_LOG_LEVEL_DEBUG : TUTTI_LOG_LEVEL_ERROR,
                 "%s cannot be posted: %s", name, team_failure_reason(team));
    request_publish(request, team->status);
    return team->status;
}

/* Messages of one run of a request must never be taken for another's. */
static NOINLINE ucc_status_t name_repeated_run(request_t *request)
{
    uint64_t earlier = request->posts;

    request->flags &= ~(REQUEST_WARNED | REQUEST_MATCHED | REQUEST_EVENT_DRIVEN | REQUEST_QUEUED);
    if (request->flags & REQUEST_MESSAGE) {
        message_enqueue(request);
        return UCC_OK;
    }
    if (request->flags & REQUEST_TAGGED &&
        !counter_map_next(&request->team->tag_counts, request->identity, &earlier)) {
        return UCC_ERR_NO_MEMORY;
    }
    request->task.operation =
        earlier ? tutti_hash_mix(request->identity, earlier) : request->identity;
    return UCC_OK;
}

static COLD void watch_post(const request_t *request)
{
    if (request->flags & REQUEST_TRACED) {
        trace_request(request, TRACE_POST);
    }
    if (request->flags & REQUEST_COUNTED) {
        stats_count_ran(request->chosen->provider, request->task.coll.kind);
    }
}

/* Returns UCC_OK once it is posted, and then sets `outcome` if it has ended already. */
static ALWAYS_INLINE ucc_status_t start_locked(request_t *request, ucc_status_t *outcome)
{
    ucc_status_t state = request->handle.status;
    tutti_task_t *task = &request->task;

    if (unlikely(request->team->status < 0 ||
                 (state != UCC_OPERATION_INITIALIZED &&
                  (state != UCC_OK || !(request->flags & REQUEST_PERSISTENT))))) {
        return refuse_post(request);
    }
    task->operation = request->identity;
    if (unlikely(request->flags & (REQUEST_PERSISTENT | REQUEST_TAGGED)) &&
        name_repeated_run(request) != UCC_OK) {
        return UCC_ERR_NO_MEMORY;
    }
    request->posts++;
    if (unlikely(request->flags & (REQUEST_TRACED | REQUEST_COUNTED))) {
        watch_post(request);
    }
    ucc_status_t status = task->offer->ops->start(task);
    history_record(request->team->context, request);
    *outcome = progress_admit(request, status);
    return UCC_OK;
}

ucc_status_t ucc_collective_post(ucc_coll_req_h request)
{
    ucc_status_t outcome = UCC_INPROGRESS;

    if (unlikely(!request)) {
        return log_invalid("ucc_collective_post: the request is NULL");
    }
    request_t *posted = request_of(request);
    context_t *context = posted->team->context;

    if (unlikely(!context_enter(context))) {
        return context_refuse_child("ucc_collective_post");
    }
    ucc_status_t status = start_locked(posted, &outcome);
    context_unlock(context);
    if (outcome != UCC_INPROGRESS) {
        request_announce(posted, outcome);
    }
    return status;
}

ucc_status_t ucc_collective_init_and_post(ucc_coll_args_t *coll_args, ucc_coll_req_h *request,
                                          ucc_team_h team)
{
    ucc_status_t status = ucc_collective_init(coll_args, request, team);

    if (status == UCC_OK && (status = ucc_collective_post(*request)) != UCC_OK) {
        ucc_collective_finalize(*request);
    }
    return status;
}

ucc_status_t uccx_wait_for(ucc_coll_req_h request, double seconds)
{
    ucc_status_t status = request ? ucc_collective_test(request) : UCC_OPERATION_INITIALIZED;

    if (status == UCC_OPERATION_INITIALIZED) {
        return log_invalid("uccx_wait: the request %s",
                           request ? "has not been posted" : "is NULL");
    }
    if (status != UCC_INPROGRESS) {
        return status;
    }
    return request_of(request)->team->context->inherited
               ? context_refuse_child("uccx_wait")
               : progress_wait(request_of(request), seconds > 0 ? seconds : 0);
}

ucc_status_t uccx_wait(ucc_coll_req_h request)
{
    return uccx_wait_for(request, INFINITY);
}

/* ---- Finalize ---- */

ucc_status_t ucc_collective_finalize(ucc_coll_req_h request)
{
    if (unlikely(!request || ucc_collective_test(request) == UCC_INPROGRESS)) {
        return log_invalid("ucc_collective_finalize: the request is %s",
                           request ? "in progress" : "NULL");
    }
    request_t *ended = request_of(request);
    team_t *team = ended->team;

    if (unlikely(!context_enter(team->context))) {
        return UCC_OK;
    }
    if (unlikely(ended->flags & REQUEST_TRACED)) {
        trace_request(ended, TRACE_FINALIZE);
    }
    request_give_back(ended);
    team_drop_and_unlock(team);
    return UCC_OK;
}

ucc_status_t uccx_run(ucc_coll_args_t *args, ucc_team_h team)
{
    ucc_coll_req_h request = NULL;

    if (args && args->mask & UCC_COLL_ARGS_FIELD_CB) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "uccx_run takes no cb");
    }
    ucc_status_t status = ucc_collective_init(args, &request, team);
    if (status != UCC_OK) {
        return status;
    }
    request_of(request)->flags |= REQUEST_BLOCKING;
    status = ucc_collective_post(request);
    if (status == UCC_OK) {
        status = uccx_wait(request);
    }
    ucc_collective_finalize(request);
    return status;
}
