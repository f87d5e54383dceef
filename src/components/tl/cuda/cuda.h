/* tl/cuda: collectives among the ranks of a host, on each other's GPU memory. */
#pragma once

#include "components/tl/cuda/board.h"
#include "components/tl/cuda/mappings.h"

typedef struct {
    size_t cache_size;
    double leader_wait;
    double patience;
} cuda_config_t;

typedef struct {
    const cuda_config_t *config;
    board_t board;
    mappings_t mappings;
    bool boardless;   /* attaching failed */
    bool led_last;    /* so its kernels are likely the ones that the GPU ran last */
    bool waited_long; /* for a leader after a failure, in vain */
} cuda_team_t;

extern TUTTI_HIDDEN const tutti_device_ops_t cuda_ops;
