/*
 * A stand-in for the CUDA driver and for NCCL, so that the library's GPU logic is tested on
 * machines without a GPU, and with several GPUs. Streams are threads, kernels are the real sources
 * run on the processor, and the host cannot touch device memory. It says nothing about real
 * hardware's timing.
 */
#ifndef TEST_MEMORY_SIMULATOR_H
#define TEST_MEMORY_SIMULATOR_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where the simulator itself finds the memory at an address; and a network that takes it. */
__attribute__((visibility("default"))) void *simulator_resolve(const void *address);
/* The device on which this process has allocated an address, or -1. */
int simulator_owner(const void *address);
/* Runs `work` in a stream's order, on a copy of the argument. */
int simulator_enqueue(void *handle, void (*work)(void *argument), const void *argument,
                      size_t bytes);
void simulator_synchronize(void);
/* Waits while another thread loads a module, as the driver's calls do. */
void simulator_await_loading(void);
/* In each call that can block; see blocking.c. */
#define SIMULATOR_MAY_BLOCK() simulator_may_block(__func__, __builtin_return_address(0))
void simulator_may_block(const char *call, const void *caller);
/* The graph that the stream's work goes into, or NULL. */
void *simulator_capture_of(void *handle);
void simulator_graph_add(void *graph, void (*work)(void *argument), const void *argument,
                         size_t bytes);
int simulator_device(void); /* The current one, or -1. */

/* A kernel's one parameter has this size, or 0 if there is no such kernel. */
size_t simulator_parameter_bytes(const char *name);
void simulator_launch(const char *name, const unsigned shape[3], void *parameter);

#ifdef __cplusplus
}
#endif

#endif
