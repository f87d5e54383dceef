/* The paths of tl/shm that the default settings seldom take. */
#include "harness/suite.h"
#include "runtime/calls.h"

static void run_suite(int ranks, uint64_t collectives, const char *first, const char *second)
{
    test_note("%d ranks with %s", ranks, first);
    test_suite(&(test_suite_t){.job = {.ranks = ranks, .env = {first, second}},
                               .parts = SUITE_SIZES | SUITE_OUTSTANDING,
                               .collectives = collectives});
}

TEST(shm, each_native_algorithm_at_every_size)
{
    run_suite(3, 0, "UCC_TL_SHM_TUNE=@direct", NULL);
    run_suite(2, 0, "UCC_TL_SHM_TUNE=@single_copy#allreduce:@sliced",
              "UCC_TL_SHM_SINGLE_COPY_MIN=0");
    run_suite(4, 0, "UCC_TL_SHM_TUNE=@single_copy#allreduce:@sliced",
              "UCC_TL_SHM_SINGLE_COPY_MIN=0");
}

TEST(shm, a_chain_at_every_size_and_of_every_type)
{
    const uint64_t kinds = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE;

    run_suite(2, kinds, "UCC_TL_SHM_TUNE=@chain", NULL);
    run_suite(4, kinds, "UCC_TL_SHM_TUNE=@chain", "UCC_TL_SHM_BYPASS_CACHE_MIN=1");
    test_suite_t suite = {
        .job = {.ranks = 6, .env = {"UCC_TL_SHM_TUNE=@chain", "UCC_COLL_TRACE=info"}},
        .collectives = kinds};
    CHECK_CONTAINS(test_suite(&suite), "by tl/shm chain");
}

TEST(shm, halves_at_every_size_and_of_every_type)
{
    test_suite_t suite = {
        .job = {.ranks = 2, .env = {"UCC_TL_SHM_TUNE=@halves", "UCC_COLL_TRACE=info"}},
        .collectives = UCC_COLL_TYPE_ALLREDUCE};

    CHECK_CONTAINS(test_suite(&suite), "by tl/shm halves");
    run_suite(2, UCC_COLL_TYPE_ALLREDUCE, "UCC_TL_SHM_TUNE=@halves",
              "UCC_TL_SHM_BYPASS_CACHE_MIN=1");
}

TEST(shm, results_written_past_the_caches)
{
    run_suite(2, 0, "UCC_TL_SHM_BYPASS_CACHE_MIN=1", NULL);
    run_suite(3, UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_ALLTOALLV, "UCC_TL_SHM_BYPASS_CACHE_MIN=1",
              NULL);
}

/* Strips are cut to the result's cache lines, but never through an element. */
static void reduce_in_strips(test_rank_t *self)
{
    static const ucc_datatype_t datatypes[] = {UCC_DT_INT8, UCC_DT_FLOAT16, UCC_DT_FLOAT32,
                                               UCC_DT_INT128, UCC_DT_FLOAT128_COMPLEX};
    static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_REDUCE,
                                            UCC_COLL_TYPE_REDUCE_SCATTERV};

    for (unsigned i = 0; i < 4 * TEST_LENGTH(datatypes) * TEST_LENGTH(kinds); i++) {
        test_suite_case(NULL, self,
                        &(suite_case_t){kinds[i % TEST_LENGTH(kinds)],
                                        datatypes[i % TEST_LENGTH(datatypes)], .count = 20011 + i,
                                        .misaligned = i % 4 > 0, .seed = i});
    }
}

TEST(shm, reductions_past_the_caches_at_odd_addresses)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TL_SHM_BYPASS_CACHE_MIN=1"}},
              reduce_in_strips);
}

TEST(shm, the_narrowest_and_the_widest_pipeline)
{
    run_suite(3, 0, "UCC_TL_SHM_WINDOW=1", "UCC_TL_SHM_BOUNCE_SIZE=8K");
    run_suite(3, 0, "UCC_TL_SHM_WINDOW=64", "UCC_TL_SHM_BOUNCE_SIZE=100000");
}

/* Readers advise single copy from their 21st message of a size on, at least for a few. */
enum { ADVISED_ROUNDS = 600, ADVISED_COUNT = 10000 };

/* The root ends, and frees its buffer, before its reader comes. */
static void read_after_the_root_has_ended(test_rank_t *self)
{
    for (unsigned round = 0; round < ADVISED_ROUNDS; round++) {
        if (self->rank == 1) {
            test_barrier();
        }
        CHECK_OK(run_one(self->team, UCC_COLL_TYPE_BCAST, ADVISED_COUNT, 0, round));
        if (self->rank == 0) {
            test_barrier();
        }
        test_barrier();
    }
}

TEST(shm, an_optional_rendezvous_never_makes_a_root_wait_for_its_reader)
{
    test_team(&(test_job_t){.ranks = 2}, read_after_the_root_has_ended);
}

/* Readers come up to twice as late as a sender's patience, so that taking races with revoking. */
static void race_for_offers(test_rank_t *self)
{
    static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_BCAST, UCC_COLL_TYPE_ALLTOALL,
                                            UCC_COLL_TYPE_SCATTERV, UCC_COLL_TYPE_GATHER,
                                            UCC_COLL_TYPE_ALLGATHER};

    for (unsigned round = 0; round < 5 * ADVISED_ROUNDS; round++) {
        call_t *call = call_new(self->team, kinds[round % TEST_LENGTH(kinds)], ADVISED_COUNT,
                                (int)(round / 3 % 2), round);
        test_barrier();
        double until = test_now() + (round / 7 % 2 == (unsigned)self->rank) * (round % 41) * 1e-6;
        while (test_now() < until) {
        }
        CHECK_OK(call_run(call, self->team));
    }
}

TEST(shm, optional_rendezvous_are_taken_or_withdrawn_but_not_both)
{
    test_team(&(test_job_t){.ranks = 2}, race_for_offers);
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TL_SHM_WINDOW=1"}}, race_for_offers);
}

enum { HOGS = 200 };

/* Rank 2 looks away while it holds all of rank 0's bounce buffers; ranks 0 and 1 must still get on.
 */
static void work_without_bounce_buffers(test_rank_t *self)
{
    static const int pair[] = {0, 1};
    ucc_team_h small = self->rank < 2 ? test_team_from_oob(self->context, test_oob(pair, 2)) : NULL;
    ucc_coll_req_h requests[HOGS];
    call_t *calls[HOGS];
    atomic_int *done = self->arg;

    while (self->rank == 2 && *done < 2) {
        test_sleep(0.01);
    }
    for (unsigned i = 0; i < HOGS; i++) {
        calls[i] = call_new(self->team, UCC_COLL_TYPE_ALLGATHER, i % 4 ? 30000 : 900, 0, i);
        requests[i] = call_post(calls[i], self->team);
    }
    if (small) {
        for (int bit = 0; bit < 16; bit++) {
            CHECK_OK(run_one(small, UCC_BIT(bit), 150000, bit % 2, bit));
        }
        CHECK_OK(ucc_team_destroy(small));
        ++*done;
    }
    for (unsigned i = HOGS; i-- > 0;) {
        CHECK_OK(call_finish(calls[i], requests[i]));
    }
}

TEST(shm, a_rank_that_looks_away_holds_up_nobody_else)
{
    test_team(&(test_job_t){.ranks = 3, .arg = test_shared(sizeof(atomic_int))},
              work_without_bounce_buffers);
}

/* Rank 0 has handed out all its buffers, in calls that the others have yet to post. */
static void sum_without_buffers(test_rank_t *self)
{
    ucc_coll_req_h requests[HOGS];
    call_t *calls[HOGS];

    for (unsigned i = 0; i < HOGS; i++) {
        calls[i] = call_new(self->team, UCC_COLL_TYPE_BCAST, 5000, 0, i);
        CHECK_OK(ucc_collective_init(&calls[i]->args, &requests[i], self->team));
        if (self->rank == 0) {
            CHECK_OK(ucc_collective_post(requests[i]));
        }
    }
    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, 100003, 0, 1));
    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_REDUCE, 100003, self->size - 1, 2));
    for (unsigned i = 0; i < HOGS; i++) {
        if (self->rank != 0) {
            CHECK_OK(ucc_collective_post(requests[i]));
        }
        CHECK_OK(call_finish(calls[i], requests[i]));
    }
}

TEST(shm, a_chain_needs_no_bounce_buffer)
{
    test_team(&(test_job_t){.ranks = 5, .env = {"UCC_TL_SHM_TUNE=@chain"}}, sum_without_buffers);
}

TEST(shm, halves_need_no_eager_buffer)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TL_SHM_TUNE=@halves"}}, sum_without_buffers);
}

/* Ranks try both ways within a dozen calls, and may then keep to different ones. */
static void race_both_ways(test_rank_t *self)
{
    static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_ALLTOALL,  UCC_COLL_TYPE_ALLTOALLV,
                                            UCC_COLL_TYPE_SCATTER,   UCC_COLL_TYPE_SCATTERV,
                                            UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_ALLGATHERV};

    for (unsigned i = 0; i < 16 * TEST_LENGTH(kinds); i++) {
        CHECK_OK(run_one(self->team, kinds[i / 16], 500001, 1, i));
    }
}

TEST(shm, large_blocks_go_either_way_while_both_are_timed)
{
    test_team(&(test_job_t){.ranks = 2}, race_both_ways);
}

/* Record numbers are 16 bits wide. */
static void go_round_many_times(test_rank_t *self)
{
    for (int32_t i = 0; i < 70000; i++) {
        int32_t words[40] = {[0] = self->rank ? -1 : i, [39] = self->rank ? -1 : ~i};
        ucc_coll_args_t args = {
            .coll_type = UCC_COLL_TYPE_BCAST,
            .src.info = {words, i % 3 ? 40 : 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST}};
        CHECK_OK(uccx_run(&args, self->team));
        CHECK(words[0] == i && words[39] == (i % 3 || !self->rank ? ~i : -1));
    }
}

TEST(shm, a_root_that_runs_ahead_for_long)
{
    test_team(&(test_job_t){.ranks = 2}, go_round_many_times);
}

/* Of System V segments, apart from the largest, which is the rank's own. */
static size_t mapped_of_peers(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    size_t total = 0, largest = 0;
    char line[512], *end;

    CHECK(maps);
    while (fgets(line, sizeof line, maps)) {
        size_t from = strtoull(line, &end, 16), bytes = strtoull(end + 1, NULL, 16) - from;
        if (strstr(line, "/SYSV")) {
            total += bytes;
            largest = bytes > largest ? bytes : largest;
        }
    }
    fclose(maps);
    return total - largest;
}

static void measure_mappings(test_rank_t *self)
{
    const size_t per_peer = 64 * 16 * 1024 + 512 * 1024; /* its bounce buffers, and one pair */
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_h context = test_context_create(lib, &self->oob);

    CHECK(mapped_of_peers() < per_peer);
    test_barrier();
    ucc_team_h team = test_team_from_oob(context, self->oob);
    CHECK_OK(run_one(team, UCC_COLL_TYPE_ALLTOALL, 5000, 0, 1));
    CHECK(mapped_of_peers() > per_peer && mapped_of_peers() < self->size * per_peer);
    test_team_destroy(context, team);
    CHECK_OK(ucc_context_destroy(context));
    CHECK_OK(ucc_finalize(lib));
    CHECK_EQ(mapped_of_peers(), 0);
}

TEST(shm, mappings_follow_the_peers_in_use)
{
    test_spawn(&(test_job_t){.ranks = 8, .env = {"UCC_TL_SHM_BOUNCE_SIZE=16K"}}, measure_mappings);
}

/* Enough calls to time each way, and to go on in the faster. */
static void exchange_many_times(test_rank_t *self)
{
    for (unsigned i = 0; i < 40; i++) {
        CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLTOALL, 1 << 17, 0, i));
        CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLGATHER, 1 << 17, 0, i));
    }
}

TEST(shm, exchanges_are_right_while_both_ways_are_timed)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TL_SHM_TUNE=@single_copy"}},
              exchange_many_times);
}
