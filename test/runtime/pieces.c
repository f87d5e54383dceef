/* How tl/shm cuts messages, and which way it fills its buffers. The times here are made up. */
#include "components/tl/shm/advice.h"
#include "components/tl/shm/channel.h"
#include "runtime/calls.h"

TEST(pieces, are_few_and_nearly_equal)
{
    for (size_t bytes = SHM_EAGER_BYTES + 1; bytes < 4 * MIB; bytes += 997) {
        size_t piece = shm_even_piece(bytes, SHM_EAGER_BYTES), count = size_div_up(bytes, piece);
        CHECK(piece <= SHM_EAGER_BYTES && piece % SHM_APART == 0);
        CHECK_EQ(count, size_div_up(bytes, SHM_EAGER_BYTES));
        CHECKF(bytes - (count - 1) * piece > piece * 3 / 4, "%zu bytes end short", bytes);
    }
}

static unsigned count_past_cache(shm_race_t *race, unsigned fills, uint64_t cached_ns)
{
    unsigned count = 0;

    for (unsigned i = 0; i < fills; i++) {
        bool timed, cached = fill_begin(race, &timed);
        if (timed) {
            race_timed(race, cached, SHM_EAGER_BYTES, cached ? cached_ns : 4000);
        }
        count += !cached;
    }
    return count;
}

TEST(pieces, pass_the_caches_while_that_is_twice_as_fast)
{
    shm_race_t race = {0};

    CHECK(count_past_cache(&race, 10000, 7000) < 20);
    CHECK(count_past_cache(&race, 600, 9000) > 300);
    CHECK(count_past_cache(&race, 10000, 9000) > 9900);
    CHECK(count_past_cache(&race, 600, 2000) < 300);
    CHECK(count_past_cache(&race, 10000, 2000) < 20);
}

/* Of a period's calls with a result of `bytes`, those that write it through the caches. */
static unsigned count_cached(size_t setting, tutti_coll_kind_t kind, size_t bytes,
                             uint64_t cached_ns)
{
    shm_context_t context = {.config = &(shm_config_t){.bypass_min = setting},
                             .bypass_min = 4 * MIB};
    tutti_task_t task = {.coll = {.kind = kind},
                         .group = &(tutti_group_t){0},
                         .offer = &(tutti_offer_t){.owner = &(shm_team_t){.context = &context}}};
    unsigned count = 0;

    for (unsigned i = 0; i < 256; i++) {
        shm_lap_t lap = {0};
        count += !bypass_begin(&lap, &task, bytes);
        if (lap.race) {
            race_timed(lap.race, lap.way, lap.bytes, lap.way ? 300000 : cached_ns);
        }
    }
    return count;
}

TEST(pieces, of_a_result_near_the_threshold_go_the_faster_way)
{
    const size_t automatic = TUTTI_CONFIG_SIZE_AUTO;

    CHECK_EQ(count_cached(automatic, TUTTI_COLL_ALLREDUCE, 4 * MIB, 200000), 248);
    CHECK_EQ(count_cached(automatic, TUTTI_COLL_ALLGATHER, 16 * MIB - 1, 400000), 4);
    CHECK_EQ(count_cached(automatic, TUTTI_COLL_ALLREDUCE, 16 * MIB, 200000), 0);
    CHECK_EQ(count_cached(automatic, TUTTI_COLL_BCAST, 4 * MIB, 200000), 0);
    CHECK_EQ(count_cached(4 * MIB, TUTTI_COLL_ALLREDUCE, 4 * MIB, 200000), 0);
}

/* Enough calls of each size for both ways to be timed, and for ranks to settle on their own. */
static void cross_the_threshold(test_rank_t *self)
{
    static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_ALLGATHER,
                                            UCC_COLL_TYPE_ALLTOALLV, UCC_COLL_TYPE_REDUCE_SCATTER};

    for (unsigned i = 0; i < 3 * 14 * TEST_LENGTH(kinds); i++) {
        size_t count = (size_t)17001 << i / (14 * TEST_LENGTH(kinds));
        CHECK_OK(run_one(self->team, kinds[i % TEST_LENGTH(kinds)], count, 0, i));
    }
}

TEST(pieces, of_a_result_near_the_threshold_arrive_whole)
{
    for (int ranks = 2; ranks <= 3; ranks++) {
        test_job_t job = {
            .ranks = ranks,
            .env = {"HWLOC_SYNTHETIC=l3:1(size=524288) l2:4(size=1048576) core:1 pu:1",
                    "UCC_SYNTHETIC_CPUS=0-3", "UCC_WAIT=sleep"}};
        test_team(&job, cross_the_threshold);
    }
}

/* Runs of one size among others, so that every way is timed, and eager buffers pass or stay. */
static void mix_sizes(test_rank_t *self)
{
    static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_BCAST,
                                            UCC_COLL_TYPE_REDUCE,    UCC_COLL_TYPE_ALLGATHER,
                                            UCC_COLL_TYPE_ALLTOALL,  UCC_COLL_TYPE_REDUCE_SCATTER};
    unsigned seed = 7;

    for (unsigned run = 0; run < 240; run++) {
        size_t least = (size_t)100 << rand_r(&seed) % 10, count = least + rand_r(&seed) % least;
        for (int calls = 1 + rand_r(&seed) % 4; calls > 0; calls--) {
            CHECK_OK(run_one(self->team, kinds[run % TEST_LENGTH(kinds)], count, run / 60 % 2,
                             run + calls));
        }
    }
}

TEST(pieces, of_mixed_sizes_arrive_whole)
{
    test_team(&(test_job_t){.ranks = 2}, mix_sizes);
    test_team(&(test_job_t){.ranks = 3}, mix_sizes);
}
