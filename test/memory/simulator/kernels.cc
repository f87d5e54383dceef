/* Compiles the kernels' sources for the processor, and runs their threads one after another. */
#include "memory/simulator/simulator.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <dlfcn.h>

namespace
{
struct Index {
    unsigned x, y;
};
thread_local Index threadIdx, blockIdx, blockDim, gridDim;

/* Enough for a condition that only the first thread can meet. */
bool __syncthreads_or(bool condition)
{
    static thread_local bool met;
    met = threadIdx.x == 0 ? condition : met;
    return met;
}

unsigned long long atomicMax(unsigned long long *word, unsigned long long value)
{
    unsigned long long old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
    while (old < value && !__atomic_compare_exchange_n(word, &old, value, true, __ATOMIC_SEQ_CST,
                                                       __ATOMIC_SEQ_CST)) {
    }
    return old;
}
} // namespace

#undef __global__
#undef __launch_bounds__
#undef __grid_constant__
#undef __noinline__
#define __global__ __attribute__((visibility("default")))
#define __launch_bounds__(threads)
#define __grid_constant__
#define __noinline__

#include "components/mc/cuda/kernels.cu" // NOLINT(bugprone-suspicious-include)
#include "memory/kernels.cu"             // NOLINT(bugprone-suspicious-include)

static bool is_ramp(const char *name)
{
    return strncmp(name, "ramp_", 5) == 0;
}

size_t simulator_parameter_bytes(const char *name)
{
    return !dlsym(RTLD_DEFAULT, name) ? 0 : is_ramp(name) ? sizeof(ramp_t) : sizeof(launch_t);
}

template <typename Parameter> static void run_grid(void *kernel, void *parameter)
{
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
                ((void (*)(Parameter))kernel)(*(Parameter *)parameter);
            }
        }
    }
}

void simulator_launch(const char *name, const unsigned shape[3], void *parameter)
{
    gridDim = {shape[0], shape[1]};
    blockDim = {shape[2], 1};
    (is_ramp(name) ? run_grid<ramp_t> : run_grid<launch_t>)(dlsym(RTLD_DEFAULT, name), parameter);
}
