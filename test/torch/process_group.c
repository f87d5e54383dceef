#include "torch/process_group.h"

#include <sched.h>

#define GARBAGE 0xdb

/* ---- The out-of-band channel, over a store with fixed keys ---- */

static ucc_status_t store_allgather(void *from, void *to, size_t bytes, void *info, void **request)
{
    process_group_t *group = info;

    CHECKF(!group->gather_to, "an allgather started before the last was freed");
    CHECK(bytes <= sizeof group->store->values[0]);
    memcpy(group->store->values[group->rank], from, bytes);
    group->store->written[group->rank] = ++group->gathers;
    group->gather_to = to;
    group->gather_bytes = bytes;
    *request = group;
    return UCC_OK;
}

static bool all_have_reached(const process_group_t *group, atomic_uint *counters)
{
    for (int rank = 0; rank < group->size; rank++) {
        if (counters[rank] < group->gathers) {
            return false;
        }
    }
    return true;
}

static ucc_status_t store_test(void *request)
{
    process_group_t *group = request;

    if (!all_have_reached(group, group->store->written)) {
        sched_yield();
        return UCC_INPROGRESS;
    }
    for (int rank = 0; rank < group->size; rank++) {
        memcpy(group->gather_to + rank * group->gather_bytes, group->store->values[rank],
               group->gather_bytes);
    }
    return UCC_OK;
}

/* Blocks until every rank has called it. */
static ucc_status_t store_free(void *request)
{
    process_group_t *group = request;

    group->store->freed[group->rank] = group->gathers;
    while (!all_have_reached(group, group->store->freed)) {
        sched_yield();
    }
    group->gather_to = NULL;
    return UCC_OK;
}

static ucc_oob_coll_t store_oob(process_group_t *group)
{
    return (ucc_oob_coll_t){store_allgather, store_test,  store_free,
                            group,           group->size, group->rank};
}

/* ---- What the groups share ---- */

static void *progress_in_order(void *argument)
{
    comm_t *comm = argument;

    pthread_mutex_lock(&comm->lock);
    while (!comm->stopping) {
        work_t *work = comm->queue;
        if (!work) {
            pthread_cond_wait(&comm->changed, &comm->lock);
            continue;
        }
        pthread_mutex_unlock(&comm->lock);
        ucc_status_t status;
        while ((status = ucc_collective_test(work->request)) > 0) {
            CHECK_OK(ucc_context_progress(comm->context));
        }
        CHECK_OK(ucc_collective_finalize(work->request));
        pthread_mutex_lock(&comm->lock);
        comm->queue = work->next;
        work->status = status;
        pthread_cond_broadcast(&comm->changed);
    }
    pthread_mutex_unlock(&comm->lock);
    return NULL;
}

static void comm_create(comm_t *comm, process_group_t *first)
{
    ucc_lib_config_h lib_config;
    ucc_lib_params_t lib_params = {UCC_LIB_PARAM_FIELD_THREAD_MODE, UCC_THREAD_MULTIPLE, 0, 0, 0};
    ucc_lib_attr_t attr;

    CHECK_OK(ucc_lib_config_read("TORCH", NULL, &lib_config));
    CHECK_OK(ucc_init(&lib_params, lib_config, &comm->lib));
    ucc_lib_config_release(lib_config);
    memset(&attr, GARBAGE, sizeof attr);
    attr.mask = UCC_LIB_ATTR_FIELD_THREAD_MODE;
    CHECK_OK(ucc_lib_get_attr(comm->lib, &attr));
    CHECK_EQ(attr.thread_mode, UCC_THREAD_MULTIPLE);

    ucc_context_config_h config;
    ucc_context_params_t params;
    CHECK_OK(ucc_context_config_read(comm->lib, NULL, &config));
    CHECK_OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS",
                                       test_format("%d", first->size)));
    memset(&params, GARBAGE, sizeof params);
    params.mask = UCC_CONTEXT_PARAM_FIELD_TYPE | UCC_CONTEXT_PARAM_FIELD_OOB;
    params.type = UCC_CONTEXT_SHARED;
    params.oob = store_oob(first);
    CHECK_OK(ucc_context_create(comm->lib, &params, config, &comm->context));
    ucc_context_config_release(config);

    pthread_mutex_init(&comm->lock, NULL);
    pthread_cond_init(&comm->changed, NULL);
    CHECK_EQ(pthread_create(&comm->thread, NULL, progress_in_order, comm), 0);
}

static void comm_destroy(comm_t *comm)
{
    pthread_mutex_lock(&comm->lock);
    comm->stopping = true;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
    pthread_join(comm->thread, NULL);
    CHECK_OK(ucc_context_destroy(comm->context));
    CHECK_OK(ucc_finalize(comm->lib));
    *comm = (comm_t){0};
}

/* ---- Groups ---- */

void group_create(process_group_t *group, comm_t *comm, group_store_t *store, int rank, int size)
{
    ucc_team_params_t params;
    ucc_status_t status;

    *group = (process_group_t){.comm = comm, .store = store, .rank = rank, .size = size};
    group->timeout = 60;
    if (comm->groups++ == 0) {
        comm_create(comm, group);
    }
    memset(&params, GARBAGE, sizeof params);
    params.mask =
        UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_OOB;
    params.ep = rank;
    params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    params.oob = store_oob(group);
    CHECK_OK(ucc_team_create_post(&comm->context, 1, &params, &group->team));
    do {
        status = ucc_team_create_test(group->team);
        CHECK_OK(ucc_context_progress(comm->context));
    } while (status == UCC_INPROGRESS);
    CHECK_OK(status);
    CHECKF(!group->gather_to, "an allgather was not freed");
}

void group_create_engines(process_group_t *group, ucc_ee_type_t type, void *const streams[ENGINES])
{
    for (int i = 0; i < ENGINES; i++) {
        ucc_ee_params_t params = {type, streams[i], sizeof streams[i]};
        CHECK_OK(ucc_ee_create(group->team, &params, &group->engines[i]));
    }
}

void group_destroy(process_group_t *group)
{
    comm_t *comm = group->comm;

    pthread_mutex_lock(&comm->lock);
    while (comm->queue) {
        pthread_cond_wait(&comm->changed, &comm->lock);
    }
    pthread_mutex_unlock(&comm->lock);
    CHECK_OK(ucc_team_destroy(group->team));
    for (int i = 0; i < ENGINES && group->engines[i]; i++) {
        CHECK_OK(ucc_ee_destroy(group->engines[i]));
    }
    if (--comm->groups == 0) {
        comm_destroy(comm);
    }
}

ucc_coll_args_t group_args(const process_group_t *group, ucc_coll_type_t type, uint64_t flags)
{
    ucc_coll_args_t args;

    memset(&args, GARBAGE, sizeof args);
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.coll_type = type;
    args.flags = flags | UCC_COLL_ARGS_FLAG_TIMEOUT;
    args.timeout = group->timeout;
    return args;
}

ucc_coll_args_t group_message_args(const process_group_t *group, ucc_coll_buffer_info_t buffer,
                                   int from, int to, int tag)
{
    ucc_coll_args_t args = group_args(group, UCC_COLL_TYPE_BCAST, 0);

    args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG;
    args.src.info = buffer;
    args.root = args.active_set.start = from;
    args.active_set.stride = to - from;
    args.active_set.size = 2;
    args.tag = (ucc_coll_id_t)tag;
    return args;
}

static void trigger(ucc_ee_h engine, ucc_coll_req_h request)
{
    ucc_ev_t event = {UCC_EVENT_COMPUTE_COMPLETE, NULL, 0, request}, *posted;

    CHECK_OK(ucc_collective_triggered_post(engine, &event));
    CHECK_OK(ucc_ee_get_event(engine, &posted));
    CHECK_EQ(posted->ev_type, UCC_EVENT_COLLECTIVE_POST);
    CHECK_OK(ucc_ee_ack_event(engine, posted));
}

void group_post(process_group_t *group, ucc_coll_args_t *args, int engine, work_t *work)
{
    comm_t *comm = group->comm;

    *work = (work_t){.status = UCC_INPROGRESS};
    CHECK_OK(ucc_collective_init(args, &work->request, group->team));
    memset(args, GARBAGE, sizeof *args);
    if (group->engines[engine]) {
        trigger(group->engines[engine], work->request);
    } else {
        CHECK_OK(ucc_collective_post(work->request));
    }
    pthread_mutex_lock(&comm->lock);
    work_t **last = &comm->queue;
    while (*last) {
        last = &(*last)->next;
    }
    *last = work;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
}

ucc_status_t group_wait(process_group_t *group, work_t *work)
{
    pthread_mutex_lock(&group->comm->lock);
    while (work->status == UCC_INPROGRESS) {
        pthread_cond_wait(&group->comm->changed, &group->comm->lock);
    }
    pthread_mutex_unlock(&group->comm->lock);
    return work->status;
}

ucc_status_t group_run(process_group_t *group, ucc_coll_args_t *args)
{
    work_t work;

    group_post(group, args, ENGINE_COLLECTIVES, &work);
    return group_wait(group, &work);
}
