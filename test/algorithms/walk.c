#include "algorithms/walk.h"

#include <stdlib.h>

typedef struct {
    tutti_rank_t *ranks;
    tutti_rank_t count;
} ready_t;

void *walk_alloc(size_t count, size_t size)
{
    void *memory = calloc(size_max(count, 1), size);
    if (!memory) {
        abort();
    }
    return memory;
}

void walk_create(walk_t *walk, const algorithm_t *algorithm, shape_t shape, unsigned in_place)
{
    /* With room to spare, so that a round that is too long can be reported. */
    size_t room = ROUND_MAX_STEPS(shape.width) + 8;
    walk->size = shape.size;
    walk->walkers = walk_alloc(shape.size, sizeof(walker_t) + room * sizeof(step_t));
    step_t *steps = (step_t *)&walk->walkers[shape.size];
    for (tutti_rank_t rank = 0; rank < shape.size; rank++) {
        walker_t *walker = &walk->walkers[rank];
        walker->steps.list = steps + rank * room;
        walker->shape = shape;
        walker->shape.rank = rank;
        walker->shape.in_place = in_place >> rank % 2 & 1;
        algorithm_plan(algorithm, &walker->shape);
        walker->shape.variant = shape.variant;
    }
}

void walk_destroy(walk_t *walk)
{
    free(walk->walkers);
}

static void next_phase(walker_t *walker)
{
    walker->first = walker->end + 1;
    while (walker->first >= walker->steps.count && !walker->done) {
        walker->first = walker->steps.count = 0;
        walker->done = !walker->shape.round(&walker->shape, walker->round++, &walker->steps);
    }
    walker->matched = walker->n_unmatched = 0;
    walker->end = walker->first;
    while (!walker->done && walker->end < walker->steps.count &&
           walker->steps.list[walker->end].action != STEP_WAIT) {
        walker->n_unmatched += step_is_message(&walker->steps.list[walker->end++]);
    }
}

/* Marks as matched, and returns, the peer's waiting counterpart of a message. */
static const step_t *take_counterpart(walker_t *peer, tutti_rank_t rank, step_action_t action)
{
    unsigned number = 0;
    for (unsigned i = peer->first; i < peer->end && peer->n_unmatched > 0; i++) {
        const step_t *step = &peer->steps.list[i];
        if (!step_is_message(step)) {
            continue;
        }
        if (step->action != action && step->peer == rank && !(peer->matched >> number & 1)) {
            peer->matched |= (uint64_t)1 << number;
            peer->n_unmatched--;
            return step;
        }
        number++;
    }
    return NULL;
}

static bool match_messages(walk_t *walk, walker_t *walker, ready_t *ready)
{
    unsigned number = 0;
    for (unsigned i = walker->first; i < walker->end; i++) {
        const step_t *step = &walker->steps.list[i];
        if (!step_is_message(step)) {
            continue;
        }
        walker_t *peer = &walk->walkers[step->peer];
        const step_t *other = take_counterpart(peer, walker->shape.rank, step->action);
        number++;
        if (!other) {
            continue;
        }
        walker->matched |= (uint64_t)1 << (number - 1);
        walker->n_unmatched--;
        if (peer->n_unmatched == 0) {
            ready->ranks[ready->count++] = step->peer;
        }
        if (step->action == STEP_SEND ? !walk->deliver(walk, walker, step, peer, other)
                                      : !walk->deliver(walk, peer, other, walker, step)) {
            return false;
        }
    }
    return true;
}

bool walk_run(walk_t *walk)
{
    ready_t ready = {walk_alloc(walk->size, sizeof(tutti_rank_t)), 0};
    for (tutti_rank_t rank = walk->size; rank-- > 0;) {
        ready.ranks[ready.count++] = rank;
    }
    bool going = true;
    while (going && ready.count > 0) {
        walker_t *walker = &walk->walkers[ready.ranks[--ready.count]];
        while (going && !walker->done && walker->n_unmatched == 0) {
            next_phase(walker);
            going = walk->begin_phase(walk, walker) && match_messages(walk, walker, &ready);
        }
    }
    free(ready.ranks);
    return going;
}
