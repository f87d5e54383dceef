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
