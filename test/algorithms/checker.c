#include "algorithms/checker.h"
#include "algorithms/sides.h"
#include "plugin/hash.h"

#include <stdlib.h>
#include <string.h>

enum { DEFINED = 1, UNORDERED = 2, DIVIDED = 4 };
enum { SENT = 1, RECEIVED = 2, READ = 4, WRITTEN = 8 };

typedef struct {
    uint64_t terms;  /* the sum of its inputs' numbers, which shows any lost or repeated one */
    uint32_t tree;   /* a hash of the order of operations */
    uint32_t length; /* blocks with different labels may differ in length */
    uint16_t lowest, highest; /* ranks */
    uint8_t flags;
} value_t;

typedef struct {
    value_t value;
    uint32_t phase; /* in which `uses` were made */
    uint8_t uses;
    bool writable;
} cell_t;

typedef struct {
    cell_t *cells[BUFFER_KINDS];
    tutti_rank_t counts[BUFFER_KINDS];
    uint32_t phase;
    uint64_t *known, *heard; /* without data: the ranks known to have come, and news of more */
} memory_image_t;

typedef struct {
    walk_t walk;
    const algorithm_t *algorithm;
    tutti_coll_kind_t kind;
    memory_image_t *ranks;
    size_t words; /* of a set of ranks */
    verdict_t verdict;
} checker_t;

static bool fail(checker_t *checker, const walker_t *walker, fault_t fault, const char *text)
{
    if (checker->verdict.fault == FAULT_NONE) {
        checker->verdict = (verdict_t){fault, walker->shape.rank, walker->round - 1, text};
    }
    return false;
}

/* A product, so that the sum over all ranks is known for each block. */
static uint64_t input_number(uint64_t rank_number, tutti_rank_t block)
{
    return rank_number * (tutti_hash_mix(block, 2) | 1);
}

static uint32_t length_label(tutti_coll_kind_t kind, tutti_rank_t rank, tutti_rank_t block)
{
    if (kind == TUTTI_COLL_ALLTOALLV) {
        return size_min(rank, block) << 16 | size_max(rank, block);
    }
    return tutti_coll_kind_in(kind, COLLS_ONE_VECTOR | KINDS_VECTOR_FORMS) ? block : 0;
}

static value_t input_value(tutti_coll_kind_t kind, tutti_rank_t rank, tutti_rank_t block)
{
    uint64_t number = input_number(tutti_hash_mix(rank, 1), block);
    return (value_t){number, number, length_label(kind, rank, block), rank, rank, DEFINED};
}

static void image_create(checker_t *checker, const shape_t *shape)
{
    memory_image_t *image = &checker->ranks[shape->rank];
    bool is_root = shape->rank == shape->root;
    for (buffer_t side = BUFFER_SRC; side <= BUFFER_DST; side++) {
        side_t has = side_of(shape->kind, side, is_root);
        image->counts[side] = has == SIDE_NONE ? 0 : has == SIDE_OWN ? 1 : shape->n_blocks;
    }
    tutti_rank_t n_src = image->counts[BUFFER_SRC], n_dst = image->counts[BUFFER_DST];
    image->counts[BUFFER_SCRATCH] = shape->n_scratch;
    cell_t *scratch = walk_alloc((size_t)shape->n_scratch + n_src + n_dst, sizeof(cell_t));
    cell_t *src = scratch + shape->n_scratch, *dst = src + n_src;
    if (shape->kind == TUTTI_COLL_BCAST || (shape->in_place && n_src > 0 && n_dst > 0)) {
        cell_t *both = src;
        src = both + (n_src < n_dst ? shape->rank : 0);
        dst = both + (n_dst < n_src ? shape->rank : 0);
    }
    image->cells[BUFFER_SRC] = src;
    image->cells[BUFFER_DST] = dst;
    image->cells[BUFFER_SCRATCH] = scratch;

    bool own_src = side_of(shape->kind, BUFFER_SRC, is_root) == SIDE_OWN;
    for (tutti_rank_t i = 0; i < n_src && (shape->kind != TUTTI_COLL_BCAST || is_root); i++) {
        src[i].value = input_value(shape->kind, shape->rank, own_src ? shape->rank : i);
    }
    for (tutti_rank_t i = 0; i < n_dst; i++) {
        dst[i].writable = shape->kind != TUTTI_COLL_BCAST || !is_root;
    }
    for (tutti_rank_t i = 0; i < shape->n_scratch; i++) {
        scratch[i].writable = true;
    }
    if (checker->words > 0) {
        image->known = walk_alloc(2 * checker->words, sizeof(uint64_t));
        image->heard = image->known + checker->words;
        image->known[shape->rank / 64] = (uint64_t)1 << shape->rank % 64;
    }
}

/* NULL if it is outside the buffer. */
static cell_t *cell_at(checker_t *checker, const walker_t *walker, const span_t *span,
                       tutti_rank_t index, uint32_t *length)
{
    const shape_t *shape = &walker->shape;
    const memory_image_t *image = &checker->ranks[shape->rank];
    tutti_rank_t distance = span_distance(span, index);
    tutti_rank_t block = span_block(span, index, shape->n_blocks), at = block;
    if (span->buffer == BUFFER_SCRATCH) {
        at = span->slot + distance;
    } else if (side_of(shape->kind, span->buffer, shape->rank == shape->root) == SIDE_OWN) {
        at = block - shape->rank;
    }
    if (span->first >= shape->n_blocks || distance >= shape->n_blocks ||
        at >= image->counts[span->buffer]) {
        fail(checker, walker, FAULT_BOUNDS, "a block lies outside its buffer");
        return NULL;
    }
    *length = length_label(shape->kind, shape->rank, block);
    return &image->cells[span->buffer][at];
}

static bool cell_use(checker_t *checker, const walker_t *walker, cell_t *cell, uint32_t length,
                     unsigned use)
{
    static const uint8_t conflicts[] = {[SENT] = RECEIVED | WRITTEN,
                                        [RECEIVED] = SENT | RECEIVED | READ | WRITTEN,
                                        [READ] = RECEIVED,
                                        [WRITTEN] = SENT | RECEIVED};
    uint32_t phase = checker->ranks[walker->shape.rank].phase;
    unsigned uses = cell->phase == phase ? cell->uses : 0;
    cell->phase = phase;
    cell->uses = uses | use;
    if (uses & conflicts[use]) {
        return fail(checker, walker, FAULT_HAZARD, "a block is in use by a message");
    }
    if (use & (RECEIVED | WRITTEN)) {
        return cell->writable || fail(checker, walker, FAULT_SOURCE, "an input is written");
    }
    if (!(cell->value.flags & DEFINED)) {
        return fail(checker, walker, FAULT_UNDEFINED, "a block is read before it is written");
    }
    return cell->value.length == length ||
           fail(checker, walker, FAULT_LENGTH, "a block is read as another");
}

static bool check_message(checker_t *checker, const walker_t *walker, const step_t *step)
{
    const shape_t *shape = &walker->shape;
    if (step->peer >= shape->size || step->peer == shape->rank) {
        return fail(checker, walker, FAULT_BOUNDS, "a message has no such peer");
    }
    for (const step_t *other = &walker->steps.list[walker->first]; other < step; other++) {
        if (other->action == step->action && other->peer == step->peer) {
            return fail(checker, walker, FAULT_HAZARD, "two messages may overtake each other");
        }
    }
    for (tutti_rank_t i = 0; i < step->span.count && checker->words == 0; i++) {
        uint32_t length;
        cell_t *cell = cell_at(checker, walker, &step->span, i, &length);
        if (!cell ||
            !cell_use(checker, walker, cell, length, step->action == STEP_SEND ? SENT : RECEIVED)) {
            return false;
        }
    }
    return true;
}

static void value_combine(value_t *sum, const value_t *next)
{
    sum->terms += next->terms;
    sum->tree = tutti_hash_mix(sum->tree, next->tree);
    sum->flags |= next->flags | (sum->highest + 1 == next->lowest ? 0 : UNORDERED);
    sum->highest = next->highest;
}

static bool compute_block(checker_t *checker, const walker_t *walker, const step_t *sources,
                          const step_t *step, tutti_rank_t index)
{
    uint32_t length, source_length;
    cell_t *result = cell_at(checker, walker, &step->span, index, &length);
    value_t sum = {0};
    for (const step_t *source = sources; source < step; source++) {
        cell_t *cell = cell_at(checker, walker, &source->span, index, &source_length);
        if (!result || !cell) {
            return false;
        }
        if (step->action == STEP_COPY && cell == result) {
            return true;
        }
        if (!cell_use(checker, walker, cell, source_length, READ)) {
            return false;
        }
        if (source_length != length || source->span.count != step->span.count) {
            return fail(checker, walker, FAULT_LENGTH, "operands differ in length");
        }
        if (source->span.buffer == step->span.buffer && !step->span.comb && !source->span.comb &&
            cell != result && (size_t)labs(cell - result) < step->span.count) {
            return fail(checker, walker, FAULT_HAZARD, "a result overlaps a source in part");
        }
        if (source == sources) {
            sum = cell->value;
        } else {
            value_combine(&sum, &cell->value);
        }
    }
    if (step->action != STEP_COPY && (sum.flags & DIVIDED)) {
        return fail(checker, walker, FAULT_AVERAGE, "a finished sum is reduced further");
    }
    sum.flags |= step->action == STEP_FINISH ? DIVIDED : 0;
    result->value = sum;
    return cell_use(checker, walker, result, length, WRITTEN);
}

static bool check_compute(checker_t *checker, const walker_t *walker, const step_t *sources,
                          const step_t *step)
{
    unsigned from[BUFFER_KINDS] = {0};
    for (const step_t *source = sources; source < step; source++) {
        from[source->span.buffer]++;
    }
    if (step == sources ||
        step - sources > (step->action == STEP_COPY ? 1 : TUTTI_REDUCE_MAX_SOURCES) ||
        from[BUFFER_SRC] > 1 || from[BUFFER_DST] > 1) {
        return fail(checker, walker, FAULT_BOUNDS, "a step has too few or too many sources");
    }
    for (tutti_rank_t i = 0; i < step->span.count && checker->words == 0; i++) {
        if (!compute_block(checker, walker, sources, step, i)) {
            return false;
        }
    }
    return true;
}

static bool begin_phase(walk_t *walk, const walker_t *walker)
{
    checker_t *checker = (checker_t *)walk;
    const shape_t *shape = &walker->shape;
    memory_image_t *image = &checker->ranks[shape->rank];
    image->phase++;
    for (size_t i = 0; i < checker->words; i++) {
        image->known[i] |= image->heard[i];
    }
    if (walker->steps.count > ROUND_MAX_STEPS(shape->width) ||
        walker->n_unmatched > ROUND_MAX_MESSAGES(shape->width)) {
        return fail(checker, walker, FAULT_BOUNDS, "a round is too long");
    }
    const step_t *sources = &walker->steps.list[walker->first];
    for (const step_t *step = sources; step < &walker->steps.list[walker->end]; step++) {
        if (step->action == STEP_SOURCE) {
            continue;
        }
        if (step->span.count == 0 ||
            (step->action != STEP_COPY && step->span.count > shape->widest)) {
            return fail(checker, walker, FAULT_BOUNDS, "a span is empty, or wider than planned");
        }
        if (step_is_message(step) ? !check_message(checker, walker, step)
                                  : !check_compute(checker, walker, sources, step)) {
            return false;
        }
        sources = step + 1;
    }
    return true;
}

static bool deliver(walk_t *walk, const walker_t *sender, const step_t *send,
                    const walker_t *receiver, const step_t *recv)
{
    checker_t *checker = (checker_t *)walk;
    for (size_t i = 0; i < checker->words; i++) {
        checker->ranks[receiver->shape.rank].heard[i] |=
            checker->ranks[sender->shape.rank].known[i];
    }
    if (send->span.count != recv->span.count) {
        return fail(checker, receiver, FAULT_LENGTH, "a message has another number of blocks");
    }
    for (tutti_rank_t i = 0; i < send->span.count && checker->words == 0; i++) {
        uint32_t sent, expected;
        const cell_t *from = cell_at(checker, sender, &send->span, i, &sent);
        cell_t *to = cell_at(checker, receiver, &recv->span, i, &expected);
        if (!from || !to || sent != expected) {
            return fail(checker, receiver, FAULT_LENGTH, "a message may have another length");
        }
        to->value = from->value;
    }
    return true;
}

static void check_knowledge(checker_t *checker, const walker_t *walker)
{
    const shape_t *shape = &walker->shape;
    for (tutti_rank_t rank = 0; rank < shape->size; rank++) {
        bool needed = shape->kind == TUTTI_COLL_BARRIER ||
                      shape->root == (shape->kind == TUTTI_COLL_FANIN ? shape->rank : rank);
        if (needed && !(checker->ranks[shape->rank].known[rank / 64] >> rank % 64 & 1)) {
            fail(checker, walker, FAULT_RESULT, "it may end before another rank has begun");
        }
    }
}

static void check_result(checker_t *checker, const walker_t *walker, uint64_t all_ranks)
{
    const shape_t *shape = &walker->shape;
    const memory_image_t *image = &checker->ranks[shape->rank];
    bool own = side_of(shape->kind, BUFFER_DST, shape->rank == shape->root) == SIDE_OWN;
    bool reduces = tutti_coll_kind_in(shape->kind, TUTTI_COLLS_REDUCING);
    bool is_scan = tutti_coll_kind_in(shape->kind, TUTTI_COLLS_SCANS);
    for (tutti_rank_t i = inputs_of(shape->kind, shape->rank, shape->size); i < shape->size; i++) {
        all_ranks -= tutti_hash_mix(i, 1);
    }
    for (tutti_rank_t i = 0; i < image->counts[BUFFER_DST]; i++) {
        const value_t *got = &image->cells[BUFFER_DST][i].value;
        tutti_rank_t block = own ? shape->rank : i;
        tutti_rank_t owner =
            tutti_coll_kind_in(shape->kind, TUTTI_COLLS_FROM_ROOT) ? shape->root : block;
        uint64_t want =
            input_number(reduces ? all_ranks : tutti_hash_mix(owner, 1),
                         tutti_coll_kind_in(shape->kind, KINDS_ALLTOALL) ? shape->rank : block);
        if (got->terms != want) {
            fail(checker, walker, FAULT_RESULT, "a block of the result is wrong");
        } else if (reduces && !is_scan && shape->size > 1 && !(got->flags & DIVIDED)) {
            fail(checker, walker, FAULT_AVERAGE, "a sum is never finished");
        } else if (shape->kind == TUTTI_COLL_ALLREDUCE &&
                   got->tree != checker->ranks->cells[BUFFER_DST][i].value.tree) {
            fail(checker, walker, FAULT_BITS, "it reduces in another order than rank 0");
        } else if ((got->flags & UNORDERED) && !checker->algorithm->reorders) {
            fail(checker, walker, FAULT_ORDER, "a sum is not in rank order");
        }
    }
}

verdict_t checker_run(const algorithm_t *algorithm, shape_t shape, unsigned in_place)
{
    checker_t checker = {
        {begin_phase, deliver, 0, NULL},
        algorithm,
        shape.kind,
        walk_alloc(shape.size, sizeof(memory_image_t)),
        tutti_coll_kind_in(shape.kind, TUTTI_COLLS_WITHOUT_DATA) ? size_div_up(shape.size, 64) : 0,
        {0}};
    walk_create(&checker.walk, algorithm, shape, in_place);
    const walker_t *walkers = checker.walk.walkers;
    uint64_t all_ranks = 0;
    for (tutti_rank_t rank = 0; rank < shape.size; rank++) {
        const shape_t *planned = &walkers[rank].shape;
        if (planned->n_blocks != walkers->shape.n_blocks ||
            planned->widest != walkers->shape.widest) {
            fail(&checker, &walkers[rank], FAULT_LENGTH, "it would cut fragments unlike rank 0");
        }
        image_create(&checker, planned);
        all_ranks += tutti_hash_mix(rank, 1);
    }

    walk_run(&checker.walk);
    for (tutti_rank_t rank = 0; rank < shape.size; rank++) {
        if (!walkers[rank].done) {
            fail(&checker, &walkers[rank], FAULT_DEADLOCK, "it waits for ever");
        }
    }
    for (tutti_rank_t rank = 0; rank < shape.size; rank++) {
        if (checker.words > 0) {
            check_knowledge(&checker, &walkers[rank]);
        } else {
            check_result(&checker, &walkers[rank], all_ranks);
        }
    }

    for (tutti_rank_t rank = 0; rank < shape.size; rank++) {
        free(checker.ranks[rank].cells[BUFFER_SCRATCH]);
        free(checker.ranks[rank].known);
    }
    free(checker.ranks);
    walk_destroy(&checker.walk);
    return checker.verdict;
}
