/* Every algorithm under the checker, and the checker under planted faults. */
#include "algorithms/checker.h"
#include "harness/harness.h"

enum { NOWHERE, EVEN_RANKS, ODD_RANKS, EVERYWHERE, IN_PLACE_FORMS };

static void check_one(const algorithm_t *algorithm, shape_t shape, unsigned in_place)
{
    for (; shape.variant < size_max(algorithm->n_variants, 1); shape.variant++) {
        verdict_t verdict = checker_run(algorithm, shape, in_place);
        CHECKF(
            verdict.fault == FAULT_NONE,
            "%s %s of %u ranks, root %u, width %u, variant %u, in place %u: rank %u, round %u: %s",
            tutti_coll_kind_names[shape.kind], algorithm->method.name, shape.size, shape.root,
            shape.width, shape.variant, in_place, verdict.rank, verdict.round, verdict.text);
    }
}

/* Every width, root and in-place form; unless `sparse`, in every combination. */
static void check_team(const algorithm_t *algorithm, tutti_coll_kind_t kind, tutti_rank_t size,
                       bool sparse)
{
    unsigned least = algorithm->width == WIDTH_WINDOW ? 1 : 2;
    unsigned most =
        algorithm->width == WIDTH_TWO ? 2 : size_max(size_min(size, ALGORITHM_MAX_WIDTH), 2);
    tutti_rank_t n_roots = tutti_coll_kind_in(kind, TUTTI_COLLS_ROOTED) ? size : 1;
    unsigned n_forms = tutti_coll_kind_in(kind, TUTTI_COLLS_WITHOUT_DATA | UCC_COLL_TYPE_BCAST)
                           ? 1
                           : IN_PLACE_FORMS;
    unsigned n_widths = most - least + 1;
    if (sparse) {
        for (unsigned i = 0; i < size_max(size_max(n_roots, n_widths), n_forms); i++) {
            shape_t shape = {kind, .size = size, .root = i % n_roots,
                             .width = least + (i + size) % n_widths};
            check_one(algorithm, shape, (i + size / 2) % n_forms);
        }
        return;
    }
    for (unsigned i = 0; i < n_roots * n_widths * n_forms; i++) {
        shape_t shape = {kind, .size = size, .root = i % n_roots,
                         .width = least + i / n_roots % n_widths};
        check_one(algorithm, shape, i / n_roots / n_widths);
    }
}

static void for_each_algorithm(unsigned kinds,
                               void (*check)(const algorithm_t *algorithm, tutti_coll_kind_t kind))
{
    test_set_timeout(test_is_long() ? 3600 : 120);
    for (const algorithm_t *const *row = algorithms; *row; row++) {
        for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
            if (tutti_coll_kind_in(kind, kinds & (*row)->method.kinds)) {
                check(*row, kind);
            }
        }
    }
}

static void check_small_teams(const algorithm_t *algorithm, tutti_coll_kind_t kind)
{
    for (tutti_rank_t size = 1; size <= (test_is_sanitized() ? 24 : 64); size++) {
        check_team(algorithm, kind, size, size > 12 && !test_is_long());
    }
}

TEST(checker, teams_of_1_to_64_without_a_root)
{
    for_each_algorithm(TUTTI_COLLS_ALL & ~TUTTI_COLLS_ROOTED, check_small_teams);
}

TEST(checker, scans_of_1_to_64)
{
    for_each_algorithm(TUTTI_COLLS_SCANS, check_small_teams);
}

TEST(checker, teams_of_1_to_64_from_a_root)
{
    for_each_algorithm(TUTTI_COLLS_FROM_ROOT, check_small_teams);
}

TEST(checker, teams_of_1_to_64_to_a_root)
{
    for_each_algorithm(TUTTI_COLLS_TO_ROOT & ~TUTTI_COLLS_REDUCING, check_small_teams);
}

TEST(checker, teams_of_1_to_64_reducing_to_a_root)
{
    for_each_algorithm(UCC_COLL_TYPE_REDUCE, check_small_teams);
}

static void check_large_teams(const algorithm_t *algorithm, tutti_coll_kind_t kind)
{
    static const tutti_rank_t sizes[] = {1031, 1024, 2000, 3001};
    for (unsigned i = 0; i < (test_is_long() ? TEST_LENGTH(sizes) : 1); i++) {
        tutti_rank_t size = test_is_sanitized() ? sizes[i] / 8 : sizes[i];
        tutti_rank_t root = tutti_coll_kind_in(kind, TUTTI_COLLS_ROOTED) ? size / 3 : 0;
        check_one(algorithm, (shape_t){kind, .size = size, .root = root, .width = 4 + i},
                  ODD_RANKS);
    }
}

TEST(checker, teams_of_thousands)
{
    for_each_algorithm(TUTTI_COLLS_ALL | TUTTI_COLLS_SCANS, check_large_teams);
}

/* Faults are planted by editing the steps of a sound algorithm. */

static const algorithm_t *victim;
static void (*sabotage)(const shape_t *shape, unsigned round, steps_t *steps);

static bool sabotaged_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    bool more = victim->round(shape, round, steps);
    if (more && steps->count > 0) {
        sabotage(shape, round, steps);
    }
    return more;
}

static fault_t plant(tutti_coll_kind_t kind, const char *name,
                     void (*edit)(const shape_t *, unsigned, steps_t *))
{
    victim = algorithm_find(kind, name);
    shape_t shape = {kind, .size = 4, .width = 2};
    CHECK_EQ(checker_run(victim, shape, NOWHERE).fault, FAULT_NONE);
    algorithm_t faulty = *victim;
    faulty.round = sabotaged_round;
    sabotage = edit;
    return checker_run(&faulty, shape, NOWHERE).fault;
}

/* A round of allreduce's knomial with radix 2. */
enum { SEND, RECV, WAIT, LEFT, RIGHT, RESULT };

static void swap(steps_t *steps, unsigned a, unsigned b)
{
    step_t step = steps->list[a];
    steps->list[a] = steps->list[b];
    steps->list[b] = step;
}

#define FAULT(name, kind, algorithm, fault)                                                        \
    static void name(const shape_t *shape, unsigned round, steps_t *steps);                        \
    TEST(checker_finds, name)                                                                      \
    {                                                                                              \
        CHECK_EQ(plant(kind, algorithm, name), fault);                                             \
    }                                                                                              \
    static void name(const shape_t *shape, unsigned round, steps_t *steps)

FAULT(a_term_counted_twice, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_RESULT)
{
    steps->list[LEFT].span = steps->list[RIGHT].span = WHOLE_SCRATCH(0);
}

FAULT(a_block_in_the_wrong_place, TUTTI_COLL_ALLGATHER, "ring", FAULT_RESULT)
{
    steps->list[RECV].span.first = rank_after(shape->rank, round + 1, shape->size);
    steps->list[SEND].span.first = rank_after(shape->rank, round, shape->size);
}

FAULT(a_barrier_left_early, TUTTI_COLL_BARRIER, "dissemination", FAULT_RESULT)
{
    steps->count = round == 0 ? steps->count : 0;
}

FAULT(a_send_that_must_be_buffered, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_DEADLOCK)
{
    steps_t rest = {steps->list + 1, steps->count - 1};
    memmove(rest.list + 1, rest.list, rest.count * sizeof(step_t));
    steps->list[1].action = STEP_WAIT;
    steps->count++;
}

FAULT(a_reduction_before_its_message, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_HAZARD)
{
    memmove(&steps->list[WAIT], &steps->list[LEFT], 3 * sizeof(step_t));
    steps->count--;
}

FAULT(a_receive_into_a_block_being_sent, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_HAZARD)
{
    if (round == 1) {
        steps->list[RECV].span = WHOLE_DST;
    }
}

FAULT(ranks_that_reduce_in_different_orders, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_BITS)
{
    if (shape->rank == 3 && round == 1) {
        swap(steps, LEFT, RIGHT);
    }
}

FAULT(a_sum_out_of_rank_order, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_ORDER)
{
    swap(steps, LEFT, RIGHT);
}

FAULT(an_average_divided_twice, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_AVERAGE)
{
    steps->list[RESULT].action = STEP_FINISH;
}

FAULT(an_average_never_divided, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_AVERAGE)
{
    steps->list[RESULT].action = STEP_REDUCE;
}

FAULT(a_source_overwritten, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_SOURCE)
{
    steps->list[RESULT].span = WHOLE_SRC;
}

FAULT(an_output_read_too_soon, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_UNDEFINED)
{
    steps->list[SEND].span = WHOLE_DST;
}

FAULT(a_block_taken_for_one_of_another_length, TUTTI_COLL_ALLGATHERV, "ring", FAULT_LENGTH)
{
    steps->list[RECV].span.first = rank_after(shape->rank, 1, shape->size);
}

FAULT(scratch_beyond_the_plan, TUTTI_COLL_ALLREDUCE, "knomial", FAULT_BOUNDS)
{
    steps->list[RECV].span.slot++;
}
