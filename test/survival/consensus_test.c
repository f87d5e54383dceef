/* The state machine behind uccx_team_shrink. TUTTI_SCHEDULES sets how many schedules are run. */
#include "harness/harness.h"
#include "membership/clique.h"
#include "membership/consensus.h"
#include "plugin/hash.h"
#include "survival/simulator.h"

#include <stdio.h>

TEST(consensus, keeps_its_promises_in_every_schedule)
{
    const char *wanted = getenv("TUTTI_SCHEDULES");
    long count = wanted ? strtol(wanted, NULL, 10) : test_is_long() ? 1000000 : 10000;
    tally_t tally = {0};

    for (long seed = 0; seed < count; seed++) {
        if (seed % 10000 == 0) {
            test_set_timeout(120);
        }
        const char *violation = simulate(seed, FLAW_NONE, &tally);
        CHECKF(!violation, "seed %ld: %s", seed, violation);
    }
    CHECK(tally.with_majority > count / 4 && tally.with_team < count && tally.forks > 0);
    printf(
        "%ld schedules: %ld deaths, %ld cuts, %ld heals, %ld decisions (%ld second ones), %ld "
        "ranks left out\none team went on in %ld, among them all %ld in which a majority stayed; "
        "in %ld a decision split the majority and later faults ended the job\n",
        tally.schedules, tally.deaths, tally.cuts, tally.heals, tally.decisions, tally.forks,
        tally.left_out, tally.with_team, tally.with_majority, tally.split_and_lost);
}

TEST(consensus, is_caught_when_it_is_broken)
{
    static const char *const expected[] = {
        [FLAW_NO_MAJORITY] = "two teams go on",
        [FLAW_SILENCE_IS_DEATH] = "two teams go on",
        [FLAW_FORGETS_EARLIER_TEAMS] = "two teams go on",
        [FLAW_FORGETS_ACCEPTED_VALUE] = "two decisions",
        [FLAW_NEVER_REPEATS] = "a rank waits for ever",
        [FLAW_IGNORES_DEATHS] = "no team goes on",
    };

    for (flaw_t flaw = FLAW_NONE + 1; flaw < TEST_LENGTH(expected); flaw++) {
        const char *violation = NULL;
        long seed = flaw == FLAW_FORGETS_EARLIER_TEAMS ? 56000 : 0; /* that one is rare */
        while (!violation || !strstr(violation, expected[flaw])) {
            CHECKF(seed < 300000, "flaw %d went unnoticed", flaw);
            violation = simulate(seed++, flaw, &(tally_t){0});
        }
        printf("flaw %d, schedule %ld: %s\n", flaw, seed, violation);
    }
}

enum { FEW = 10, MANY = 1200 };
static uint8_t lost_links[MANY][MANY];

static const uint8_t *lost_links_of(const void *unused, uint32_t rank)
{
    return lost_links[rank];
}

static bool is_clique(unsigned set)
{
    for (unsigned pair = 0; pair < FEW * FEW; pair++) {
        if (set >> pair / FEW & set >> pair % FEW & lost_links[pair / FEW][pair % FEW]) {
            return false;
        }
    }
    return true;
}

TEST(clique, is_as_large_as_any)
{
    for (uint64_t seed = 0; seed < 500; seed++) {
        unsigned kept = seed % FEW, found = 0;
        bool set[FEW];
        for (unsigned pair = 0; pair < FEW * FEW; pair++) {
            lost_links[pair / FEW][pair % FEW] =
                pair / FEW != pair % FEW && tutti_hash_mix(seed, pair) % 100 < seed % 40;
        }
        memset(set, true, sizeof set);
        CHECK(clique_find(set, FEW, kept, lost_links_of, NULL));
        for (unsigned rank = 0; rank < FEW; rank++) {
            found |= (unsigned)set[rank] << rank;
        }
        CHECK(set[kept] && is_clique(found));
        for (unsigned other = 0; other < 1u << FEW; other++) {
            CHECK(!(other >> kept & 1) || __builtin_popcount(other) <= __builtin_popcount(found) ||
                  !is_clique(other));
        }
    }
}

static consensus_t crowd[MANY];

/* Ranks 100 to 199 and 300 to 349 have lost each other, and rank 0 has died. */
static uint8_t how_lost(uint32_t a, uint32_t b)
{
    bool is_cut = (a / 100 == 1 && b / 50 == 6) || (b / 100 == 1 && a / 50 == 6);
    return b == 0 ? MEMBER_GONE : is_cut ? MEMBER_CUT : 0;
}

static bool hand_over(void *sender, uint32_t to, const void *page, size_t bytes)
{
    uint32_t from = ((consensus_t *)sender)->rank;

    if (!how_lost(from, to)) {
        consensus_receive(&crowd[to], from, page, bytes);
    }
    return true;
}

TEST(consensus, of_many_ranks_takes_several_pages_and_drops_the_smaller_host)
{
    for (uint32_t rank = 1; rank < MANY; rank++) {
        CHECK(consensus_init(&crowd[rank], rank, MANY, true));
        for (uint32_t other = 0; other < MANY; other++) {
            consensus_lose(&crowd[rank], other, how_lost(rank, other));
        }
        consensus_start(&crowd[rank], 0);
    }
    for (int turn = 0; turn < 3 * MANY; turn++) {
        if (turn % MANY) {
            consensus_flush(&crowd[turn % MANY], hand_over, &crowd[turn % MANY]);
        }
    }
    for (uint32_t rank = 1; rank < MANY; rank++) {
        CHECK_EQ(consensus_conclude(&crowd[rank]),
                 rank / 50 == 6 ? CONSENSUS_LEFT_OUT : CONSENSUS_CHOSEN);
        consensus_cleanup(&crowd[rank]);
    }
}
