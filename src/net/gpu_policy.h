/* Whether GPU memory goes to the network without staging. Pure functions of the evidence. */
#pragma once

#include "topo/gpu.h"

typedef enum { GPU_DIRECT_AUTO, GPU_DIRECT_YES, GPU_DIRECT_NO } gpu_direct_setting_t;

typedef enum {
    GPU_FLUSH_NONE,
    GPU_FLUSH_HOST,    /* call gpu_flush before the data is read */
    GPU_FLUSH_BY_COPY, /* no such call: the copy that the host then starts orders the writes */
} gpu_flush_t;

typedef struct {
    bool direct;
    bool dmabuf; /* register memory by dma-buf */
    bool unmet;  /* the user demands what cannot be had */
    const char *evidence;
    gpu_flush_t flush;
} gpu_decision_t;

gpu_decision_t gpu_direct_decide(gpu_direct_setting_t setting, bool network_takes_gpu_memory,
                                 gpu_abilities_t gpu);

/* Once the real endpoint has been told not to call CUDA itself. */
gpu_decision_t gpu_direct_confirm(gpu_direct_setting_t setting, gpu_decision_t decision,
                                  bool endpoint_agreed);

typedef struct {
    bool compiled_aware;       /* MPIX_CUDA_AWARE_SUPPORT is defined and not 0 */
    bool query_says_aware;     /* MPIX_Query_cuda_support() */
    const char *mpich_support; /* MPICH_GPU_SUPPORT_ENABLED; NULL if unset, or in Open MPI */
} mpi_evidence_t;

gpu_decision_t gpu_aware_decide(gpu_direct_setting_t setting, mpi_evidence_t evidence);

gpu_flush_t gpu_flush_decide(bool nic_writes_gpu_memory, gpu_abilities_t gpu);
