/* What the GPU tests share. Each runs on a real GPU, if there is one, and on the simulator. */
#ifndef TEST_MEMORY_GPU_H
#define TEST_MEMORY_GPU_H

#include "harness/suite.h"

#include <cuda.h>
#include <stdatomic.h>
#include <ucc/api/uccx.h>

#define GPU_TEST(name)                                                                             \
    static void name(void);                                                                        \
    TEST(gpu, name)                                                                                \
    {                                                                                              \
        gpu_load(false);                                                                           \
        name();                                                                                    \
    }                                                                                              \
    TEST(simulated_gpu, name)                                                                      \
    {                                                                                              \
        gpu_load(true);                                                                            \
        name();                                                                                    \
    }                                                                                              \
    static void name(void)

/* Calls the driver, which is not linked, so that the program starts without one. */
#define GPU_QUOTE(name) #name
#define GPU_FUNCTION(name) ((__typeof__(name) *)gpu_symbol(GPU_QUOTE(name)))
#define CHECK_CUDA(name, ...) CHECK_EQ(GPU_FUNCTION(name)(__VA_ARGS__), CUDA_SUCCESS)

void *gpu_symbol(const char *name);

/* Before a job. Loads a driver without starting it, or skips the test. */
void gpu_load(bool simulated);
bool gpu_is_simulated(void);
bool gpu_is_brief(void); /* simulated, and not asked for the long version */
void gpu_require_devices(int count);
void gpu_require_nccl(void);

/* In a rank. */
void gpu_use(int device);
/* Makes the library's allocations block, as on a full GPU, and its other calls that can. */
void gpu_stall(bool on);      /* only on the simulator */
void gpu_refuse_copies(void); /* likewise; the asynchronous ones */
/* Lets NCCL take ranks on one GPU for ranks on different hosts. */
void gpu_disguise(int rank);

extern const suite_memory_t gpu_plain, gpu_managed, gpu_pooled;
/* Mapped piece by piece, as PyTorch's expandable segments are. */
extern const suite_memory_t gpu_virtual;
/* Puts other memory at the addresses of such a buffer. */
void gpu_remap(void *buffer);
/* On the whole of a real GPU. The simulator counts what this process has or keeps alive. */
size_t gpu_bytes_in_use(void);
/* As a kernel's first launch, it may wait for all streams and block other threads' calls. */
void gpu_load_kernels(void);

/* An engine on a stream of its own. */
typedef struct {
    CUstream stream;
    ucc_ee_h engine;
} gpu_lane_t;

gpu_lane_t gpu_lane_create(ucc_team_h team);
ucc_status_t gpu_trigger(const gpu_lane_t *lane, ucc_coll_req_h request);
/* Captures a sum of GRAPH_COUNT elements. While a graph is left, a stream may be held at any time.
 */
enum { GRAPH_COUNT = 1111 };
CUgraph gpu_graph_new(ucc_team_h team);
bool gpu_is_idle(CUstream stream);
/* Without progress. */
void gpu_await_idle(CUstream stream);
/* Holds a stream until the word that this returns is set to 1. */
atomic_uint *gpu_block(CUstream stream);

/* data[i] is first + i * step. */
typedef struct {
    uint32_t *data, *errors;
    uint64_t count;
    uint32_t first, step;
} ramp_t;

void gpu_ramp_write(CUstream stream, ramp_t ramp);
/* Sets *errors, which is on the device, if it is not so; and poisons the data. */
void gpu_ramp_check(CUstream stream, ramp_t ramp);

/* The same from the host, in any memory. */
uint32_t *ramp_new(const suite_memory_t *memory_or_null, size_t count, uint32_t first,
                   uint32_t step);
void ramp_expect(const uint32_t *data, size_t count, uint32_t first, uint32_t step);

/* An allreduce that sums uint32, with the memory types left to be detected. */
ucc_coll_args_t sum_args(void *src, void *dst, size_t count);

#endif
