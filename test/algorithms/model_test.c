#include "algorithms/model.h"
#include "harness/harness.h"

#include <math.h>
#include <stdio.h>

static const machine_t cluster = {.latency = 2,
                                  .per_message = 0.2,
                                  .per_byte = 1 / 12.5e3,
                                  .per_reduced_byte = 1 / 25e3,
                                  .fragment_size = 512 * KIB,
                                  .window = 4};

static void check_formula(tutti_coll_kind_t kind, const char *name, tutti_rank_t size, size_t bytes,
                          double want)
{
    machine_t machine = {2, 0, 1e-3, 1e-4, 1024 * MIB, 1};
    shape_t shape = {kind, .size = size, .width = 2};
    double got = model_time(&machine, algorithm_find(kind, name), shape, bytes);
    CHECKF(fabs(got - want) < 1e-6 * want, "%s of %u ranks takes %g, not %g", name, size, got,
           want);
}

TEST(model, agrees_with_the_known_formulas)
{
    check_formula(TUTTI_COLL_BARRIER, "dissemination", 1000, 0, 10 * 2);
    check_formula(TUTTI_COLL_BCAST, "knomial", 1024, 1000, 10 * (2 + 1));
    check_formula(TUTTI_COLL_ALLREDUCE, "knomial", 1024, 1000, 10 * (2 + 1 + 0.1));
    check_formula(TUTTI_COLL_ALLREDUCE, "halving_doubling", 1024, 1024000,
                  20 * 2 + 1023 * (2 * 1 + 0.1));
    check_formula(TUTTI_COLL_ALLREDUCE, "ring", 16, 16000, 15 * (2 * (2 + 1) + 0.1));
    check_formula(TUTTI_COLL_ALLREDUCE, "ring", 100000, 100000000, 99999 * (2 * (2 + 1) + 0.1));
}

static const char *duration(double microseconds)
{
    if (microseconds < 999.5) {
        return test_format("%.3g us", microseconds);
    }
    return microseconds < 999500 ? test_format("%.3g ms", microseconds / 1e3)
                                 : test_format("%.3g s", microseconds / 1e6);
}

/* The long version prints the table, and covers all of its columns. */
TEST(model, gives_the_table_in_the_manual)
{
    static const struct {
        tutti_coll_kind_t kind;
        size_t bytes;
        const char *label, *names[5];
    } groups[] = {
        {TUTTI_COLL_BARRIER, 0, "-", {"dissemination", "linear"}},
        {TUTTI_COLL_ALLREDUCE, 8, "8 B", {"knomial", "dbt"}},
        {TUTTI_COLL_ALLREDUCE,
         64 * MIB,
         "64 MiB",
         {"knomial", "sra_knomial", "halving_doubling", "dbt", "ring"}},
        {TUTTI_COLL_BCAST, 8, "8 B", {"knomial", "linear"}},
        {TUTTI_COLL_BCAST, 64 * MIB, "64 MiB", {"knomial", "sag_knomial", "pipelined_tree", "dbt"}},
        {TUTTI_COLL_REDUCE, 64 * MIB, "64 MiB", {"knomial", "srg", "dbt"}},
        {TUTTI_COLL_ALLGATHER, 64, "64 B", {"knomial", "bruck", "ring"}},
        {TUTTI_COLL_REDUCE_SCATTER, 64, "64 B", {"knomial", "pairwise", "ring"}},
        {TUTTI_COLL_ALLTOALL, 8, "8 B", {"bruck", "pairwise"}},
    };
    static const tutti_rank_t sizes[] = {16, 1000, 10000, 100000};
    const char *manual = test_read_file(test_source_path("docs/algorithms.md"));
    const char *missing = NULL;
    for (unsigned i = 0; i < TEST_LENGTH(groups) * 5; i++) {
        tutti_coll_kind_t kind = groups[i / 5].kind;
        const char *name = groups[i / 5].names[i % 5];
        if (!name) {
            continue;
        }
        const algorithm_t *algorithm = algorithm_find(kind, name);
        const char *row = test_format("| %s | %s | `%s` |", tutti_coll_kind_names[kind],
                                      groups[i / 5].label, name);
        for (unsigned j = 0; j < (test_is_long() ? TEST_LENGTH(sizes) : 2); j++) {
            shape_t shape = {kind, .size = sizes[j],
                             .width = algorithm->width == WIDTH_WINDOW ? 8 : 4};
            row =
                test_format("%s %s |", row,
                            duration(model_time(&cluster, algorithm, shape, groups[i / 5].bytes)));
        }
        if (test_is_long()) {
            puts(row);
        }
        missing = strstr(manual, row) ? missing : row;
    }
    CHECKF(!missing, "docs/algorithms.md lacks the row %s", missing);
}
