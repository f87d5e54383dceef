#include "algorithms/model.h"
#include "schedule/cut.h"

#include <math.h>
#include <stdlib.h>

/* Beyond this, all ranks move in step, or the root does everything: it is enough to follow it. */
#define MAX_WALKED_ROUNDS 100

enum { OUT, IN, ARITHMETIC, RESOURCES };

typedef struct {
    double start, end; /* of the phase */
    double first;      /* when the first message began */
    double phase[RESOURCES], total[RESOURCES];
} timeline_t;

typedef struct {
    walk_t walk;
    const machine_t *machine;
    double block_bytes;
    timeline_t *ranks;
} model_t;

static void timeline_add(const model_t *model, timeline_t *line, const step_t *steps,
                         unsigned count)
{
    const machine_t *machine = model->machine;
    line->phase[OUT] = line->phase[IN] = line->phase[ARITHMETIC] = 0;
    for (const step_t *step = steps; step < steps + count; step++) {
        double bytes = step->span.count * model->block_bytes;
        if (step_is_message(step)) {
            line->phase[step->action == STEP_SEND ? OUT : IN] +=
                machine->per_message + bytes * machine->per_byte;
        } else if (step->action == STEP_SOURCE && step[1].action == STEP_SOURCE) {
            line->phase[ARITHMETIC] += bytes * machine->per_reduced_byte;
        }
    }
    for (unsigned i = 0; i < RESOURCES; i++) {
        line->total[i] += line->phase[i];
    }
    line->start = line->end += line->phase[ARITHMETIC];
}

static bool begin_phase(walk_t *walk, const walker_t *walker)
{
    model_t *model = (model_t *)walk;
    timeline_add(model, &model->ranks[walker->shape.rank], &walker->steps.list[walker->first],
                 walker->end - walker->first);
    return true;
}

/* A phase's messages share the link at each end. */
static bool deliver(walk_t *walk, const walker_t *sender, const step_t *send,
                    const walker_t *receiver, const step_t *recv)
{
    model_t *model = (model_t *)walk;
    timeline_t *from = &model->ranks[sender->shape.rank], *to = &model->ranks[receiver->shape.rank];
    double start = fmax(from->start, to->start);
    double end = start + model->machine->latency + fmax(from->phase[OUT], to->phase[IN]);
    from->first = fmin(from->first, start);
    to->first = fmin(to->first, start);
    from->end = fmax(from->end, end);
    to->end = fmax(to->end, end);
    return true;
}

/* Follows the root as if its peers were always ready, and returns its number of rounds. */
static unsigned follow_root(const model_t *model, const shape_t *shape, timeline_t *line)
{
    step_t list[ROUND_MAX_STEPS(ALGORITHM_MAX_WIDTH)] = {0};
    unsigned round = 0;
    for (steps_t steps = {list, 0}; shape->round(shape, round, &steps); steps.count = 0, round++) {
        timeline_add(model, line, list, steps.count);
        double busy = fmax(line->phase[OUT], line->phase[IN]);
        line->end += busy > 0 ? model->machine->latency + busy : 0;
    }
    return round;
}

/*
 * The first fragment takes the longest chain of messages. Each further one adds the work of the
 * busiest link or processor, or else the time for which it holds a place in some rank's window.
 */
double model_time(const machine_t *machine, const algorithm_t *algorithm, shape_t shape,
                  size_t bytes)
{
    shape_t root = shape;
    root.rank = shape.root;
    algorithm_plan(algorithm, &root);
    tutti_coll_t coll = {.kind = shape.kind, .size = shape.size, .bytes = bytes, .element_size = 1};
    cut_t cut = cut_collective(&coll, algorithm, &root, machine->fragment_size);
    double block_bytes = tutti_coll_kind_in(shape.kind, COLLS_ONE_VECTOR)
                             ? (double)cut.slice / root.n_blocks
                             : cut.slice;
    model_t model = {{begin_phase, deliver, 0, NULL},
                     machine,
                     block_bytes,
                     walk_alloc(shape.size, sizeof(timeline_t))};

    double chain = 0, hold = 0, busiest = 0;
    unsigned n_variants = size_max(algorithm->n_variants, 1);
    timeline_t alone = {0};
    if (follow_root(&model, &root, &alone) > MAX_WALKED_ROUNDS) {
        model.ranks[0] = alone;
        chain = hold = alone.end;
        n_variants = 1;
    } else {
        for (; shape.variant < n_variants; shape.variant++) {
            for (timeline_t *line = model.ranks; line < model.ranks + shape.size; line++) {
                line->start = line->end = 0;
                line->first = INFINITY;
            }
            walk_create(&model.walk, algorithm, shape, 0);
            walk_run(&model.walk);
            walk_destroy(&model.walk);
            for (const timeline_t *line = model.ranks; line < model.ranks + shape.size; line++) {
                chain = fmax(chain, line->end);
                hold = fmax(hold, line->end - line->first);
            }
        }
    }
    for (tutti_rank_t i = 0; i < shape.size * RESOURCES; i++) {
        busiest = fmax(busiest, model.ranks[i / RESOURCES].total[i % RESOURCES] / n_variants);
    }
    free(model.ranks);
    return chain + (double)(cut.n_fragments - 1) *
                       fmax(busiest, hold / cut_window(algorithm, machine->window));
}
