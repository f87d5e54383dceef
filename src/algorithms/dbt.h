/*
 * Two binary trees in which the inner nodes of one are the leaves of the other, so that with half
 * of the data on each, every link is busy in both directions. Both keep their nodes in order.
 */
#pragma once

#include "algorithms/algorithm.h"

#define DBT_NONE UINT32_MAX

typedef struct {
    tutti_rank_t parent;
    tutti_rank_t children[2]; /* the lower and the higher */
    tutti_rank_t top;
} dbt_node_t;

dbt_node_t dbt_node(tutti_rank_t node, tutti_rank_t n_nodes, unsigned variant);
void dbt_plan_sums(shape_t *shape);
/* Reduces this rank's subtree into `sum`, and sends that to its parent if it has one. */
void dbt_reduce(const dbt_node_t *node, span_t sum, steps_t *steps);
