/* Chooses the suite's cases. Every rank makes the same choices. */
#include "harness/reference.h"
#include "harness/trial.h"

enum { KINDS = 16, KIB = 1024, MIB = 1024 * KIB };

typedef struct {
    const test_suite_t *suite;
    const test_rank_t *self;
    unsigned draws;
} plan_t;

static unsigned draw(plan_t *plan, unsigned limit)
{
    return reference_hash(plan->self->size, plan->draws++) % limit;
}

static bool wants_kind(const plan_t *plan, ucc_coll_type_t kind)
{
    return !plan->suite->collectives || plan->suite->collectives & kind;
}

static bool wants_type(const plan_t *plan, ucc_datatype_t datatype)
{
    return !plan->suite->datatypes || plan->suite->datatypes & SUITE_DATATYPE(datatype);
}

static ucc_coll_type_t draw_kind(plan_t *plan)
{
    ucc_coll_type_t kind;
    do {
        kind = UCC_BIT(draw(plan, KINDS));
    } while (!wants_kind(plan, kind));
    return kind;
}

static size_t blocks_of(const plan_t *plan, ucc_coll_type_t kind)
{
    return kind & (KINDS_SPLITTING | KINDS_JOINING) ? plan->self->size : 1;
}

static size_t max_block_bytes(const plan_t *plan, ucc_coll_type_t kind)
{
    size_t usual = test_is_long() ? 64 * MIB : 4 * MIB;
    return (plan->suite->max_bytes ? plan->suite->max_bytes : usual) / blocks_of(plan, kind);
}

/* A sum with blocks of about `bytes`. */
static suite_case_t draw_case(plan_t *plan, ucc_coll_type_t kind, ucc_datatype_t datatype,
                              size_t bytes)
{
    size_t limit = max_block_bytes(plan, kind);
    suite_case_t spec = {.collective = kind,
                         .datatype = wants_type(plan, datatype) ? datatype : UCC_DT_FLOAT32};
    spec.count = (bytes < limit ? bytes : limit) / reference_size(spec.datatype);
    spec.root = (int)draw(plan, plan->self->size);
    spec.seed = draw(plan, 1000000);
    spec.in_place = draw(plan, 2);
    spec.wide_counts = draw(plan, 2);
    spec.wide_displacements = draw(plan, 2);
    spec.packed = draw(plan, 4) == 0;
    return spec;
}

static suite_case_t draw_mixed_case(plan_t *plan, int size_bits)
{
    ucc_coll_type_t kind = draw_kind(plan);
    ucc_datatype_t datatype = UCC_PREDEFINED_DT(draw(plan, UCC_DT_PREDEFINED_LAST));
    size_t bytes = draw(plan, 16u << draw(plan, size_bits - 3));
    suite_case_t spec = draw_case(plan, kind, datatype, bytes);
    do {
        spec.op = draw(plan, UCC_OP_LAST);
    } while (!reference_suits(spec.datatype, spec.op));
    spec.callback = draw(plan, 3) == 0;
    return spec;
}

static void oob_allgather(const test_rank_t *self, void *mine, void *all, size_t bytes)
{
    void *request;
    CHECK_OK(self->oob.allgather(mine, all, bytes, self->oob.coll_info, &request));
    while (self->oob.req_test(request) == UCC_INPROGRESS) {
    }
    CHECK_OK(self->oob.req_free(request));
}

void test_suite_case(const test_suite_t *suite, const test_rank_t *self, const suite_case_t *spec)
{
    static const test_suite_t defaults;
    trial_t *trial = trial_init(suite ? suite : &defaults, self, spec);
    uint64_t first = 0, all[TEST_MAX_RANKS];
    for (int post = 0; post <= spec->reposts; post++) {
        trial_post(trial);
        uint64_t hash = trial_finish(trial);
        first = post == 0 ? hash : first;
        CHECKF(hash == first, "a repost gave other bits");
    }
    trial_finalize(trial);
    if (spec->rounding && spec->collective == UCC_COLL_TYPE_ALLREDUCE) {
        oob_allgather(self, &first, all, sizeof(first));
        CHECKF(all[0] == first, "this rank's bits differ from rank 0's");
    }
}

static void run(const plan_t *plan, const suite_case_t *spec)
{
    test_suite_case(plan->suite, plan->self, spec);
}

/* One rank comes late, and those who should wait for it must not have left by then. */
static void run_with_latecomer(plan_t *plan, ucc_coll_type_t kind)
{
    const test_rank_t *self = plan->self;
    suite_case_t spec = draw_case(plan, kind, UCC_DT_INT32, 0);
    int late = kind == UCC_COLL_TYPE_FANOUT ? spec.root : (int)draw(plan, self->size);
    double entries[TEST_MAX_RANKS];
    if (self->rank == late) {
        test_sleep(0.003);
    }
    double entry = test_now();
    run(plan, &spec);
    double exit = test_now();
    oob_allgather(self, &entry, entries, sizeof(entry));
    if (kind != UCC_COLL_TYPE_FANIN || self->rank == spec.root) {
        CHECKF(exit >= entries[late], "left before rank %d had entered", late);
    }
}

static void run_sizes(plan_t *plan, ucc_coll_type_t kind)
{
    /* Sizes are tried for a block, and where marked negative, for the whole buffer. */
    static const long sizes[] = {0,           4,           28,           32,           36,
                                 1004,        4 * KIB - 4, 4 * KIB,      4 * KIB + 4,  8 * KIB,
                                 8 * KIB + 4, -8 * KIB,    32 * KIB - 4, 32 * KIB + 4, -200004,
                                 -MIB,        MIB + 4,     9 * MIB + 4};
    if (kind & KINDS_WITHOUT_DATA) {
        for (int i = 0; i < 3; i++) {
            run_with_latecomer(plan, kind);
        }
        return;
    }
    for (size_t i = 0; i < TEST_LENGTH(sizes); i++) {
        size_t bytes = sizes[i] < 0 ? -sizes[i] / blocks_of(plan, kind) : (size_t)sizes[i];
        if (bytes > max_block_bytes(plan, kind)) {
            continue;
        }
        for (int in_place = 0; in_place < (kind == UCC_COLL_TYPE_BCAST ? 1 : 2); in_place++) {
            suite_case_t spec = draw_case(plan, kind, i % 2 ? UCC_DT_INT32 : UCC_DT_FLOAT32, bytes);
            spec.in_place = in_place;
            run(plan, &spec);
        }
    }
}

static void run_types(plan_t *plan, ucc_coll_type_t kind)
{
    for (int index = 0; index < UCC_DT_PREDEFINED_LAST; index++) {
        ucc_datatype_t datatype = UCC_PREDEFINED_DT(index);
        int ops = kind & KINDS_REDUCING ? UCC_OP_LAST : 1;
        for (int op = 0; op < ops && wants_type(plan, datatype); op++) {
            /* Allreduce tries every pair; the others, every AVG and a third of the rest. */
            bool sampled = kind == UCC_COLL_TYPE_ALLREDUCE || op == UCC_OP_AVG || test_is_long() ||
                           draw(plan, 3) == 0;
            if (sampled && reference_suits(datatype, op)) {
                /* Long enough for an unrolled vector loop and its tail. */
                suite_case_t spec = draw_case(plan, kind, datatype, 300 + draw(plan, 300));
                spec.op = op;
                run(plan, &spec);
            }
        }
    }
}

static void run_same_bits(plan_t *plan, ucc_coll_type_t kind)
{
    static const ucc_datatype_t types[] = {UCC_DT_FLOAT16, UCC_DT_BFLOAT16, UCC_DT_FLOAT32,
                                           UCC_DT_FLOAT64};
    static const size_t sizes[] = {24, 2000, 100000};
    for (size_t i = 0; i < TEST_LENGTH(types) * TEST_LENGTH(sizes); i++) {
        size_t bytes = sizes[i % TEST_LENGTH(sizes)];
        suite_case_t spec = draw_case(plan, kind, types[i / TEST_LENGTH(sizes)],
                                      bytes > 24 ? bytes / blocks_of(plan, kind) : bytes);
        spec.rounding = true;
        spec.reposts = 1;
        run(plan, &spec);
    }
}

static void run_persistent(plan_t *plan, ucc_coll_type_t kind)
{
    static const size_t sizes[] = {0, 8, 3000, 40000};
    for (size_t i = 0; i < TEST_LENGTH(sizes); i++) {
        suite_case_t spec = draw_case(plan, kind, UCC_DT_INT64, sizes[i]);
        spec.reposts = 2;
        spec.callback = i != 2;
        run(plan, &spec);
    }
}

typedef enum { IN_ORDER, POSTS_SHUFFLED, INITS_SHUFFLED } order_t;

static void run_outstanding(plan_t *plan, order_t order)
{
    enum { TRIALS = 23 }; /* Prime, so that each rank's own stride visits them all. */
    suite_case_t specs[TRIALS];
    trial_t *trials[TRIALS];
    int stride = 1 + plan->self->rank % (TRIALS - 1);
    for (int i = 0; i < TRIALS; i++) {
        specs[i] = draw_mixed_case(plan, 16);
        specs[i].reposts = order == POSTS_SHUFFLED;
        specs[i].tag = order == INITS_SHUFFLED ? 1 + 2900 * i : 0;
    }
    for (int i = 0; i < TRIALS; i++) {
        int which = order == INITS_SHUFFLED ? (i + 1) * stride % TRIALS : i;
        trials[which] = trial_init(plan->suite, plan->self, &specs[which]);
    }
    for (int post = 0; post <= specs[0].reposts; post++) {
        for (int i = 0; i < TRIALS; i++) {
            trial_post(trials[order == IN_ORDER ? i : (i + post) * stride % TRIALS]);
        }
        for (int i = TRIALS; i-- > 0;) {
            trial_finish(trials[i]);
        }
    }
    for (int i = 0; i < TRIALS; i++) {
        trial_finalize(trials[i]);
    }
}

static void run_active_sets(plan_t *plan)
{
    int ranks = plan->self->size;
    for (int i = 0; i < 16; i++) {
        suite_case_t spec =
            draw_case(plan, UCC_COLL_TYPE_BCAST, UCC_DT_UINT8, 1 + draw(plan, 4u << i));
        int start = (int)draw(plan, ranks), other = (int)draw(plan, ranks);
        int stride = other == start ? 1 : i % 2 ? other - start : other > start ? 1 : -1;
        int size = 1 + (other - start) / stride;
        spec.active_set.start = start;
        spec.active_set.stride = stride;
        spec.active_set.size = size;
        spec.root = start + stride * (int)draw(plan, size);
        spec.tag = 1 + i % 3;
        int distance = plan->self->rank - start;
        if (distance % stride == 0 && distance / stride >= 0 && distance / stride < size) {
            run(plan, &spec);
        }
        /* The team's own sequence goes on as if those had not been there. */
        if (i % 4 == 3) {
            spec = draw_case(plan, UCC_COLL_TYPE_BCAST, UCC_DT_INT32, 40);
            run(plan, &spec);
        }
    }
}

static void run_random(plan_t *plan)
{
    for (int i = 0; i < (test_is_long() ? 2000 : 100); i++) {
        suite_case_t spec = draw_mixed_case(plan, test_is_long() ? 21 : 17);
        spec.misaligned = draw(plan, 2);
        spec.absolute = draw(plan, 4) == 0;
        spec.bytes_in = draw(plan, 4) == 0;
        spec.detect = draw(plan, 2);
        spec.reposts = draw(plan, 8) == 0;
        spec.tag = draw(plan, 8) == 0 ? (int)draw(plan, 65536) : 0;
        run(plan, &spec);
    }
}

void test_suite_on(const test_suite_t *suite, const test_rank_t *self)
{
    plan_t plan = {suite, self, 0};
    unsigned parts = suite->parts ? suite->parts : ~0u;
    for (int bit = 0; bit < KINDS; bit++) {
        ucc_coll_type_t kind = UCC_BIT(bit);
        if (!wants_kind(&plan, kind)) {
            continue;
        }
        if (parts & SUITE_SIZES) {
            run_sizes(&plan, kind);
        }
        if (parts & SUITE_TYPES && !(kind & KINDS_WITHOUT_DATA)) {
            run_types(&plan, kind);
        }
        if (parts & SUITE_SAME_BITS && kind & KINDS_REDUCING) {
            run_same_bits(&plan, kind);
        }
        if (parts & SUITE_PERSISTENT) {
            run_persistent(&plan, kind);
        }
    }
    for (order_t order = IN_ORDER; parts & SUITE_OUTSTANDING && order <= INITS_SHUFFLED; order++) {
        run_outstanding(&plan, order);
    }
    if (parts & SUITE_ACTIVE_SETS && wants_kind(&plan, UCC_COLL_TYPE_BCAST)) {
        run_active_sets(&plan);
    }
    if (parts & SUITE_RANDOM) {
        run_random(&plan);
    }
    CHECKF(plan.draws > 0, "the suite's filters leave no case");
}

static void suite_rank(test_rank_t *self)
{
    const test_suite_t *suite = self->arg;
    self->arg = suite->job.arg;
    test_suite_on(suite, self);
}

const char *test_suite(const test_suite_t *suite)
{
    test_job_t job = suite->job;
    job.arg = (void *)suite;
    return test_team(&job, suite_rank);
}
