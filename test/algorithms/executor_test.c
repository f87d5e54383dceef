/* The executor and the pipeline, on the simulated transport and device. */
#include "algorithms/sides.h"
#include "algorithms/sim_case.h"

#define BASIC "cl/basic"
#define HIER "cl/hier"
#define ALL_RANKS UINT64_MAX

typedef void method_test_t(sim_case_t spec);

static void for_each_method(method_test_t *test)
{
    static const char *const layers[] = {BASIC, HIER};
    for (unsigned layer = 0; layer < TEST_LENGTH(layers); layer++) {
        const tutti_method_t *method;
        for (unsigned i = 0; (method = sim_layer(layers[layer])->method(i)); i++) {
            for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
                if (tutti_coll_kind_in(kind, method->kinds)) {
                    test((sim_case_t){.layer = layers[layer],
                                      .algorithm = method->name,
                                      .kind = kind,
                                      .seed = sim.random});
                }
            }
        }
    }
}

static void set_fragments(size_t bytes, unsigned window)
{
    sim_set(BASIC, "FRAGMENT_SIZE", bytes);
    sim_set(BASIC, "FRAGMENT_WINDOW", window);
    sim_set(HIER, "STAGE_SIZE", 2 * bytes);
    sim_set(HIER, "STAGE_WINDOW", window);
}

/* Three hosts of two ranks, dealt in turn. */
static void six_ranks_create(sim_case_t *spec)
{
    static const tutti_place_t places[] = {{.host = 0}, {.host = 1}, {.host = 2},
                                           {.host = 0}, {.host = 1}, {.host = 2}};
    spec->size = TEST_LENGTH(places);
    spec->root = tutti_coll_kind_in(spec->kind, TUTTI_COLLS_ROOTED) ? 4 : 0;
    sim_team_create(spec->size, places);
}

/* Domains dealt in blocks, in turn or at random; the first two ranks always share theirs. */
static void random_team_create(tutti_rank_t size)
{
    tutti_place_t places[SIM_MAX_RANKS];
    tutti_rank_t n_hosts = 1 + sim_random(4), n_caches = 4 * n_hosts, manner = sim_random(3);
    for (tutti_rank_t rank = 0; rank < size; rank++) {
        tutti_rank_t cache = manner == 0   ? rank * n_caches / size
                             : manner == 1 ? rank % n_hosts * 4 + rank / n_hosts % 2
                                           : sim_random(n_caches);
        places[rank] = (tutti_place_t){
            .host = 9 - cache / 4, .socket = cache % 4 / 3, .numa = cache % 4 / 2, .l3 = cache % 4};
    }
    sim_set(HIER, "FLAT_SIZE", 1 + sim_random(8));
    sim_team_create(size, places);
}

static uint64_t random_ranks(void)
{
    uint64_t manner = sim_random(3);
    return manner == 0 ? 0 : manner == 1 ? ALL_RANKS : sim_random(ALL_RANKS);
}

/* Each case runs on host memory and then again with other local facts, for the same messages. */
static void random_cases(sim_case_t spec)
{
    unsigned n_cases = test_is_long() ? 1000 : test_is_sanitized() ? 20 : 60, n_ran = 0;
    for (unsigned i = 0; n_ran < n_cases; i++) {
        CHECKF(i < 20 * n_cases, "it declines nearly everything");
        spec.seed = sim_random(ALL_RANKS);
        spec.size = 1 + sim_random(i % 8 == 0 ? 32 : 12);
        spec.root = tutti_coll_kind_in(spec.kind, TUTTI_COLLS_ROOTED) ? sim_random(spec.size) : 0;
        spec.count = 1 + sim_random(i % 3 == 0 ? 8 : 1500 / spec.size);
        spec.count = i % 7 == 1 ? 256 : spec.count;
        spec.average = sim_random(2);
        spec.users_type = spec.size > 1 && sim_random(4) == 0;
        spec.reposts = sim_random(4) == 0;
        spec.in_place = spec.on_device = 0;
        set_fragments(sim_random(2) ? 256 : 64 * KIB, 1 + sim_random(4));
        sim_set(BASIC, "KN_RADIX", 2 + sim_random(7));
        sim_set(BASIC, "PAIRWISE_WINDOW", 1 + sim_random(8));
        sim_set(BASIC, "HOST_REDUCE_SIZE", 0);
        random_team_create(spec.size);

        sim.transcript = 0;
        ucc_status_t status = sim_case_run(&spec);
        CHECK(status == UCC_OK || status == UCC_ERR_NOT_SUPPORTED);
        n_ran += status == UCC_OK;

        uint64_t transcript = sim.transcript;
        sim.transcript = 0;
        sim.takes_device = sim_random(3) == 0;
        spec.in_place = random_ranks();
        spec.on_device = random_ranks();
        CHECK_STATUS(sim_case_run(&spec), status);
        CHECK_EQ(sim.transcript, transcript);
        sim_team_destroy();
    }
}

TEST(executor, is_right_whatever_the_timing_and_the_memory)
{
    test_set_timeout(test_is_long() ? 1200 : 120);
    for_each_method(random_cases);
}

static size_t peak_bytes(sim_case_t spec, size_t count)
{
    spec.count = count;
    sim.peak_bytes = 0;
    CHECK_OK(sim_case_run(&spec));
    return sim.peak_bytes;
}

static void bounded_scratch(sim_case_t spec)
{
    six_ranks_create(&spec);
    spec.in_place = 0x15;
    spec.on_device = 0x0f;
    sim.longest_message = 0;
    uint64_t timing = sim.random;
    size_t small = peak_bytes(spec, 8 * KIB);
    sim.random = timing;
    CHECK(peak_bytes(spec, 64 * KIB) < small + small / 2);
    CHECK(sim.longest_message <= KIB + 64);
    sim_team_destroy();
}

TEST(executor, needs_no_more_memory_for_longer_messages)
{
    set_fragments(KIB, 2);
    for_each_method(bounded_scratch);
}

static void interruptions(sim_case_t spec)
{
    six_ranks_create(&spec);
    spec.count = 300;
    spec.on_device = 0x33;
    for (unsigned nth = 1;; nth += 1 + nth / 8) {
        sim.fail_allocation = nth;
        ucc_status_t status = sim_case_run(&spec);
        CHECK_STATUS(status, sim.fail_allocation > 0 ? UCC_OK : UCC_ERR_NO_MEMORY);
        if (status == UCC_OK) {
            break;
        }
    }
    sim.fail_allocation = 0;
    for (spec.cancel_after = 1; sim_case_run(&spec) != UCC_OK;) {
        spec.cancel_after += 1 + spec.cancel_after / 2;
    }
    sim_team_destroy();
}

TEST(executor, leaves_nothing_behind_when_cancelled_or_out_of_memory)
{
    set_fragments(256, 3);
    sim_set(BASIC, "HOST_REDUCE_SIZE", 0);
    for_each_method(interruptions);
}

TEST(executor, notices_any_difference_in_a_pairs_lengths)
{
    static const char *const names[] = {"pairwise", "bruck"};
    static const long errors[] = {-256, -1, 1, 256};
    set_fragments(256, 2);
    sim_team_create(3, NULL);
    for (unsigned i = 0; i < 2 * TEST_LENGTH(errors); i++) {
        sim_case_t spec = {BASIC, names[i % 2], TUTTI_COLL_ALLTOALLV,
                           3,     .count = 512, .misjudged = errors[i / 2]};
        while (tutti_hash_mix(spec.seed, 3) % 4 !=
               1) { /* so that the block is just two fragments */
            spec.seed++;
        }
        CHECK_STATUS(sim_case_run(&spec), UCC_ERR_INVALID_PARAM);
    }
    sim_team_destroy();
}

TEST(executor, names_the_ranks_that_it_waits_for)
{
    sim_case_t spec = {BASIC, "linear", TUTTI_COLL_FANIN, .absent = 1 << 3, .cancel_after = 1000};
    six_ranks_create(&spec);
    spec.absent |= 1 << spec.root; /* the others wait for it, unless their sends were buffered */
    CHECK_STATUS(sim_case_run(&spec), UCC_ERR_TIMED_OUT);
    CHECK_EQ(sim.blockers, 1 << spec.root);

    sim.blockers = 0;
    spec = (sim_case_t){HIER, "2step", TUTTI_COLL_FANIN, 6, .absent = 1 << 3, .cancel_after = 1000};
    CHECK_STATUS(sim_case_run(&spec), UCC_ERR_TIMED_OUT);
    CHECK_EQ(sim.blockers & ~1, 1 << 3);
    sim_team_destroy();
}

TEST(executor, reduces_on_the_device_above_a_size)
{
    sim_team_create(3, NULL);
    sim_case_t spec = {BASIC, "ring",           TUTTI_COLL_ALLREDUCE,
                       3,     .count = 4 * KIB, .on_device = ALL_RANKS};
    sim.takes_device = true;
    CHECK_STATUS(sim_case_run(&spec), UCC_ERR_NOT_SUPPORTED);
    CHECK_EQ(sim.n_device_reductions, 0);
    spec.count++;
    CHECK_OK(sim_case_run(&spec));
    CHECK_EQ(sim.n_device_reductions, 3 * 2);
    sim_team_destroy();
}

TEST(defaults, take_every_call_and_keep_a_users_operation_in_order)
{
    static const tutti_rank_t sizes[] = {2, 5, 11, 20};
    for (unsigned i = 0; i < TEST_LENGTH(sizes); i++) {
        sim_team_create(sizes[i], NULL);
        for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
            for (size_t count = 1; count * sizes[i] <= 200 * KIB; count *= 96) {
                CHECK_OK(sim_case_run(&(sim_case_t){BASIC, NULL, kind, sizes[i], .count = count,
                                                    .users_type = true}));
            }
        }
        sim_team_destroy();
    }
}

TEST(defaults, send_one_message_each_way_between_two_ranks)
{
    sim_team_create(2, NULL);
    for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
        sim.n_messages = 0;
        CHECK_OK(sim_case_run(&(sim_case_t){BASIC, NULL, kind, 2, .count = 1000}));
        CHECK(sim.n_messages <= (tutti_coll_kind_in(kind, TUTTI_COLLS_ROOTED) ? 1 : 2));
    }
    sim_team_destroy();
}

TEST(hier, crosses_between_hosts_no_more_than_it_must)
{
    static const struct {
        tutti_coll_kind_t kind;
        const char *algorithm;
        size_t bytes;
    } cases[] = {
        {TUTTI_COLL_ALLREDUCE, "rab", 4 * 24000},
        {TUTTI_COLL_ALLREDUCE, "split_rail", 4 * 24000},
        {TUTTI_COLL_BCAST, "2step", 2 * 6000},
        {TUTTI_COLL_REDUCE, "2step", 2 * 24000 + 24000 * 2 / 3},
        {TUTTI_COLL_ALLGATHER, "gab", 2 * 6 * 6000},
        {TUTTI_COLL_REDUCE_SCATTER, "rrs", 2 * 6 * 24000},
    };
    for (unsigned i = 0; i < TEST_LENGTH(cases); i++) {
        sim_case_t spec = {HIER, cases[i].algorithm, cases[i].kind, .count = 6000};
        six_ranks_create(&spec);
        sim.bytes_between_hosts = 0;
        CHECK_OK(sim_case_run(&spec));
        CHECKF(sim.bytes_between_hosts <= cases[i].bytes + 256, "%zu bytes crossed",
               sim.bytes_between_hosts);
        sim_team_destroy();
    }
}

TEST(hier, takes_fragments_across_in_order)
{
    sim_case_t spec = {HIER, "rab", TUTTI_COLL_ALLREDUCE, .count = 20000};
    set_fragments(256, 4);
    six_ranks_create(&spec);
    CHECK_OK(sim_case_run(&spec));
    CHECK_EQ(sim.n_overtakes, 0);
    sim_team_destroy();
}
