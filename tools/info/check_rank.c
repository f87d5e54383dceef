/* One rank of a self-test: a small and a large allreduce, verified. */
#include "check.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <ucc/api/uccx.h>

#define MAX_COUNT (1 << 18)

static int32_t values[MAX_COUNT];

/* The tool runs where there is no CUDA, so it finds the few driver calls that it needs itself. */
static struct {
    int (*init)(unsigned flags);
    int (*count_devices)(int *count);
    int (*get_device)(int *device, int ordinal);
    int (*retain_context)(void **context, int device);
    int (*set_context)(void *context);
    int (*allocate)(void **buffer, size_t bytes);
    int (*copy)(void *to, const void *from, size_t bytes);
    int (*synchronize)(void);
} cuda;

#define FIND(member, symbol) ((*(void **)&cuda.member = dlsym(driver, symbol)) != NULL)

static void *device_buffer(unsigned rank)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver || !FIND(init, "cuInit") || !FIND(count_devices, "cuDeviceGetCount") ||
        !FIND(get_device, "cuDeviceGet") || !FIND(retain_context, "cuDevicePrimaryCtxRetain") ||
        !FIND(set_context, "cuCtxSetCurrent") || !FIND(allocate, "cuMemAlloc_v2") ||
        !FIND(copy, "cuMemcpy") || !FIND(synchronize, "cuCtxSynchronize")) {
        fprintf(stderr, "cannot use the CUDA driver: %s\n", dlerror());
        return NULL;
    }
    int count, device, error;
    void *context, *buffer;
    error = cuda.init(0);
    error = error ? error : cuda.count_devices(&count);
    error = error ? error : cuda.get_device(&device, count > 0 ? (int)rank % count : 0);
    error = error ? error : cuda.retain_context(&context, device);
    error = error ? error : cuda.set_context(context);
    error = error ? error : cuda.allocate(&buffer, sizeof(values));
    if (error) {
        fprintf(stderr, "cannot allocate GPU memory: CUDA error %d\n", error);
        return NULL;
    }
    return buffer;
}

static bool copy(void *to, const void *from, size_t count)
{
    int error = to == from ? 0 : cuda.copy(to, from, count * sizeof(values[0]));
    error = error || to == from ? error : cuda.synchronize();
    if (error) {
        fprintf(stderr, "cannot copy GPU memory: CUDA error %d\n", error);
    }
    return !error;
}

static bool allreduce(const check_job_t *job, ucc_team_h team, void *buffer, size_t count)
{
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
        .coll_type = UCC_COLL_TYPE_ALLREDUCE,
        .op = UCC_OP_SUM,
        .dst.info = {buffer, count, UCC_DT_INT32,
                     job->on_device ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST},
    };
    ucc_coll_req_h request;
    const char *component = "", *algorithm;
    ucc_status_t status = ucc_collective_init(&args, &request, team);
    if (status == UCC_OK) {
        uccx_request_choice(request, &component, &algorithm);
        status = ucc_collective_post(request);
        status = status == UCC_OK ? uccx_wait(request) : status;
        ucc_collective_finalize(request);
    }
    if (status != UCC_OK) {
        fprintf(stderr, "an allreduce of %zu numbers failed: %s\n", count,
                ucc_status_string(status));
        return false;
    }
    if (job->transports && strcmp(component, job->component) != 0) {
        fprintf(stderr, "%s ran the allreduce in its place; UCC_LOG_LEVEL=info says why\n",
                component);
        return false;
    }
    return true;
}

static bool check_sum(const check_job_t *job, ucc_team_h team, void *buffer, int32_t count)
{
    int32_t rank = (int32_t)uccx_team_rank(team), size = (int32_t)uccx_team_size(team);
    for (int32_t i = 0; i < count; i++) {
        values[i] = i * size + rank + 1;
    }
    if (!copy(buffer, values, count) || !allreduce(job, team, buffer, count) ||
        !copy(values, buffer, count)) {
        return false;
    }
    for (int32_t i = 0; i < count; i++) {
        int32_t sum = i * size * size + size * (size + 1) / 2;
        if (values[i] != sum) {
            fprintf(stderr, "number %d of an allreduce of %d is %d on rank %d, and should be %d\n",
                    i, count, values[i], rank, sum);
            return false;
        }
    }
    return true;
}

bool check_rank(const check_job_t *job, unsigned rank)
{
    void *buffer = job->on_device ? device_buffer(rank) : values;
    if (!buffer) {
        return false;
    }
    ucc_team_h team;
    ucc_status_t status = uccx_init(&team);
    if (status != UCC_OK) {
        fprintf(stderr, "rank %u cannot make a team: %s\n", rank, ucc_status_string(status));
        return false;
    }
    bool passed = check_sum(job, team, buffer, 3) && check_sum(job, team, buffer, MAX_COUNT);
    uccx_finalize(team);
    return passed;
}
