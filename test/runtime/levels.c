/* Deaths and mismatches in a busy team that runs by levels, where few ranks hear of each other. */
#include "runtime/calls.h"

/* Large enough for rails, so a rank that passes another count runs other stages altogether. */
enum { RANKS = 24, SMALL = 9, LARGE = 100000 };

typedef struct {
    int culprit;
    size_t count, culprits_count; /* with 0 it dies */
    atomic_int done;
} fault_t;

static void suffer(test_rank_t *self)
{
    fault_t *fault = self->arg;

    setenv("UCC_SYNTHETIC_CPUS", test_format("%d", self->rank), 1);
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_h context = test_context_create(lib, &self->oob);
    ucc_team_h team = test_team_from_oob(context, self->oob);
    for (unsigned i = 0; i < 17; i++) {
        CHECK_OK(run_one(team, UCC_COLL_TYPE_ALLREDUCE, SMALL, 0, i));
    }
    test_barrier();
    size_t count = self->rank == fault->culprit ? fault->culprits_count : fault->count;
    if (count == 0) {
        die();
    }
    CHECK(run_one(team, UCC_COLL_TYPE_ALLREDUCE, count, 0, 0) < 0);
    CHECK_CONTAINS(uccx_team_error(team), test_format("rank %d ", fault->culprit));
    CHECK_CONTAINS(uccx_team_error(team), fault->culprits_count ? "the count differs" : "has died");
    meet(context, &fault->done, RANKS - !fault->culprits_count);
    test_team_destroy(context, team);
    CHECK_OK(ucc_context_destroy(context));
    CHECK_OK(ucc_finalize(lib));
}

static void run(int culprit, size_t count, size_t culprits_count)
{
    fault_t *fault = test_shared(sizeof *fault);
    test_job_t job = {.ranks = RANKS,
                      .arg = fault,
                      .killed = culprits_count ? 0 : UINT64_C(1) << culprit,
                      .env = {"HWLOC_SYNTHETIC=package:2 group:2 [numa] l3:2 core:3 pu:1",
                              "UCC_TLS=shm,self", "UCC_WAIT=sleep", "UCC_CL_HIER_LOG_LEVEL=debug"}};

#ifndef HAVE_HWLOC
    test_skip("built without hwloc");
#endif
    *fault = (fault_t){culprit, count, culprits_count};
    CHECK_CONTAINS(test_spawn(&job, suffer), "rank 0 of 24 is a member of 4 levels and 4 rails");
}

/* Rank 12 leads a socket, and rank 22 nothing. */
TEST(levels, name_a_death_to_all)
{
    run(12, SMALL, 0);
    run(22, SMALL, 0);
    run(22, LARGE, 0);
}

TEST(levels, name_a_mismatch_to_all)
{
    run(22, SMALL, SMALL + 1);
    run(12, SMALL, LARGE);
    run(22, LARGE, SMALL);
    run(22, LARGE, LARGE + 1);
}
