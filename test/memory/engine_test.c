/* Execution engines of the CPU-thread kind. */
#include "harness/harness.h"

#include <pthread.h>
#include <ucc/api/uccx.h>

typedef struct {
    int32_t input, sum;
    ucc_ev_t event;
} sum_t;

static ucc_ee_h engine_create(const test_rank_t *self)
{
    ucc_ee_h engine;
    CHECK_OK(ucc_ee_create(self->team, &(ucc_ee_params_t){.ee_type = UCC_EE_CPU_THREAD}, &engine));
    return engine;
}

static void sum_init(const test_rank_t *self, sum_t *sum, uint64_t flags)
{
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = flags,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .src.info = {&sum->input, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                            .dst.info = {&sum->sum, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                            .op = UCC_OP_SUM,
                            .timeout = 0.05};

    *sum = (sum_t){-1000, -1, {.ev_type = UCC_EVENT_COMPUTE_COMPLETE}};
    CHECK_OK(ucc_collective_init(&args, &sum->event.req, self->team));
}

static void expect_event(ucc_ee_h engine, ucc_event_type_t type, const sum_t *sum)
{
    ucc_ev_t event;

    CHECK_OK(ucc_ee_wait(engine, &event));
    CHECK_EQ(event.ev_type, type);
    CHECK(event.req == sum->event.req);
}

static void each_waits_for_its_event(test_rank_t *self)
{
    ucc_ee_h engine = engine_create(self);
    sum_t first, second;
    ucc_ev_t *none;

    sum_init(self, &first, 0);
    sum_init(self, &second, 0);
    CHECK_OK(ucc_collective_triggered_post(engine, &first.event));
    CHECK_OK(ucc_collective_triggered_post(engine, &second.event));
    CHECK_STATUS(ucc_collective_triggered_post(engine, &second.event), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(ucc_ee_get_event(engine, &none), UCC_ERR_NOT_FOUND);
    CHECK_STATUS(ucc_ee_wait(engine, &(ucc_ev_t){0}), UCC_ERR_NOT_FOUND);
    CHECK_STATUS(ucc_ee_destroy(engine), UCC_ERR_INVALID_PARAM);

    second.input = 10 + self->rank;
    CHECK_OK(ucc_ee_set_event(engine, &second.event));
    expect_event(engine, UCC_EVENT_COLLECTIVE_POST, &second);
    expect_event(engine, UCC_EVENT_COLLECTIVE_COMPLETE, &second);
    CHECK_EQ(second.sum, 33);
    CHECK_STATUS(ucc_collective_test(first.event.req), UCC_INPROGRESS);

    /* An event without a request is for the oldest, and destroying the engine waits for that. */
    first.input = 1 + self->rank;
    CHECK_OK(ucc_ee_set_event(engine, &(ucc_ev_t){.ev_type = UCC_EVENT_COMPUTE_COMPLETE}));
    CHECK_OK(ucc_ee_destroy(engine));
    CHECK_OK(ucc_collective_test(first.event.req));
    CHECK_EQ(first.sum, 6);
    CHECK_OK(ucc_collective_finalize(first.event.req));
    CHECK_OK(ucc_collective_finalize(second.event.req));
}

TEST(engine, each_collective_waits_for_its_event)
{
    CHECK_CONTAINS(test_team(&(test_job_t){.ranks = 3}, each_waits_for_its_event),
                   "still waits for its event");
}

static void overflow_events(test_rank_t *self)
{
    ucc_ee_h engine = engine_create(self);
    ucc_event_type_t last = 0;
    int taken = 0;
    sum_t sum;

    sum_init(self, &sum, UCC_COLL_ARGS_FLAG_PERSISTENT);
    for (int post = 0; post < 3000; post++) {
        sum.input = post;
        CHECK_OK(ucc_ee_set_event(engine, &sum.event));
        CHECK_OK(ucc_collective_triggered_post(engine, &sum.event));
        CHECK_OK(test_wait(self->context, sum.event.req));
        CHECK_EQ(sum.sum, post);
    }
    CHECK_OK(ucc_collective_finalize(sum.event.req));
    test_team_destroy(self->context, self->team);
    self->team = NULL;
    for (ucc_ev_t *event; ucc_ee_get_event(engine, &event) == UCC_OK; taken++) {
        last = event->ev_type;
        CHECK_OK(ucc_ee_ack_event(engine, event));
    }
    CHECK_EQ(taken, 4097);
    CHECK_EQ(last, UCC_EVENT_OVERFLOW);
    CHECK_OK(ucc_ee_destroy(engine));
}

TEST(engine, events_are_bounded_and_outlive_the_team)
{
    test_team(&(test_job_t){.ranks = 1}, overflow_events);
}

static void time_out_unsignalled(test_rank_t *self)
{
    ucc_ee_h engine = engine_create(self);
    sum_t sum;

    sum_init(self, &sum, UCC_COLL_ARGS_FLAG_TIMEOUT);
    sum.event.ev_type = UCC_EVENT_COLLECTIVE_POST;
    CHECK_STATUS(ucc_collective_triggered_post(engine, &sum.event), UCC_ERR_NOT_IMPLEMENTED);
    CHECK_STATUS(ucc_ee_set_event(engine, &sum.event), UCC_ERR_INVALID_PARAM);
    sum.event.ev_type = UCC_EVENT_COMPUTE_COMPLETE;
    CHECK_OK(ucc_collective_triggered_post(engine, &sum.event));
    CHECK_STATUS(test_wait(self->context, sum.event.req), UCC_ERR_TIMED_OUT);
    expect_event(engine, UCC_EVENT_COLLECTIVE_COMPLETE, &sum);
    CHECK_EQ(sum.sum, -1);
    CHECK_STATUS(ucc_collective_triggered_post(engine, &sum.event), UCC_ERR_TIMED_OUT);
    CHECK_OK(ucc_collective_finalize(sum.event.req));
    CHECK_OK(ucc_ee_destroy(engine));
    CHECK_STATUS(
        ucc_ee_create(self->team, &(ucc_ee_params_t){.ee_type = UCC_EE_ROCM_STREAM}, &engine),
        UCC_ERR_NOT_SUPPORTED);
}

TEST(engine, a_collective_without_its_event_times_out)
{
    test_team(&(test_job_t){.ranks = 1}, time_out_unsignalled);
}

enum { SUMS = 50 };

typedef struct {
    ucc_ee_h engine;
    int rank;
    sum_t sums[SUMS];
} worker_t;

static void *compute(void *argument)
{
    worker_t *worker = argument;

    for (int i = 0; i < SUMS; i++) {
        worker->sums[i].input = i * (worker->rank + 1);
        CHECK_OK(ucc_ee_set_event(worker->engine, &worker->sums[i].event));
    }
    return NULL;
}

static void signal_from_another_thread(test_rank_t *self)
{
    worker_t worker = {.engine = engine_create(self), .rank = self->rank};
    pthread_t thread;

    for (int i = 0; i < SUMS; i++) {
        sum_init(self, &worker.sums[i], 0);
    }
    CHECK_EQ(pthread_create(&thread, NULL, compute, &worker), 0);
    for (int i = 0; i < SUMS; i++) {
        CHECK_OK(ucc_collective_triggered_post(worker.engine, &worker.sums[i].event));
    }
    for (int i = 0; i < SUMS; i++) {
        CHECK_OK(test_wait(self->context, worker.sums[i].event.req));
        CHECK_EQ(worker.sums[i].sum, 3 * i);
        CHECK_OK(ucc_collective_finalize(worker.sums[i].event.req));
    }
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_OK(ucc_ee_destroy(worker.engine));
}

TEST(engine, a_compute_thread_sets_the_events)
{
    test_team(&(test_job_t){.ranks = 2, .thread_mode = UCC_THREAD_MULTIPLE},
              signal_from_another_thread);
}

#if !HAVE_CUDA
TEST(gpu, collectives_and_messages)
{
    test_skip_gpu_without("mc/cuda");
}
#endif
