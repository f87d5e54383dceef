/* Which component and algorithm run, and how users are told. */
#include "runtime/calls.h"

static const char *choice_for(ucc_team_h team, ucc_coll_type_t kind, size_t count)
{
    call_t *call = call_new(team, kind, count, 0, 0);
    ucc_coll_req_h request = call_post(call, team);
    const char *component, *algorithm;

    uccx_request_choice(request, &component, &algorithm);
    CHECK_OK(call_finish(call, request));
    return test_format("%s %s", component, algorithm);
}

static void follow_rules(test_rank_t *self)
{
    ucc_team_h team = self->team;

    CHECK_STREQ(choice_for(team, UCC_COLL_TYPE_ALLREDUCE, 255), "tl/shm direct");
    CHECK_STREQ(choice_for(team, UCC_COLL_TYPE_ALLREDUCE, 256), "tl/shm ring");
    CHECK_STREQ(choice_for(team, UCC_COLL_TYPE_ALLREDUCE, 511), "tl/shm ring");
    CHECK_STREQ(choice_for(team, UCC_COLL_TYPE_ALLREDUCE, 100000), "tl/shm sliced");
    CHECK_STREQ(choice_for(team, UCC_COLL_TYPE_ALLREDUCE, 0), "core empty");
    CHECK_STREQ(choice_for(team, UCC_COLL_TYPE_BCAST, 5), "tl/shm direct");
    CHECK_STREQ(choice_for(team, UCC_COLL_TYPE_REDUCE, 5), "tl/shm knomial");
    CHECK_STATUS(run_one(team, UCC_COLL_TYPE_ALLTOALL, 5, 0, 0), UCC_ERR_NOT_SUPPORTED);
    CHECK_STREQ(choice_for(team, UCC_COLL_TYPE_BARRIER, 0), "tl/shm direct");
}

TEST(selection, follows_tune_rules_and_shows_in_traces_and_statistics)
{
    test_job_t job = {.ranks = 3,
                      .env = {"UCC_TL_SHM_TUNE=allreduce:1k-2k:@ring#bcast:[4-inf]:@knomial#reduce:"
                              "[3]:@knomial#alltoall:0",
                              "UCC_TLS=shm", "UCC_COLL_TRACE=info", "UCC_STATS=y"}};
    const char *log = test_team(&job, follow_rules);

    CHECK_CONTAINS(log,
                   "coll_init: allreduce #1 on team 0, rank 0 of 3: allreduce of 256 int32 (sum), "
                   "host to host memory, by tl/shm ring");
    CHECK_EQ(test_count(log, "coll_init"), 8);
    CHECK_LACKS(log, "coll_post");
    CHECK_EQ(test_count(log, "tl/shm allreduce ran 4 refused 0"), 3);
    CHECK_EQ(test_count(log, "core alltoall ran 0 refused 1"), 3);
}

static const char *explain(ucc_coll_type_t kind, size_t bytes, uint32_t ranks, uint32_t nodes)
{
    char *text;

    CHECK_OK(uccx_explain(kind, UCC_MEMORY_TYPE_HOST, bytes, ranks, nodes, &text));
    const char *kept = test_format("%s", text);
    free(text);
    CHECK_EQ(test_count(kept, "CHOSEN"), 1);
    return kept;
}

TEST(selection, is_explained)
{
    char *text;

    CHECK_CONTAINS(explain(UCC_COLL_TYPE_BCAST, 8, 1, 1),
                   "tl/self  copy               score 50   CHOSEN");
    const char *usual = explain(UCC_COLL_TYPE_ALLREDUCE, 1 << 20, 4, 1);
    CHECK_CONTAINS(usual, "tl/shm   sliced             score 40   CHOSEN: the highest score");
    CHECK_CONTAINS(usual,
                   "tl/shm   direct             score 40   for this job tl/shm uses it from 0 to");
    setenv("UCC_TL_SHM_TUNE", "allreduce:@ring", 1);
    CHECK_CONTAINS(explain(UCC_COLL_TYPE_ALLREDUCE, 1 << 20, 4, 1),
                   "ring               score 40   CHOSEN: a TUNE rule names it");
    CHECK_STATUS(uccx_explain(UCC_COLL_TYPE_BCAST, UCC_MEMORY_TYPE_HOST, 8, 2, 3, &text),
                 UCC_ERR_INVALID_PARAM);
}

static void repeat_refused_calls(test_rank_t *self)
{
    for (unsigned round = 0; round < 50; round++) {
        CHECK_STATUS(run_one(self->team, UCC_COLL_TYPE_BCAST, 4, 0, round), UCC_ERR_NOT_SUPPORTED);
        CHECK_CONTAINS(uccx_last_error(), "no component takes");
    }
    test_barrier();
    CHECK_OK(uccx_team_abort(self->team, "enough"));
    for (unsigned round = 0; round < 50; round++) {
        CHECK_STATUS(run_one(self->team, UCC_COLL_TYPE_BARRIER, 0, 0, round), UCC_ERR_NO_MESSAGE);
        CHECK_CONTAINS(uccx_last_error(), "enough");
    }
}

TEST(selection, a_disabled_call_and_a_failed_team_log_once)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_CL_BASIC_TUNE=bcast:0"}};
    const char *log = test_team(&job, repeat_refused_calls);

    CHECK_EQ(test_count(log, "no component takes"), 2);
    CHECK_EQ(test_count(log, "enough"), 2);
}
