/* Every algorithm, forced by name, in real processes over the real transports. */
#include "algorithms/algorithm.h"
#include "harness/suite.h"

#define MAX_NAMES 32

/* UCC_COLL_TRACE shows that the algorithm ran, and that no other did. */
static void force(const char *transport, const char *variable, const char *name, unsigned kinds,
                  int ranks)
{
    const char *rules = "";
    for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
        if (tutti_coll_kind_in(kind, kinds)) {
            rules = test_format("%s%s%s:@%s", rules, *rules ? "#" : "", tutti_coll_kind_names[kind],
                                name);
        }
    }
    test_note("%s over %s", name, transport);
    test_suite_t suite = {
        .job = {.ranks = ranks,
                .env = {test_format("UCC_TLS=%s,self", transport),
                        test_format("%s=%s", variable, rules), "UCX_TLS=tcp,self",
                        "UCC_COLL_TRACE=info", "UCC_CL_BASIC_FRAGMENT_SIZE=16K",
                        "UCC_CL_BASIC_PAIRWISE_WINDOW=3"}},
        .parts = test_is_long()
                     ? 0
                     : SUITE_SIZES | SUITE_SAME_BITS | SUITE_PERSISTENT | SUITE_ACTIVE_SETS,
        .collectives = kinds,
        .max_bytes = test_is_long() ? 4 * MIB : 256 * KIB,
    };
    const char *trace = test_suite(&suite);
    int n_runs = test_count(trace, test_format("by tl/%s %s\n", transport, name));
    CHECK(n_runs >= __builtin_popcount(kinds));
    CHECK_EQ(test_count(trace, test_format("by tl/%s ", transport)),
             n_runs + test_count(trace, " message\n"));
}

static void force_each(const char *transport, const char *variable, int ranks)
{
    test_set_timeout(test_is_long() ? 1200 : 120);
    const char *names[MAX_NAMES] = {"bruck"};
    unsigned kinds[MAX_NAMES] = {UCC_COLL_TYPE_ALLTOALLV};
    for (const algorithm_t *const *row = algorithms; *row; row++) {
        if ((*row)->method.kinds & TUTTI_COLLS_SCANS) {
            continue; /* the suite has UCC's kinds; test/core/scan_test.c forces these */
        }
        unsigned i = 0;
        while (names[i] && strcmp(names[i], (*row)->method.name) != 0) {
            i++;
        }
        names[i] = (*row)->method.name;
        kinds[i] |= (*row)->method.kinds;
    }
    for (unsigned i = 0; names[i]; i++) {
        force(transport, variable, names[i], kinds[i], ranks);
    }
}

TEST(forced, over_shm)
{
    force_each("shm", "UCC_TL_SHM_TUNE", 5);
}

TEST(forced, over_ucp)
{
#ifdef HAVE_UCX
    force_each("ucp", "UCC_TL_UCP_TUNE", 5);
#else
    test_skip("built without UCX");
#endif
}
