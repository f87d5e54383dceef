/*
 * An algorithm is a pure function that lists one rank's steps in one round, over block indices. It
 * knows no transport, no memory and no byte count. See docs/algorithms.md.
 */
#pragma once

#include "plugin/task.h"
#include "utils/common.h"

#define ALGORITHM_MAX_WIDTH 32
#define GRID_MAX_LEVELS 32

/* The most that one round may hold. */
#define ROUND_MAX_STEPS(width) (4 * (width) + 8)
#define ROUND_MAX_MESSAGES(width) (2 * (width))

/* Kinds with one vector, which an algorithm cuts as it likes. The others have a block per rank. */
enum {
    COLLS_ONE_VECTOR =
        UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_REDUCE | TUTTI_COLLS_SCANS
};

typedef enum { BUFFER_SRC, BUFFER_DST, BUFFER_SCRATCH, BUFFER_KINDS } buffer_t;

/* Blocks first, first + 1, ... modulo n_blocks. A side with one block calls it by the own rank. */
typedef struct {
    tutti_rank_t first, count;
    tutti_rank_t slot; /* where the first block lies in scratch; `first` then gives only lengths */
    uint8_t buffer;
    uint8_t comb;   /* unless 0: takes 2^(comb - 1) blocks, skips as many, and so on */
    bool backwards; /* first, first - 1, ...; not in scratch */
} span_t;

/*
 * Copies and reductions run in order. Messages run beside them and beside each other, until a wait
 * or the end of the round; in that time a peer is sent at most one and sends at most one.
 */
typedef enum {
    STEP_SEND,
    STEP_RECV,
    STEP_WAIT,
    STEP_SOURCE, /* an operand of the next copy or reduction */
    STEP_COPY,
    STEP_REDUCE,
    STEP_FINISH, /* the reduction that completes a block, and so divides an average */
} step_action_t;

typedef struct {
    step_action_t action;
    tutti_rank_t peer;
    span_t span;
} step_t;

typedef struct {
    step_t *list;
    unsigned count;
} steps_t;

/* A team as a mixed-radix grid; see grid.h. */
typedef struct {
    tutti_rank_t cells, extras, cell;
    unsigned n_levels;
    uint8_t radixes[GRID_MAX_LEVELS];
} grid_t;

typedef struct shape shape_t;

/* Appends the steps of a round, which may be none. False once there are no more rounds. */
typedef bool (*round_function_t)(const shape_t *shape, unsigned round, steps_t *steps);

struct shape {
    tutti_coll_kind_t kind;
    tutti_rank_t rank, size, root;
    unsigned width;   /* the radix, or how many peers are served at once */
    unsigned variant; /* the fragment's number, modulo algorithm_t.n_variants */
    bool in_place;    /* local, so it must not change any message */

    /* From algorithm_plan. */
    round_function_t round;
    tutti_rank_t n_blocks;
    tutti_rank_t widest;    /* blocks in the longest message or reduction of any rank */
    tutti_rank_t n_scratch; /* blocks of scratch that this rank needs */
    unsigned depth;         /* levels of the tree; see tree.h */
    grid_t grid;
};

/* Which setting gives shape_t.width. */
typedef enum { WIDTH_TWO, WIDTH_RADIX, WIDTH_SPLIT_RADIX, WIDTH_WINDOW } width_source_t;

typedef struct {
    tutti_method_t method;
    round_function_t round;
    /* Optional; changes the defaults: one block or one per rank, sent singly, and no scratch. */
    void (*plan)(shape_t *shape);
    width_source_t width;
    unsigned n_variants; /* unless 0: fragments take this many routes in turn */
    bool fine;           /* lives on pipelining, so wants small fragments */
    bool reorders;       /* does not reduce in rank order */
} algorithm_t;

/* The registry. Ends with NULL. */
extern TUTTI_HIDDEN const algorithm_t *const algorithms[];

/* NULL if there is none. */
const algorithm_t *algorithm_find(tutti_coll_kind_t kind, const char *name);

/* Completes a shape whose kind, rank, size, root, width and in_place are set. */
void algorithm_plan(const algorithm_t *algorithm, shape_t *shape);

static inline span_t span_src(tutti_rank_t first, tutti_rank_t count)
{
    return (span_t){.buffer = BUFFER_SRC, .first = first, .count = count};
}

static inline span_t span_dst(tutti_rank_t first, tutti_rank_t count)
{
    return (span_t){.buffer = BUFFER_DST, .first = first, .count = count};
}

static inline span_t span_scratch(tutti_rank_t slot, tutti_rank_t first, tutti_rank_t count)
{
    return (span_t){.buffer = BUFFER_SCRATCH, .first = first, .count = count, .slot = slot};
}

/* The one block of an uncut vector. In a collective without data, it makes an empty message. */
#define WHOLE_SRC span_src(0, 1)
#define WHOLE_DST span_dst(0, 1)
#define WHOLE_SCRATCH(slot) span_scratch(slot, 0, 1)

/* How far a span's block number `index` lies from its first. */
static inline tutti_rank_t span_distance(const span_t *span, tutti_rank_t index)
{
    return span->comb ? index + (index >> (span->comb - 1) << (span->comb - 1)) : index;
}

/* Both take distances up to `size`. */
static inline tutti_rank_t rank_after(tutti_rank_t rank, tutti_rank_t distance, tutti_rank_t size)
{
    return distance < size - rank ? rank + distance : distance - (size - rank);
}

static inline tutti_rank_t rank_before(tutti_rank_t rank, tutti_rank_t distance, tutti_rank_t size)
{
    return distance <= rank ? rank - distance : rank + (size - distance);
}

static inline tutti_rank_t span_block(const span_t *span, tutti_rank_t index, tutti_rank_t n_blocks)
{
    tutti_rank_t distance = span_distance(span, index);
    return span->backwards ? rank_before(span->first, distance, n_blocks)
                           : rank_after(span->first, distance, n_blocks);
}

static inline uint64_t power(unsigned base, unsigned exponent)
{
    uint64_t result = 1;
    while (exponent--) {
        result *= base;
    }
    return result;
}

static inline void steps_add(steps_t *steps, step_action_t action, tutti_rank_t peer, span_t span)
{
    steps->list[steps->count++] = (step_t){action, peer, span};
}

static inline void steps_send(steps_t *steps, tutti_rank_t peer, span_t span)
{
    steps_add(steps, STEP_SEND, peer, span);
}

static inline void steps_recv(steps_t *steps, tutti_rank_t peer, span_t span)
{
    steps_add(steps, STEP_RECV, peer, span);
}

static inline void steps_wait(steps_t *steps)
{
    steps->list[steps->count++].action = STEP_WAIT;
}

static inline void steps_source(steps_t *steps, span_t span)
{
    steps_add(steps, STEP_SOURCE, 0, span);
}

/* Combines the sources just named, from left to right. At most one is from each caller's buffer. */
static inline void steps_reduce(steps_t *steps, span_t result, bool finishes)
{
    steps_add(steps, finishes ? STEP_FINISH : STEP_REDUCE, 0, result);
}

/* Costs nothing where both are the same memory. */
static inline void steps_copy(steps_t *steps, span_t from, span_t to)
{
    steps_source(steps, from);
    steps_add(steps, STEP_COPY, 0, to);
}
