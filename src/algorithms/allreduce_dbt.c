#include "algorithms/dbt.h"

static bool dbt_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round > 1) {
        return false;
    }
    dbt_node_t node = dbt_node(shape->rank, shape->size, shape->variant);
    if (round == 0) {
        dbt_reduce(&node, WHOLE_DST, steps);
        return true;
    }
    if (node.parent != DBT_NONE) {
        steps_recv(steps, node.parent, WHOLE_DST);
        steps_wait(steps);
    }
    for (unsigned side = 0; side < 2; side++) {
        if (node.children[side] != DBT_NONE) {
            steps_send(steps, node.children[side], WHOLE_DST);
        }
    }
    return true;
}

const algorithm_t allreduce_dbt = {
    .method = {"dbt", UCC_COLL_TYPE_ALLREDUCE, "up and down a pipelined double binary tree"},
    .round = dbt_round,
    .plan = dbt_plan_sums,
    .n_variants = 2,
    .fine = true,
};
