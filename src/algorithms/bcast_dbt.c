#include "algorithms/dbt.h"

/* The trees are made of all ranks but the root, which feeds their tops. */
static tutti_rank_t rank_of(const shape_t *shape, tutti_rank_t node)
{
    return node == DBT_NONE ? shape->root : node + (node >= shape->root);
}

static bool dbt_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round > 0) {
        return false;
    }
    if (shape->rank == shape->root) {
        tutti_rank_t top = dbt_node(0, shape->size - 1, shape->variant).top;
        steps_send(steps, rank_of(shape, top), WHOLE_DST);
        return true;
    }
    tutti_rank_t own = shape->rank - (shape->rank > shape->root);
    dbt_node_t node = dbt_node(own, shape->size - 1, shape->variant);
    steps_recv(steps, rank_of(shape, node.parent), WHOLE_DST);
    steps_wait(steps);
    for (unsigned side = 0; side < 2; side++) {
        if (node.children[side] != DBT_NONE) {
            steps_send(steps, rank_of(shape, node.children[side]), WHOLE_DST);
        }
    }
    return true;
}

const algorithm_t bcast_dbt = {
    .method = {"dbt", UCC_COLL_TYPE_BCAST, "down a pipelined double binary tree"},
    .round = dbt_round,
    .n_variants = 2,
    .fine = true,
};

const algorithm_t bcast_pipelined_tree = {
    .method = {"pipelined_tree", UCC_COLL_TYPE_BCAST, "down one binary tree, in small fragments"},
    .round = dbt_round,
    .fine = true,
};
