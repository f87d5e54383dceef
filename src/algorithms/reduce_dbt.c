#include "algorithms/dbt.h"

/* The root has its place in the trees like any rank, which keeps the sum in rank order. */
static bool dbt_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round > 1) {
        return false;
    }
    dbt_node_t node = dbt_node(shape->rank, shape->size, shape->variant);
    span_t sum = shape->rank == shape->root ? WHOLE_DST : WHOLE_SCRATCH(0);
    if (round == 0) {
        dbt_reduce(&node, sum, steps);
    } else if (node.top != shape->root && shape->rank == node.top) {
        steps_send(steps, shape->root, sum);
    } else if (node.top != shape->root && shape->rank == shape->root) {
        steps_recv(steps, node.top, sum);
    }
    return true;
}

const algorithm_t reduce_dbt = {
    .method = {"dbt", UCC_COLL_TYPE_REDUCE, "up a pipelined double binary tree"},
    .round = dbt_round,
    .plan = dbt_plan_sums,
    .n_variants = 2,
    .fine = true,
};
