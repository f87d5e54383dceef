/* The three thread modes. */
#include "api/common.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 3, ROUNDS = 48 };

typedef struct {
    test_rank_t member;
    int index, tag;
    pthread_t thread;
} worker_t;

static void run_workers(worker_t *workers, int count, void *(*work)(void *))
{
    for (int i = 0; i < count; i++) {
        CHECK_EQ(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < count; i++) {
        CHECK_EQ(pthread_join(workers[i].thread, NULL), 0);
    }
}

static void *run_collectives(void *data)
{
    const worker_t *worker = data;
    for (int round = 0; round < ROUNDS; round++) {
        static const size_t counts[] = {2, 900, 12000};
        suite_case_t spec = {UCC_BIT((round + worker->index) % 16),
                             UCC_DT_INT32,
                             .count = counts[round % 3],
                             .root = round % worker->member.size,
                             .seed = 100 * worker->index + round,
                             .tag = worker->tag};
        test_suite_case(NULL, &worker->member, &spec);
    }
    return NULL;
}

static void run_in_mode(ucc_thread_mode_t mode, test_rank_fn *body)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = 2, .env = {ON_SHM}, .thread_mode = mode}, body),
                "");
}

TEST(threads, library_reports_the_mode_asked_for)
{
    for (ucc_thread_mode_t mode = UCC_THREAD_SINGLE; mode <= UCC_THREAD_MULTIPLE; mode++) {
        ucc_lib_h lib = test_lib_create(mode);
        ucc_lib_attr_t attr = {.mask = UCC_LIB_ATTR_FIELD_THREAD_MODE};
        CHECK_OK(ucc_lib_get_attr(lib, &attr));
        CHECK_EQ(attr.thread_mode, mode);
        CHECK_OK(ucc_finalize(lib));
    }
}

/* Each thread has a funneled library of its own, and they share only the process. */
static void *own_library(void *data)
{
    worker_t *worker = data;
    test_rank_t *member = &worker->member;
    member->lib = test_lib_create(UCC_THREAD_FUNNELED);
    member->context = test_context_create(member->lib, &member->oob);
    member->team = test_team_from_oob(member->context, member->oob);
    run_collectives(worker);
    test_team_destroy(member->context, member->team);
    CHECK_OK(ucc_context_destroy(member->context));
    CHECK_OK(ucc_finalize(member->lib));
    return NULL;
}

/* Three ranks in a ring, with a thread for each neighbour. */
static void library_for_each_thread(test_rank_t *self)
{
    int next = (self->rank + 1) % 3, previous = (self->rank + 2) % 3;
    worker_t workers[] = {
        {.member = {.rank = 0, .size = 2, .oob = test_oob((int[]){self->rank, next}, 2)}},
        {.member = {.rank = 1, .size = 2, .oob = test_oob((int[]){previous, self->rank}, 2)}},
    };
    run_workers(workers, 2, own_library);
}

TEST(threads, a_funneled_library_each)
{
    CHECK_STREQ(test_spawn(&(test_job_t){.ranks = 3, .env = {ON_SHM}}, library_for_each_thread),
                "");
}

static void team_for_each_thread(test_rank_t *self)
{
    worker_t workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker_t){.member = *self, .index = i};
        workers[i].member.team = test_team_from_oob(self->context, self->oob);
    }
    run_workers(workers, THREADS, run_collectives);
    for (int i = 0; i < THREADS; i++) {
        test_team_destroy(self->context, workers[i].member.team);
    }
}

TEST(threads, a_team_each)
{
    run_in_mode(UCC_THREAD_MULTIPLE, team_for_each_thread);
}

static void tag_for_each_thread(test_rank_t *self)
{
    worker_t workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker_t){.member = *self, .index = i, .tag = 1 + i};
    }
    run_workers(workers, THREADS, run_collectives);
}

TEST(threads, one_team_with_a_tag_each)
{
    run_in_mode(UCC_THREAD_MULTIPLE, tag_for_each_thread);
}

/* As MPI_Comm_dup from several threads: only the id tells the teams apart. */
static void *make_teams(void *data)
{
    const worker_t *worker = data;
    const test_rank_t *self = &worker->member;
    for (int round = 0; round < 8; round++) {
        ucc_team_params_t params = params_of_everyone(self);
        params.mask |= UCC_TEAM_PARAM_FIELD_ID;
        params.id = 10 + worker->index;
        test_rank_t member = *self;
        member.team = test_team_create(self->context, &params);
        test_suite_case(
            NULL, &member,
            &(suite_case_t){UCC_COLL_TYPE_ALLGATHER, .count = 9, .seed = worker->index});
        test_team_destroy(self->context, member.team);
    }
    return NULL;
}

static void teams_made_by_threads(test_rank_t *self)
{
    worker_t workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker_t){.member = *self, .index = i};
    }
    run_workers(workers, THREADS, make_teams);
}

TEST(threads, make_teams_at_once)
{
    run_in_mode(UCC_THREAD_MULTIPLE, teams_made_by_threads);
}

static atomic_bool finished;

static void *progress_until_finished(void *context)
{
    while (!finished) {
        CHECK_OK(ucc_context_progress(context));
        sched_yield();
    }
    return NULL;
}

/* The poster only reads the status, which must carry the results with it. */
static void progress_thread(test_rank_t *self)
{
    enum { COUNT = 5000 };
    static int32_t src[COUNT], dst[COUNT];
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, progress_until_finished, self->context), 0);
    for (int round = 0; round < ROUNDS; round++) {
        int count = round % 2 ? COUNT : 1;
        for (int i = 0; i < count; i++) {
            src[i] = round + i + self->rank;
        }
        ucc_coll_args_t args = sum_args(src, dst, count);
        ucc_coll_req_h request;
        CHECK_OK(ucc_collective_init_and_post(&args, &request, self->team));
        while (ucc_collective_test(request) == UCC_INPROGRESS) {
            sched_yield();
        }
        for (int i = 0; i < count; i++) {
            CHECK_EQ(dst[i], sum_of_ranks(self, round + i));
        }
        CHECK_OK(ucc_collective_test(request));
        CHECK_OK(ucc_collective_finalize(request));
    }
    finished = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

TEST(threads, another_makes_the_progress)
{
    run_in_mode(UCC_THREAD_MULTIPLE, progress_thread);
}
