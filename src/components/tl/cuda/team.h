/* tl/cuda: collectives among the ranks of a host, on each other's GPU memory. */
#pragma once

#include "components/tl/cuda/control.h"

typedef struct {
    size_t cache_size;
    double leader_wait;
    double unused;
} cuda_config_t;

typedef struct {
    const cuda_config_t *config;
    control_t control;
    uint64_t processes[CONTROL_MAX_RANKS], gpus[CONTROL_MAX_RANKS]; /* by rank */
    bool has_several_gpus;
    bool maps_virtual; /* all ranks can map each other's virtual memory */
    void *probe;       /* while it connects: memory for another rank to try mapping */
    int probe_device;
    tutti_list_t graphs;
    bool *cells_in_use; /* NULL until the first capture */
    bool graphs_are_released;
    bool led_last;    /* so its kernels are likely the ones that the GPU ran last */
    bool waited_long; /* a cancel has timed out on a leader, so later ones do not wait */
} cuda_team_t;

/* See connect.c. */
bool cuda_connect(void *data, tutti_device_setup_t *setup);
void probe_free(cuda_team_t *team);

extern TUTTI_HIDDEN const tutti_device_ops_t cuda_ops;
