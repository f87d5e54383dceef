/* What the network needs to know about a GPU, asked of the CUDA driver without linking it. */
#pragma once

#include "utils/common.h"

#define GPU_NONE 0u

typedef struct {
    bool present;
    bool rdma;            /* GPUDirect RDMA */
    bool dmabuf;          /* its memory can be exported as a dma-buf */
    bool orders_writes;   /* its kernels see a network card's completed writes without a flush */
    bool flush_from_host; /* gpu_flush works */
} gpu_abilities_t;

/* A device's PCI address in one word, which is never GPU_NONE. */
static inline uint32_t gpu_address(unsigned domain, unsigned bus, unsigned device)
{
    return domain << 16 | bus << 8 | device << 3 | 1;
}

/* The calling thread's current GPU, or GPU_NONE. Neither loads nor starts the driver. */
uint32_t gpu_current_address(void);

/* What all visible GPUs can do. Starts the driver, but makes no CUDA context. */
gpu_abilities_t gpu_abilities(void);

/* A descriptor for whole pages of a device's memory, or -1. */
int gpu_export_dmabuf(int device, void *pages, size_t bytes);

/* Makes the writes that a network card has completed visible to the device. */
bool gpu_flush(int device);
