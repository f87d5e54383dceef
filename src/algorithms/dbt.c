#include "algorithms/dbt.h"

/* Places count from 1, and 0 is none. A place's height is its number of trailing zeros. */
static tutti_rank_t node_at(tutti_rank_t place, tutti_rank_t n_places, unsigned variant)
{
    if (place == 0) {
        return DBT_NONE;
    }
    return variant ? n_places - place : place - 1;
}

/* The second tree mirrors the first. An odd node out stands above both. */
dbt_node_t dbt_node(tutti_rank_t node, tutti_rank_t n_nodes, unsigned variant)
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

void dbt_plan_sums(shape_t *shape)
{
    shape->n_scratch = 2;
}

void dbt_reduce(const dbt_node_t *node, span_t sum, steps_t *steps)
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
