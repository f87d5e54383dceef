/* mc/cuda: device and managed memory. Nothing here starts CUDA in a program that has not. */
#include "components/mc/cuda/gpu.h"

typedef struct {
    size_t pool_size;
} cuda_config_t;

static const tutti_config_field_t cuda_fields[] = {
    {.name = "POOL_SIZE",
     .fallback = "2G",
     .doc = "The most bytes of idle staging buffers, device and pinned together, kept for reuse.",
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
    fences_close();
    pool_close();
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
        *stream = (tutti_mc_stream_t){gpus[device].stream, device};
        gpu_leave();
    }
    return status;
}

static ucc_status_t stream_find_device(CUstream handle, int default_device, int *device)
{
    CUcontext context = NULL;
    bool is_default = !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
    ucc_status_t status = is_default ? DRIVER(cuInit, 0) : DRIVER(cuStreamGetCtx, handle, &context);

    *device = default_device;
    if (status == UCC_OK && is_default) {
        status = DRIVER(cuCtxGetCurrent, &context);
    }
    if (status != UCC_OK || !context) {
        return status == UCC_OK && default_device < 0 ? UCC_ERR_NOT_FOUND : status;
    }
    status = DRIVER(cuCtxPushCurrent, context);
    if (status == UCC_OK) {
        status = DRIVER(cuCtxGetDevice, device);
        gpu_leave();
    }
    return status;
}

static ucc_status_t stream_adopt(void *handle, int default_device, tutti_mc_stream_t *stream)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    int device;
    ucc_status_t status = stream_find_device(handle, default_device, &device);

    /* Before opening the GPU, which would spoil the capture. */
    if (status == UCC_OK && cuStreamIsCapturing(handle, &capture) == CUDA_SUCCESS &&
        capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (status == UCC_OK) {
        status = stream_own(device, stream);
        stream->handle = handle;
    }
    return status;
}

static ucc_status_t stream_create(int device, tutti_mc_stream_t *stream)
{
    CUstream handle = NULL;
    ucc_status_t status = gpu_enter(device);

    if (status == UCC_OK) {
        status = DRIVER(cuStreamCreateWithPriority, &handle, CU_STREAM_NON_BLOCKING, 0);
        gpu_leave();
    }
    *stream = (tutti_mc_stream_t){handle, device};
    return status;
}

static void stream_destroy(tutti_mc_stream_t stream)
{
    cuStreamDestroy(stream.handle);
}

static ucc_status_t stream_order(tutti_mc_stream_t first, tutti_mc_stream_t then)
{
    CUevent event;
    ucc_status_t status = gpu_enter(first.device);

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

static ucc_status_t stream_copy(tutti_mc_stream_t stream, void *dst, const void *src, size_t bytes)
{
    if (bytes == 0 || dst == src) {
        return UCC_OK;
    }
    ucc_status_t status = gpu_enter(stream.device);
    if (status == UCC_OK) {
        status = DRIVER(cuMemcpyAsync, (CUdeviceptr)dst, (CUdeviceptr)src, bytes, stream.handle);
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
    .check = fault_check,
    .hold_begin = hold_begin,
    .hold_end = hold_end,
    .identity = cuda_identity,
    .enter = gpu_enter,
    .leave = gpu_leave,
    .share = share_describe,
    .map = share_map,
    .unmap = share_unmap,
    .reach = cuda_reach,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .create = stream_create,
    .destroy = stream_destroy,
    .order = stream_order,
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
