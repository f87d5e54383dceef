/* Executes an algorithm on symbols in place of data, and says what is wrong with it. */
#ifndef TEST_ALGORITHMS_CHECKER_H
#define TEST_ALGORITHMS_CHECKER_H

#include "algorithms/walk.h"

typedef enum {
    FAULT_NONE,
    FAULT_RESULT, /* a wrong block, a missing or repeated term, or a barrier left early */
    FAULT_DEADLOCK,
    FAULT_HAZARD,    /* steps that may run at once touch one block, and one of them writes */
    FAULT_BITS,      /* ranks reduce in different orders */
    FAULT_ORDER,     /* not in rank order, without saying so */
    FAULT_AVERAGE,   /* not divided exactly once, at the end */
    FAULT_SOURCE,    /* writes what the caller gave only to read */
    FAULT_UNDEFINED, /* reads a block that nothing has written */
    FAULT_LENGTH,    /* the two ends of a message, copy or reduction may differ in length */
    FAULT_BOUNDS,    /* exceeds its plan, a buffer or the executor's limits */
} fault_t;

typedef struct {
    fault_t fault;
    tutti_rank_t rank;
    unsigned round;
    const char *text;
} verdict_t;

/* The arguments are those of walk_create. */
verdict_t checker_run(const algorithm_t *algorithm, shape_t shape, unsigned in_place);

#endif
