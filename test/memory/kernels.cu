/* An application's own kernels, for the tests of stream order. */
#include <stdint.h>

#define EACH_INDEX                                                                                 \
    for (uint64_t i = (uint64_t)blockIdx.x * blockDim.x + threadIdx.x; i < work.count;             \
         i += (uint64_t)gridDim.x * blockDim.x)

/* As ramp_t in gpu.h. */
struct ramp_t {
    uint32_t *data, *errors;
    uint64_t count;
    uint32_t first, step;
};

extern "C" __global__ void ramp_write(ramp_t work)
{
    EACH_INDEX
    {
        work.data[i] = work.first + (uint32_t)i * work.step;
    }
}

extern "C" __global__ void ramp_check(ramp_t work)
{
    EACH_INDEX
    {
        if (work.data[i] != work.first + (uint32_t)i * work.step) {
            *work.errors = 1;
        }
        work.data[i] = 0xa5a5a5a5;
    }
}
