/* cl/hier in real processes, on simulated hosts and on a machine that is described to hwloc. */
#include "harness/suite.h"
#include "plugin/coll.h"
#include "utils/common.h"

#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HIER_KINDS                                                                                 \
    (TUTTI_COLLS_WITHOUT_DATA | (TUTTI_COLLS_REDUCING & TUTTI_COLLS_ALL) | UCC_COLL_TYPE_BCAST |   \
     UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV)

static test_suite_t hier_suite(test_job_t job)
{
    return (test_suite_t){.job = job,
                          .collectives = HIER_KINDS,
                          .max_bytes = test_is_long() ? 0 : 600000,
                          .parts = test_is_long() ? 0 : ~(unsigned)SUITE_TYPES};
}

/* With sums that are long enough for split_rail, and that divide evenly or not. */
static void run_suite(test_rank_t *self)
{
    test_suite_on(self->arg, self);
    for (unsigned i = 0; i < 4; i++) {
        suite_case_t spec = {UCC_COLL_TYPE_ALLREDUCE,         UCC_DT_INT32,
                             i % 2 ? UCC_OP_AVG : UCC_OP_SUM, .count = 98304 + i / 2,
                             .in_place = i % 3 == 0,          .seed = i};
        test_suite_case(NULL, self, &spec);
    }
}

static void check_all_kinds_ran(const char *trace, bool with_rails)
{
    for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
        if (tutti_coll_kind_in(kind, HIER_KINDS)) {
            CHECK_CONTAINS(trace, test_format("cl/hier %s ran", tutti_coll_kind_names[kind]));
        }
    }
    CHECK_CONTAINS(trace, "by cl/hier rab");
    CHECK_EQ(test_count(trace, "by cl/hier split_rail") > 0, with_rails);
}

static void prepare_hosts(void)
{
#ifndef HAVE_UCX
    test_skip("built without UCX");
#endif
    /* Simulated hosts share the real CPUs. With one CPU each, their ranks know to yield it. */
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
}

static void run_on_hosts(int ranks, int hosts, const int *host_of, bool with_rails)
{
    prepare_hosts();
    test_suite_t suite = hier_suite(
        (test_job_t){.ranks = ranks,
                     .hosts = hosts,
                     .host_of = host_of,
                     .env = {"UCC_STATS=y", "UCC_COLL_TRACE=info", "UCC_CL_HIER_STAGE_SIZE=64K"}});
    suite.job.arg = &suite;
    check_all_kinds_ran(test_team(&suite.job, run_suite), with_rails);
}

TEST(hier, on_two_hosts_of_two)
{
    run_on_hosts(4, 2, NULL, true);
}

TEST(hier, on_hosts_of_three_one_and_two)
{
    run_on_hosts(6, 3, (const int[]){0, 0, 0, 1, 2, 2}, false);
}

TEST(hier, on_hosts_dealt_in_turn)
{
    run_on_hosts(6, 2, (const int[]){0, 1, 0, 1, 0, 1}, true);
}

static void measure_link(test_rank_t *self)
{
    const size_t bytes = 4 * MIB;
    test_suite_case(NULL, self,
                    &(suite_case_t){UCC_COLL_TYPE_ALLREDUCE, UCC_DT_FLOAT32, .count = 1});
    test_barrier();
    uint64_t before = test_link_bytes_sent(self->host);
    test_barrier();
    test_suite_case(NULL, self,
                    &(suite_case_t){UCC_COLL_TYPE_ALLREDUCE, UCC_DT_FLOAT32, .count = bytes / 4});
    test_barrier();
    double vectors = (double)(test_link_bytes_sent(self->host) - before) / bytes;
    if (self->rank == 0) {
        printf("host 0 sent %.3f vectors\n", vectors);
    }
    CHECKF(vectors >= 1 && vectors <= 1.3, "host %d sent %.3f vectors", self->host, vectors);
}

TEST(hier, sends_one_vector_each_way_over_the_link)
{
    prepare_hosts();
    test_team(&(test_job_t){.ranks = 4, .hosts = 2}, measure_link);
    test_team(&(test_job_t){.ranks = 4, .hosts = 2, .host_of = (const int[]){0, 1, 0, 1}},
              measure_link);
}

/* Rank 0 has channels to the other NUMA domain. Containers often forbid any memory policy. */
static void check_placement(const test_rank_t *self)
{
    if (self->rank == 0 && syscall(SYS_get_mempolicy, NULL, NULL, 0, NULL, 0) == 0) {
        CHECK_CONTAINS(test_read_file("/proc/self/numa_maps"), " prefer:");
    }
}

/* Two NUMA domains of two caches of three cores; ranks are dealt to the caches in turn. */
static void run_on_many_cores(test_rank_t *self)
{
    setenv("UCC_SYNTHETIC_CPUS", test_format("%d", self->rank % 4 * 3 + self->rank / 4), 1);
    self->lib = test_lib_create(UCC_THREAD_SINGLE);
    self->context = test_context_create(self->lib, &self->oob);
    self->team = test_team_from_oob(self->context, self->oob);
    run_suite(self);
    check_placement(self);
    test_team_destroy(self->context, self->team);
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
}

static const char *run_synthetic(int ranks, unsigned parts)
{
#ifndef HAVE_HWLOC
    test_skip("built without hwloc");
#endif
    test_suite_t suite =
        hier_suite((test_job_t){.ranks = ranks,
                                .env = {"HWLOC_SYNTHETIC=package:2 [numa] l3:2 core:3 pu:1",
                                        "UCC_TLS=shm,self", "UCC_STATS=y", "UCC_COLL_TRACE=info",
                                        "UCC_CL_HIER_LOG_LEVEL=debug", "UCC_WAIT=sleep"}});
    suite.parts = parts;
    suite.job.arg = &suite;
    return test_spawn(&suite.job, run_on_many_cores);
}

TEST(hier, divides_a_host_with_many_ranks_by_numa_domain_and_cache)
{
    const char *log = run_synthetic(12, SUITE_SIZES | SUITE_OUTSTANDING);
    check_all_kinds_ran(log, true);
    CHECK_CONTAINS(log, "rank 0 of 12 is a member of 3 levels and 3 rails");
    CHECK_CONTAINS(log, "rank 1 of 12 is a member of 2 levels");
    CHECK_CONTAINS(log, "rank 4 of 12 is a member of 1 levels");
}

TEST(hier, leaves_a_host_with_few_ranks_alone)
{
    CHECK_LACKS(run_synthetic(8, SUITE_SAME_BITS), "cl/hier");
}
