#include "algorithms/algorithm.h"

#include <string.h>

#define ALGORITHMS(ROW)                                                                            \
    ROW(allgather_knomial)                                                                         \
    ROW(allgather_ring)                                                                            \
    ROW(allgather_bruck)                                                                           \
    ROW(allreduce_knomial)                                                                         \
    ROW(allreduce_sra_knomial)                                                                     \
    ROW(allreduce_halving_doubling)                                                                \
    ROW(allreduce_dbt)                                                                             \
    ROW(allreduce_ring)                                                                            \
    ROW(allreduce_chunked_ring)                                                                    \
    ROW(alltoall_pairwise)                                                                         \
    ROW(alltoall_bruck)                                                                            \
    ROW(barrier_dissemination)                                                                     \
    ROW(barrier_linear)                                                                            \
    ROW(bcast_knomial)                                                                             \
    ROW(bcast_sag_knomial)                                                                         \
    ROW(bcast_dbt)                                                                                 \
    ROW(bcast_pipelined_tree)                                                                      \
    ROW(bcast_linear)                                                                              \
    ROW(reduce_knomial)                                                                            \
    ROW(reduce_dbt)                                                                                \
    ROW(reduce_srg)                                                                                \
    ROW(gather_knomial)                                                                            \
    ROW(gather_linear)                                                                             \
    ROW(reduce_scatter_ring)                                                                       \
    ROW(reduce_scatter_knomial)                                                                    \
    ROW(reduce_scatter_pairwise)                                                                   \
    ROW(scan_doubling)                                                                             \
    ROW(scan_chain)                                                                                \
    ROW(scatter_knomial)                                                                           \
    ROW(scatter_linear)

#define DECLARE(name) extern TUTTI_HIDDEN const algorithm_t name;
#define ADDRESS(name) &(name),

ALGORITHMS(DECLARE)

const algorithm_t *const algorithms[] = {ALGORITHMS(ADDRESS) NULL};

const algorithm_t *algorithm_find(tutti_coll_kind_t kind, const char *name)
{
    const algorithm_t *const *row = algorithms;
    while (*row && (!tutti_coll_kind_in(kind, (*row)->method.kinds) ||
                    strcmp((*row)->method.name, name) != 0)) {
        row++;
    }
    return *row;
}

/* Stands in for every algorithm in a team of one. */
static bool alone_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round > 0) {
        return false;
    }
    if (shape->kind != TUTTI_COLL_EXSCAN) {
        steps_copy(steps, WHOLE_SRC, WHOLE_DST);
    }
    return true;
}

void algorithm_plan(const algorithm_t *algorithm, shape_t *shape)
{
    bool uncut = tutti_coll_kind_in(shape->kind, COLLS_ONE_VECTOR | TUTTI_COLLS_WITHOUT_DATA);
    if (algorithm->width == WIDTH_TWO) {
        shape->width = 2;
    } else if (shape->width > shape->size) {
        shape->width = shape->size;
    }
    shape->variant = 0;
    shape->n_blocks = uncut ? 1 : shape->size;
    shape->widest = 1;
    shape->n_scratch = 0;
    shape->round = shape->size == 1 ? alone_round : algorithm->round;
    if (shape->size > 1 && algorithm->plan) {
        algorithm->plan(shape);
    }
}
