/* tl/cuda: collectives among the ranks of a host, on each other's GPU memory. */
#pragma once

#include "components/tl/cuda/control.h"
#include "components/tl/cuda/mappings.h"

typedef struct {
    size_t cache_size;
    double leader_wait;
    double patience;
} cuda_config_t;

typedef struct {
    const cuda_config_t *config;
    control_t control;
    mappings_t mappings;
    bool attach_failed; /* attaching failed */
    bool led_last;      /* so its kernels are likely the ones that the GPU ran last */
    bool waited_long;   /* a cancel has timed out on a leader, so later ones do not wait */
} cuda_team_t;

extern TUTTI_HIDDEN const tutti_device_ops_t cuda_ops;
