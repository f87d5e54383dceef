/* Opens a GPU when it is first used: its context, a stream and the kernels. */
#include "components/mc/cuda/gpu.h"

#include "components/mc/cuda/launch.h"
#include "plugin/hash.h"

#include <string.h>

__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "kernels_image: .incbin \"src/components/mc/cuda/kernels.fatbin\"\n"
        ".popsection");
extern TUTTI_HIDDEN const char kernels_image[];

gpu_t gpus[GPU_MAX];

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

ucc_status_t driver_failure(CUresult result, const char *call)
{
    const char *text = NULL;

    cuGetErrorString(result, &text);
    log_error("%s failed: %s (CUDA error %d)", call, text ? text : "unknown error", result);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? UCC_ERR_NO_MEMORY : UCC_ERR_NO_MESSAGE;
}

bool gpu_has_type(unsigned datatype)
{
    return datatype < TUTTI_DATATYPE_COUNT && datatype != TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT128) &&
           datatype != TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT128_COMPLEX);
}

static ucc_status_t kernel_load(const gpu_t *gpu, const char *name, gpu_kernel_t *kernel)
{
    int processors = 0, blocks = 0;
    ucc_status_t status = DRIVER(cuModuleGetFunction, &kernel->function, gpu->module, name);

    if (status == UCC_OK) {
        status = DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, kernel->function,
                        LAUNCH_THREADS, 0);
    }
    if (status == UCC_OK) {
        status = DRIVER(cuDeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                        gpu->handle);
    }
    kernel->max_blocks = blocks * processors;
    return status;
}

/* All of them now: loading one later would make the whole device wait for any held stream. */
static ucc_status_t kernels_load(gpu_t *gpu)
{
    ucc_status_t status = DRIVER(cuModuleLoadData, &gpu->module, kernels_image);

    if (status == UCC_OK) {
        status = kernel_load(gpu, "copy_bytes", &gpu->copy);
    }
    if (status == UCC_OK) {
        status = kernel_load(gpu, "forget_veto", &gpu->forget_veto);
    }
    for (unsigned type = 0; type < TUTTI_DATATYPE_COUNT && status == UCC_OK; type++) {
        if (gpu_has_type(type)) {
            char name[40];
            snprintf(name, sizeof name, "reduce_%s", tutti_datatype_info[type].name);
            status = kernel_load(gpu, name, &gpu->reductions[type]);
        }
    }
    return status;
}

static uint64_t device_id(CUdevice handle)
{
    CUuuid uuid = {{0}};
    uint64_t words[2];

    DRIVER(cuDeviceGetUuid, &uuid, handle);
    memcpy(words, &uuid, sizeof words);
    return tutti_hash_mix(words[0], words[1]) | 1;
}

static void identity_read(gpu_t *gpu)
{
    int count = 0;
    unsigned found = 0;

    gpu->identity = (tutti_mc_identity_t){.id = device_id(gpu->handle)};
    DRIVER(cuDeviceGetCount, &count);
    for (int ordinal = 0; ordinal < count && found < TUTTI_MC_MAX_REACH; ordinal++) {
        CUdevice other;
        int reachable = 0;
        if (cuDeviceGet(&other, ordinal) == CUDA_SUCCESS && other != gpu->handle &&
            cuDeviceCanAccessPeer(&reachable, gpu->handle, other) == CUDA_SUCCESS && reachable) {
            gpu->identity.reach[found++] = device_id(other);
        }
    }
}

/* The context is current. */
static void gpu_release(gpu_t *gpu)
{
    if (gpu->stream) {
        cuStreamDestroy(gpu->stream);
    }
    if (gpu->module) {
        cuModuleUnload(gpu->module);
    }
    gpu_leave();
    cuDevicePrimaryCtxRelease(gpu->handle);
    memset(gpu, 0, sizeof *gpu);
}

static ucc_status_t gpu_open(gpu_t *gpu, int device)
{
    ucc_status_t status = DRIVER(cuDeviceGet, &gpu->handle, device);

    if (status == UCC_OK) {
        status = DRIVER(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle);
    }
    if (status != UCC_OK) {
        return status;
    }
    status = DRIVER(cuCtxPushCurrent, gpu->context);
    if (status != UCC_OK) {
        cuDevicePrimaryCtxRelease(gpu->handle);
        return status;
    }
    /* The driver clamps the priority to the highest. */
    status = DRIVER(cuStreamCreateWithPriority, &gpu->stream, CU_STREAM_NON_BLOCKING, -100);
    if (status == UCC_OK) {
        status = kernels_load(gpu);
    }
    if (status != UCC_OK) {
        gpu_release(gpu);
        return status;
    }
    identity_read(gpu);
    gpu_leave();
    atomic_store(&gpu->ready, true);
    log_debug("opened GPU %d", device);
    return UCC_OK;
}

CUstreamCaptureMode capture_relax(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

ucc_status_t capture_find(CUstream stream, uint64_t *capture, CUgraph *graph)
{
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
#if CUDA_VERSION >= 13000
    CUresult result = cuStreamGetCaptureInfo(stream, &state, &id, graph, NULL, NULL, NULL);
#else
    CUresult result = cuStreamGetCaptureInfo_v2(stream, &state, &id, graph, NULL, NULL);
#endif

    *capture = state == CU_STREAM_CAPTURE_STATUS_NONE ? 0 : id + 1;
    return driver_status(state == CU_STREAM_CAPTURE_STATUS_INVALIDATED
                             ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                             : result,
                         "cuStreamGetCaptureInfo");
}

static COLD ucc_status_t open_once(int device)
{
    if (device < 0 || device >= GPU_MAX) {
        log_error("GPU %d is beyond the %d that a process can use", device, GPU_MAX);
        return UCC_ERR_INVALID_PARAM;
    }
    CUstreamCaptureMode mode = capture_relax();
    tutti_services->device_lock();
    pthread_mutex_lock(&opening);
    bool opens = !atomic_load(&gpus[device].ready);
    if (opens) {
        server_start();
    }
    ucc_status_t status = opens ? gpu_open(&gpus[device], device) : UCC_OK;
    if (status == UCC_OK) {
        housekeeper_start();
    }
    pthread_mutex_unlock(&opening);
    tutti_services->device_unlock();
    cuThreadExchangeStreamCaptureMode(&mode);
    if (opens && status == UCC_OK) {
        fences_open(device);
        atomic_store(&gpus[device].has_fences, true);
    }
    return status;
}

ucc_status_t gpu_enter(int device)
{
    ucc_status_t status = likely(gpu_is_open(device)) ? UCC_OK : open_once(device);
    return status == UCC_OK ? DRIVER(cuCtxPushCurrent, gpus[device].context) : status;
}

typedef struct {
    int device;
    ucc_status_t status;
} open_job_t;

static pthread_mutex_t open_job_lock = PTHREAD_MUTEX_INITIALIZER;
static open_job_t *open_job; /* devices are opened one at a time */

static void run_open(void *data)
{
    open_job_t *job = data;
    job->status = open_once(job->device);
}

void gpus_await_opening(void)
{
    if (open_job) {
        background_wait(open_job, JOB_WAIT);
    }
}

ucc_status_t gpu_try_open(int device)
{
    ucc_status_t status = UCC_INPROGRESS;

    if (likely(gpu_is_open(device) && atomic_load(&gpus[device].has_fences))) {
        return UCC_OK;
    }
    pthread_mutex_lock(&open_job_lock);
    if (open_job && background_is_done(open_job)) {
        status = open_job->device == device ? open_job->status : status;
        background_drop(open_job);
        open_job = NULL;
    } else if (!open_job && (open_job = background_new(sizeof *open_job))) {
        open_job->device = device;
        background_start(open_job, run_open);
    } else if (!open_job) {
        status = UCC_ERR_NO_MEMORY;
    }
    pthread_mutex_unlock(&open_job_lock);
    return status;
}

void gpu_leave(void)
{
    CUcontext ours;
    cuCtxPopCurrent(&ours);
}

void gpus_close(void)
{
    background_drop(open_job);
    open_job = NULL;
    for (gpu_t *gpu = gpus; gpu < gpus + GPU_MAX; gpu++) {
        /* This fails if the driver has shut down already, as in a handler that runs at exit. */
        if (atomic_load(&gpu->ready) && cuCtxPushCurrent(gpu->context) == CUDA_SUCCESS) {
            gpu_release(gpu);
        }
    }
}
