/* mc/cuda: device and managed memory. Nothing here starts CUDA in a program that has not. */
#include "components/mc/cuda/gpu.h"

#include <unistd.h>

typedef struct {
    size_t pool_size;
} cuda_config_t;

static const tutti_config_field_t cuda_fields[] = {
    {.name = "POOL_SIZE",
     .fallback = "2G",
     .doc = "The most bytes of idle staging buffers, device and pinned together, kept for reuse. "
            "Large device buffers are kept for half a second.",
     .type = TUTTI_CONFIG_SIZE,
     .offset = offsetof(cuda_config_t, pool_size)},
    {0},
};

static ucc_status_t cuda_open(const void *config)
{
    pool_open(((const cuda_config_t *)config)->pool_size);
    return UCC_OK;
}

static void cuda_close(void)
{
    gpus_await_opening();
    submit_drain();
    housekeeper_stop();
    server_stop();
    exports_lock();
    exports_clear();
    exports_unlock();
    mappings_trim(0);
    fences_close();
    pool_close();
    releases_run(true);
    gpus_close();
}

static ucc_status_t cuda_report(const void *config, FILE *stream)
{
    int count = 0, version = 0;
    CUresult result = cuInit(0);

    if (result != CUDA_SUCCESS || cuDeviceGetCount(&count) != CUDA_SUCCESS || count == 0) {
        fprintf(stream, "the driver finds no usable GPU (CUDA error %d)\n", result);
        return UCC_ERR_NO_RESOURCE;
    }
    cuDriverGetVersion(&version);
    fprintf(stream, "built for CUDA %d.%d; the driver supports %d.%d\n", CUDA_VERSION / 1000,
            CUDA_VERSION % 1000 / 10, version / 1000, version % 1000 / 10);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUdevice device;
        char name[128] = "unknown";
        if (cuDeviceGet(&device, ordinal) == CUDA_SUCCESS) {
            cuDeviceGetName(name, sizeof name, device);
        }
        fprintf(stream, "GPU %d: %s\n", ordinal, name);
    }
    return version / 1000 >= CUDA_VERSION / 1000 ? UCC_OK : UCC_ERR_NO_RESOURCE;
}

/* Before cuInit the query fails at once. Pinned memory is host memory. */
static bool cuda_detect(const void *address, tutti_memory_t *memory)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0, managed = 0;
    int device = 0;
    void *values[] = {&type, &managed, &device};

    if (cuPointerGetAttributes(3, names, values, (CUdeviceptr)address) != CUDA_SUCCESS ||
        (type != CU_MEMORYTYPE_DEVICE && !managed)) {
        return false;
    }
    *memory = (tutti_memory_t){managed ? UCC_MEMORY_TYPE_CUDA_MANAGED : UCC_MEMORY_TYPE_CUDA,
                               device < 0 ? 0 : device};
    return true;
}

static ucc_status_t stream_own(int device, tutti_mc_stream_t *stream)
{
    ucc_status_t status = gpu_enter(device);

    if (status == UCC_OK) {
        *stream = (tutti_mc_stream_t){gpus[device].stream, device, .is_own = true};
        gpu_leave();
    }
    return status;
}

static ucc_status_t context_find_device(CUcontext context, int *device)
{
    ucc_status_t status = DRIVER(cuCtxPushCurrent, context);

    if (status == UCC_OK) {
        status = DRIVER(cuCtxGetDevice, device);
        gpu_leave();
    }
    return status;
}

static ucc_status_t stream_adopt(void *handle, int default_device, tutti_mc_stream_t *stream)
{
    CUcontext context = NULL;
    bool is_default = !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
    CUresult result = is_default ? cuCtxGetCurrent(&context) : cuStreamGetCtx(handle, &context);

    *stream = (tutti_mc_stream_t){handle, default_device, handle == CU_STREAM_PER_THREAD};
    if (likely(result == CUDA_SUCCESS && gpu_is_open(default_device) &&
               gpus[default_device].context == context)) {
        return capture_find(handle, &stream->capture, NULL);
    }
    ucc_status_t status = is_default ? DRIVER(cuInit, 0) : driver_status(result, "cuStreamGetCtx");
    if (status == UCC_OK && context) {
        status = context_find_device(context, &stream->device);
    }
    if (status != UCC_OK || stream->device < 0) {
        return status == UCC_OK ? UCC_ERR_NOT_FOUND : status;
    }
    status = gpu_enter(stream->device);
    if (status == UCC_OK) {
        status = capture_find(handle, &stream->capture, NULL);
        gpu_leave();
    }
    return status;
}

static int cuda_current(void)
{
    CUdevice device;
    return cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : -1;
}

static void cuda_relax(void)
{
    capture_relax();
}

static ucc_status_t stream_create(int device, tutti_mc_stream_t *stream)
{
    CUstream handle = NULL;
    ucc_status_t status = gpu_enter(device);

    if (status == UCC_OK) {
        status = DRIVER(cuStreamCreateWithPriority, &handle, CU_STREAM_NON_BLOCKING, 0);
        gpu_leave();
    }
    *stream = (tutti_mc_stream_t){handle, device, .is_own = true};
    return status;
}

static ucc_status_t destroy_now(void *handle)
{
    cuStreamDestroy(*(void **)handle);
    return UCC_OK;
}

static void stream_destroy(tutti_mc_stream_t stream)
{
    submit(stream, destroy_now, (void *)&stream.handle, sizeof stream.handle);
}

static ucc_status_t cuda_enter(int device)
{
    ucc_status_t status = submit_flush(device);
    return status == UCC_OK ? gpu_enter(device) : status;
}

static ucc_status_t stream_order(tutti_mc_stream_t first, tutti_mc_stream_t then)
{
    CUevent event;
    ucc_status_t status = cuda_enter(first.device);

    if (status != UCC_OK) {
        return status;
    }
    status = DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    if (status == UCC_OK) {
        status = DRIVER(cuEventRecord, event, first.handle);
        status = status == UCC_OK ? DRIVER(cuStreamWaitEvent, then.handle, event, 0) : status;
        cuEventDestroy(event);
    }
    gpu_leave();
    return status;
}

typedef struct {
    CUdeviceptr dst, src;
    size_t bytes;
    CUstream stream;
} copy_call_t;

static ucc_status_t copy_now(void *arguments)
{
    const copy_call_t *call = arguments;
    return DRIVER(cuMemcpyAsync, call->dst, call->src, call->bytes, call->stream);
}

static ucc_status_t stream_copy(tutti_mc_stream_t stream, void *dst, const void *src, size_t bytes)
{
    if (bytes == 0 || dst == src) {
        return UCC_OK;
    }
    ucc_status_t status = gpu_enter(stream.device);
    if (status == UCC_OK) {
        copy_call_t call = {(CUdeviceptr)dst, (CUdeviceptr)src, bytes, stream.handle};
        status = submit(stream, copy_now, &call, sizeof call);
        gpu_leave();
    }
    return status;
}

static ucc_status_t cuda_copy(tutti_memory_t memory, void *dst, const void *src, size_t bytes,
                              tutti_mc_fence_t **fence)
{
    tutti_mc_stream_t stream;
    ucc_status_t status = stream_own(memory.device, &stream);

    if (status == UCC_OK) {
        status = stream_copy(stream, dst, src, bytes);
    }
    return status == UCC_OK ? fence_enqueue(stream, false, fence) : status;
}

static const tutti_mc_stream_ops_t stream_ops;

static ucc_status_t cuda_reduce(const tutti_mc_reduce_t *work, tutti_mc_fence_t **fence)
{
    tutti_mc_stream_t stream;
    ucc_status_t status = stream_own(work->memory.device, &stream);

    if (status == UCC_OK) {
        status = tutti_mc_reduce_on(&stream_ops, stream, work);
    }
    return status == UCC_OK ? fence_enqueue(stream, false, fence) : status;
}

static ucc_status_t cuda_test(tutti_mc_fence_t *fence, bool block)
{
    ucc_status_t status;

    if (!fence) {
        return UCC_OK;
    }
    while ((status = fence_peek(fence)) == UCC_INPROGRESS && block) {
        cpu_relax();
    }
    if (status != UCC_INPROGRESS) {
        fence_discard(fence);
    }
    return status;
}

static bool cuda_can_reduce(const tutti_reduction_t *reduction)
{
    return !reduction->generic && gpu_has_type(reduction->datatype);
}

static const tutti_mc_identity_t *cuda_identity(int device)
{
    return &gpus[device].identity;
}

static ucc_status_t cuda_reach(int device, const void *address)
{
    CUcontext owner;
    ucc_status_t status = gpu_enter(device);

    if (status != UCC_OK) {
        return status;
    }
    CUresult result =
        cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)address);
    if (result == CUDA_SUCCESS && owner != gpus[device].context) {
        result = cuCtxEnablePeerAccess(owner, 0);
    }
    gpu_leave();
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
               ? UCC_OK
               : driver_status(result, "cuCtxEnablePeerAccess");
}

static bool cuda_share(int device, const void *address, size_t bytes, tutti_mc_share_t *share)
{
    uint64_t began = clock_now();
    ucc_status_t status;

    while ((status = export_try_range(device, address, bytes, share)) == UCC_INPROGRESS) {
        background_pause(began);
    }
    return status == UCC_OK;
}

static ucc_status_t cuda_map(int device, uint64_t process, const tutti_mc_share_t *share,
                             void **base, tutti_mc_mapping_t **mapping)
{
    uint64_t end = clock_coarse() + JOB_WAIT;
    ucc_status_t status;

    do {
        status = mapping_try_get(device, process, share, base, mapping);
    } while (status == UCC_INPROGRESS && clock_coarse() < end);
    return status == UCC_INPROGRESS ? UCC_ERR_NO_RESOURCE : status;
}

static bool cuda_can_ask(const tutti_mc_share_t *share)
{
    int connection = server_connect(share);

    if (connection >= 0) {
        close(connection);
    }
    return connection >= 0;
}

static ucc_status_t cuda_pin(int device, void *address, size_t bytes)
{
    CUdeviceptr seen_as = 0;
    ucc_status_t status = gpu_enter(device);

    if (status != UCC_OK) {
        return status;
    }
    tutti_services->device_lock();
    status = DRIVER(cuMemHostRegister, address, bytes,
                    CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status == UCC_OK && (cuMemHostGetDevicePointer(&seen_as, address, 0) != CUDA_SUCCESS ||
                             seen_as != (CUdeviceptr)address)) {
        log_error("GPU %d cannot use pinned memory at its host address", device);
        cuMemHostUnregister(address);
        status = UCC_ERR_NO_RESOURCE;
    }
    tutti_services->device_unlock();
    gpu_leave();
    return status;
}

static void cuda_unpin(int device, void *address, size_t bytes)
{
    release_when_idle(device, RELEASE_REGISTERED, address, bytes);
}

static const tutti_mc_stream_ops_t stream_ops = {
    .own = stream_own,
    .adopt = stream_adopt,
    .copy = stream_copy,
    .run = launch_jobs,
    .signal = signal_enqueue,
    .fence = fence_enqueue,
    .peek = fence_peek,
    .open = fence_open,
    .discard = fence_discard,
    .check = work_check,
    .hold_begin = hold_begin,
    .hold_end = hold_end,
    .identity = cuda_identity,
    .enter = cuda_enter,
    .leave = gpu_leave,
    .share = cuda_share,
    .map = cuda_map,
    .unmap = mapping_put,
    .reach = cuda_reach,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .create = stream_create,
    .destroy = stream_destroy,
    .order = stream_order,
    .follow = fence_follow,
    .try_open = gpu_try_open,
    .try_alloc = pool_try_alloc,
    .try_map = mapping_try_get,
    .try_hold = hold_try,
    .trim = mappings_trim,
    .can_ask = cuda_can_ask,
    .current = cuda_current,
    .relax = cuda_relax,
    .try_share = export_try_range,
    .try_flush = submit_try_flush,
};

static const tutti_mc_iface_t cuda_iface = {
    .component = {.layer = TUTTI_LAYER_MC,
                  .name = "mc/cuda",
                  .config = {cuda_fields, sizeof(cuda_config_t)},
                  .report = cuda_report},
    .memory_types = 1u << UCC_MEMORY_TYPE_CUDA | 1u << UCC_MEMORY_TYPE_CUDA_MANAGED,
    .open = cuda_open,
    .close = cuda_close,
    .detect = cuda_detect,
    .alloc = pool_alloc,
    .free = pool_free,
    .copy = cuda_copy,
    .reduce = cuda_reduce,
    .test = cuda_test,
    .can_reduce = cuda_can_reduce,
    .streams = &stream_ops,
};

TUTTI_COMPONENT_EXPORT(cuda_iface);
