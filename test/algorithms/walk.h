/* Takes all ranks through an algorithm's rounds, with sends that complete only when received. */
#ifndef TEST_ALGORITHMS_WALK_H
#define TEST_ALGORITHMS_WALK_H

#include "algorithms/algorithm.h"

typedef struct {
    shape_t shape;
    steps_t steps;
    unsigned round;
    unsigned first, end; /* the phase: the steps from one wait to the next */
    unsigned n_unmatched;
    uint64_t matched; /* a bit for each message of the phase */
    bool done;
} walker_t;

typedef struct walk walk_t;

/* Both return false to end the walk. */
struct walk {
    bool (*begin_phase)(walk_t *walk, const walker_t *walker);
    bool (*deliver)(walk_t *walk, const walker_t *sender, const step_t *send,
                    const walker_t *receiver, const step_t *recv);
    tutti_rank_t size;
    walker_t *walkers;
};

/* `shape` gives kind, size, root, width and variant. Bit r % 2 of `in_place` is for rank r. */
void walk_create(walk_t *walk, const algorithm_t *algorithm, shape_t shape, unsigned in_place);
/* False if a callback ended it. Ranks that are not done afterwards are deadlocked. */
bool walk_run(walk_t *walk);
void walk_destroy(walk_t *walk);

/* Ends the process if there is no memory. */
void *walk_alloc(size_t count, size_t size);

static inline bool step_is_message(const step_t *step)
{
    return step->action == STEP_SEND || step->action == STEP_RECV;
}

#endif
