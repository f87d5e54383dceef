/*
 * Two binary trees in which the inner nodes of one are the leaves of the other, so that with half
 * of the data on each, every link is busy in both directions. Both keep their nodes in order.
 */
#include "algorithms/algorithm.h"

#define DBT_NONE UINT32_MAX

typedef struct {
    tutti_rank_t parent;
    tutti_rank_t children[2]; /* the lower and the higher */
    tutti_rank_t top;
} dbt_node_t;

/* Places count from 1, and 0 is none. A place's height is its number of trailing zeros. */
static tutti_rank_t node_at(tutti_rank_t place, tutti_rank_t n_places, unsigned variant)
{
    if (place == 0) {
        return DBT_NONE;
    }
    return variant ? n_places - place : place - 1;
}

/* The second tree mirrors the first. An odd node out stands above both. */
static dbt_node_t dbt_node(tutti_rank_t node, tutti_rank_t n_nodes, unsigned variant)
{
    tutti_rank_t n_places = n_nodes & ~1U;
    tutti_rank_t summit =
        node_at(n_places ? 1U << (31 - __builtin_clz(n_places)) : 0, n_places, variant);
    if (node == n_places) {
        return (dbt_node_t){DBT_NONE, {summit, DBT_NONE}, node};
    }

    tutti_rank_t place = variant ? n_places - node : node + 1;
    tutti_rank_t bit = place & -place;
    uint64_t above = (place ^ bit) | (uint64_t)bit << 1;
    tutti_rank_t reach = bit / 2;
    while (reach > n_places - place) {
        reach /= 2;
    }

    dbt_node_t result;
    result.top = n_nodes > n_places ? n_places : summit;
    result.parent = node_at(above <= n_places ? above : place ^ bit, n_places, variant);
    if (node == summit && node != result.top) {
        result.parent = result.top;
    }
    result.children[variant] = node_at(bit > 1 ? place - bit / 2 : 0, n_places, variant);
    result.children[!variant] = node_at(reach ? place + reach : 0, n_places, variant);
    return result;
}

static void dbt_plan_sums(shape_t *shape)
{
    shape->n_scratch = 2;
}

/* Reduces this rank's subtree into `sum`, and sends that to its parent if it has one. */
static void dbt_reduce(const dbt_node_t *node, span_t sum, steps_t *steps)
{
    if (node->children[0] == DBT_NONE && node->children[1] == DBT_NONE) {
        steps_send(steps, node->parent, WHOLE_SRC);
        return;
    }
    for (unsigned side = 0; side < 2; side++) {
        if (node->children[side] != DBT_NONE) {
            steps_recv(steps, node->children[side], WHOLE_SCRATCH(side));
        }
    }
    steps_wait(steps);
    if (node->children[0] != DBT_NONE) {
        steps_source(steps, WHOLE_SCRATCH(0));
    }
    steps_source(steps, WHOLE_SRC);
    if (node->children[1] != DBT_NONE) {
        steps_source(steps, WHOLE_SCRATCH(1));
    }
    steps_reduce(steps, sum, node->parent == DBT_NONE);
    if (node->parent != DBT_NONE) {
        steps_wait(steps);
        steps_send(steps, node->parent, sum);
    }
}

static void dbt_spread(const dbt_node_t *node, steps_t *steps)
{
    if (node->parent != DBT_NONE) {
        steps_recv(steps, node->parent, WHOLE_DST);
        steps_wait(steps);
    }
    for (unsigned side = 0; side < 2; side++) {
        if (node->children[side] != DBT_NONE) {
            steps_send(steps, node->children[side], WHOLE_DST);
        }
    }
}

/* The root of a reduce has its place in the trees like any rank, to keep the sum in rank order. */
static bool sum_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round > 1) {
        return false;
    }
    dbt_node_t node = dbt_node(shape->rank, shape->size, shape->variant);
    bool to_all = shape->kind == TUTTI_COLL_ALLREDUCE;
    span_t sum = to_all || shape->rank == shape->root ? WHOLE_DST : WHOLE_SCRATCH(0);
    if (round == 0) {
        dbt_reduce(&node, sum, steps);
    } else if (to_all) {
        dbt_spread(&node, steps);
    } else if (node.top != shape->root && shape->rank == node.top) {
        steps_send(steps, shape->root, sum);
    } else if (node.top != shape->root && shape->rank == shape->root) {
        steps_recv(steps, node.top, sum);
    }
    return true;
}

static tutti_rank_t rank_without_root(const shape_t *shape, tutti_rank_t node)
{
    return node == DBT_NONE ? node : node + (node >= shape->root);
}

/* The trees are made of all ranks but the root, which feeds their tops. */
static bool bcast_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round > 0) {
        return false;
    }
    if (shape->rank == shape->root) {
        tutti_rank_t top = dbt_node(0, shape->size - 1, shape->variant).top;
        steps_send(steps, rank_without_root(shape, top), WHOLE_DST);
        return true;
    }
    tutti_rank_t own = shape->rank - (shape->rank > shape->root);
    dbt_node_t node = dbt_node(own, shape->size - 1, shape->variant);
    node.parent = node.parent == DBT_NONE ? shape->root : rank_without_root(shape, node.parent);
    node.children[0] = rank_without_root(shape, node.children[0]);
    node.children[1] = rank_without_root(shape, node.children[1]);
    dbt_spread(&node, steps);
    return true;
}

const algorithm_t allreduce_dbt = {
    .method = {"dbt", UCC_COLL_TYPE_ALLREDUCE, "up and down a pipelined double binary tree"},
    .round = sum_round,
    .plan = dbt_plan_sums,
    .n_variants = 2,
    .fine = true,
};

const algorithm_t reduce_dbt = {
    .method = {"dbt", UCC_COLL_TYPE_REDUCE, "up a pipelined double binary tree"},
    .round = sum_round,
    .plan = dbt_plan_sums,
    .n_variants = 2,
    .fine = true,
};

const algorithm_t bcast_dbt = {
    .method = {"dbt", UCC_COLL_TYPE_BCAST, "down a pipelined double binary tree"},
    .round = bcast_round,
    .n_variants = 2,
    .fine = true,
};

const algorithm_t bcast_pipelined_tree = {
    .method = {"pipelined_tree", UCC_COLL_TYPE_BCAST, "down one binary tree, in small fragments"},
    .round = bcast_round,
    .fine = true,
};
