/* Libraries and contexts. */
#include "api/common.h"

static void several(test_rank_t *self)
{
    enum { CONTEXTS = 4 };
    ucc_lib_h libs[] = {test_lib_create(UCC_THREAD_SINGLE), test_lib_create(UCC_THREAD_MULTIPLE)};
    ucc_context_h contexts[CONTEXTS];
    ucc_team_h teams[CONTEXTS];
    ucc_coll_req_h requests[CONTEXTS];
    int32_t src[CONTEXTS], dst[CONTEXTS];
    for (int i = 0; i < CONTEXTS; i++) {
        ucc_team_params_t params = params_of_everyone(self);
        contexts[i] = test_context_create(libs[i % 2], &self->oob);
        teams[i] = test_team_create(contexts[i], &params);
    }
    for (int step = 0; step < CONTEXTS; step++) {
        int i = (step + self->rank) % CONTEXTS;
        src[i] = 100 * i + self->rank;
        ucc_coll_args_t args = sum_args(&src[i], &dst[i], 1);
        CHECK_OK(ucc_collective_init_and_post(&args, &requests[i], teams[i]));
    }
    for (int i = 0; i < CONTEXTS; i++) {
        CHECK_OK(test_wait(contexts[i], requests[i]));
        CHECK_EQ(dst[i], sum_of_ranks(self, 100 * i));
        CHECK_OK(ucc_collective_finalize(requests[i]));
    }
    /* Each goes on working when the earlier ones, and then a whole library, are gone. */
    for (int step = 0; step < CONTEXTS; step++) {
        int i = step / 2 + step % 2 * 2;
        check_team(contexts[i], teams[i], self->rank, self->size);
        test_team_destroy(contexts[i], teams[i]);
        CHECK_OK(ucc_context_destroy(contexts[i]));
        if (step % 2) {
            CHECK_OK(ucc_finalize(libs[i % 2]));
        }
    }
}

static void several_twice(test_rank_t *self)
{
    several(self);
    several(self);
}

TEST(contexts, several_in_several_libraries)
{
    CHECK_STREQ(test_spawn(&(test_job_t){.ranks = 3, .env = {ON_SHM}}, several_twice), "");
}

static ucc_context_h hooked_context;
static ucc_status_t (*plain_test)(void *request);

static ucc_status_t test_with_progress(void *request)
{
    CHECK_OK(ucc_context_progress(hooked_context));
    return plain_test(request);
}

/* OpenSHMEM's OOB drives MPI, whose progress hook calls back into the library. */
static void reentrant_oob(test_rank_t *self)
{
    ucc_oob_coll_t oob = self->oob;
    hooked_context = self->context;
    plain_test = oob.req_test;
    oob.req_test = test_with_progress;
    ucc_team_h team = test_team_from_oob(self->context, oob);
    check_team(self->context, team, self->rank, self->size);
    test_team_destroy(self->context, team);
}

TEST(contexts, oob_may_call_progress)
{
    for (ucc_thread_mode_t mode = UCC_THREAD_SINGLE; mode <= UCC_THREAD_MULTIPLE; mode++) {
        test_team(&(test_job_t){.ranks = 3, .env = {ON_SHM}, .thread_mode = mode}, reentrant_oob);
    }
}

/* A rank that has finished may stay out of the library for as long as it likes. */
static void no_later_progress(test_rank_t *self)
{
    ucc_team_params_t params = params_of_everyone(self);
    ucc_team_h team = test_team_create(self->context, &params);
    test_barrier();
    for (int i = 0; i < 16 * 3; i++) {
        static const size_t counts[] = {1, 1500, 70000};
        suite_case_t spec = {UCC_BIT(i / 3), UCC_DT_INT32, .count = counts[i % 3], .seed = i};
        test_suite_case(NULL, self, &spec);
        test_barrier();
    }
    for (int rank = 0; rank < self->size; rank++) {
        if (rank == self->rank) {
            test_team_destroy(self->context, team);
        }
        test_barrier();
    }
}

TEST(contexts, peers_need_no_later_progress)
{
    run_quietly(3, no_later_progress);
}

TEST(library, version_and_status_texts)
{
    unsigned major, minor, release;
    ucc_get_version(&major, &minor, &release);
    CHECK_EQ(UCC_VERSION(major, minor), UCC_API_VERSION);
    CHECK_STREQ(test_format("%u.%u.%u", major, minor, release), UCC_VERSION_STRING);
    CHECK_STREQ(ucc_get_version_string(), UCC_VERSION_STRING);
    CHECK_STREQ(ucc_status_string(UCC_OK), "Success");
    CHECK_STREQ(ucc_status_string(UCC_ERR_INVALID_PARAM), "Invalid parameter");
    CHECK_STREQ(ucc_status_string(UCC_ERR_TIMED_OUT), "Timeout expired");
    CHECK_CONTAINS(ucc_status_string((ucc_status_t)-57), "Unknown error");
}
