/* Devices, contexts, streams and kernels. SIMULATOR_NO_PEERS=1 keeps the devices apart. */
#include "memory/simulator/simulator.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEVICES = 4, MAX_STREAMS = 512, QUEUE_LENGTH = 1024, ARGUMENT_BYTES = 1280 };

struct CUctx_st {
    int device;
    atomic_uint peers; /* a bit for each other device whose memory its kernels may use */
};

struct CUstream_st {
    int device;
    CUgraph capture;
    pthread_cond_t changed;
    unsigned long added, done;
    struct {
        void (*work)(void *argument);
        _Alignas(16) char argument[ARGUMENT_BYTES];
    } queue[QUEUE_LENGTH];
};

static struct CUctx_st contexts[DEVICES] = {{0}, {1}, {2}, {3}};
static _Thread_local CUcontext stack[16];
static _Thread_local int depth;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUstream streams[MAX_STREAMS], default_streams[DEVICES];
static atomic_int n_streams;
static atomic_bool initialised;

int simulator_device(void)
{
    return depth ? stack[depth - 1]->device : -1;
}

/* ---- Devices and contexts ---- */

CUresult cuInit(unsigned Flags)
{
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = "the simulator refuses";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = DEVICES;
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return initialised && ordinal < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, len, "simulated");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    memset(uuid, 1 + dev, sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    *pi = 2;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    *canAccessPeer = !getenv("SIMULATOR_NO_PEERS");
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    SIMULATOR_MAY_BLOCK();
    contexts[simulator_device()].peers |= 1u << peerContext->device;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    *pctx = &contexts[dev];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    if (!ctx || depth == 16) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    depth -= depth > 0;
    return ctx ? cuCtxPushCurrent(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    if (depth == 0) {
        abort();
    }
    *pctx = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    *pctx = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = simulator_device();
    return depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

/* ---- Streams ---- */

static void *stream_run(void *argument)
{
    CUstream stream = argument;

    pthread_mutex_lock(&lock);
    for (;;) {
        while (stream->done == stream->added) {
            pthread_cond_wait(&stream->changed, &lock);
        }
        pthread_mutex_unlock(&lock);
        stream->queue[stream->done % QUEUE_LENGTH].work(
            stream->queue[stream->done % QUEUE_LENGTH].argument);
        pthread_mutex_lock(&lock);
        stream->done++;
        pthread_cond_broadcast(&stream->changed);
    }
    return NULL;
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    pthread_t thread;
    CUstream stream = calloc(1, sizeof *stream);

    SIMULATOR_MAY_BLOCK();
    if (!stream || depth == 0 || n_streams == MAX_STREAMS) {
        abort();
    }
    stream->device = simulator_device();
    pthread_cond_init(&stream->changed, NULL);
    pthread_mutex_lock(&lock);
    *phStream = streams[n_streams] = stream;
    n_streams++;
    pthread_mutex_unlock(&lock);
    return pthread_create(&thread, NULL, stream_run, stream) == 0 ? CUDA_SUCCESS
                                                                  : CUDA_ERROR_UNKNOWN;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    return CUDA_SUCCESS;
}

static bool is_default(CUstream handle)
{
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

/* Unlike the driver's, the default streams do not wait for each other. */
static CUstream stream_of(CUstream handle)
{
    static _Thread_local CUstream thread_streams[DEVICES];

    if (!is_default(handle) || depth == 0) {
        return is_default(handle) ? NULL : handle;
    }
    CUstream *stream =
        &(handle == CU_STREAM_PER_THREAD ? thread_streams : default_streams)[simulator_device()];
    if (!*stream) {
        cuStreamCreateWithPriority(stream, 0, 0);
    }
    return *stream;
}

/* As the driver's, this blocks while the queue is full. */
int simulator_enqueue(void *handle, void (*work)(void *argument), const void *argument,
                      size_t bytes)
{
    CUstream stream = stream_of(handle);

    if (!stream || bytes > ARGUMENT_BYTES) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    simulator_await_loading();
    if (stream->capture) {
        simulator_graph_add(stream->capture, work, argument, bytes);
        return CUDA_SUCCESS;
    }
    pthread_mutex_lock(&lock);
    while (stream->added - stream->done == QUEUE_LENGTH) {
        pthread_cond_wait(&stream->changed, &lock);
    }
    stream->queue[stream->added % QUEUE_LENGTH].work = work;
    memcpy(stream->queue[stream->added++ % QUEUE_LENGTH].argument, argument, bytes);
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    CUstream stream = stream_of(hStream);

    pthread_mutex_lock(&lock);
    for (unsigned long end = stream->added; stream->done < end;) {
        pthread_cond_wait(&stream->changed, &lock);
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream hStream)
{
    CUstream stream = stream_of(hStream);

    pthread_mutex_lock(&lock);
    bool idle = stream->done == stream->added;
    pthread_mutex_unlock(&lock);
    return idle ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void simulator_synchronize(void)
{
    for (int i = 0; i < n_streams; i++) {
        cuStreamSynchronize(streams[i]);
    }
}

CUresult cuCtxSynchronize(void)
{
    simulator_synchronize();
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    *pctx = &contexts[hStream->device];
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    return cuGraphCreate(&stream_of(hStream)->capture, 0);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    *phGraph = stream_of(hStream)->capture;
    stream_of(hStream)->capture = NULL;
    return CUDA_SUCCESS;
}

void *simulator_capture_of(void *handle)
{
    return stream_of(handle)->capture;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    return CUDA_SUCCESS;
}

static void run_signal(void *argument)
{
    const CUstreamBatchMemOpParams *step = argument;
    atomic_uint *word = (atomic_uint *)step->waitValue.address; // NOLINT(performance-no-int-to-ptr)
    bool is_wide = step->operation == CU_STREAM_MEM_OP_WAIT_VALUE_64;

    if (step->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32) {
        *word = step->writeValue.value;
        return;
    }
    for (int polls = 0; !(word[0] & step->waitValue.value) &&
                        !(is_wide && word[1] & step->waitValue.value64 >> 32);
         polls++) {
        polls < 100 ? sched_yield() : usleep(100);
    }
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *paramArray,
                            unsigned flags)
{
    CUresult result = depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;

    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++) {
        result = simulator_enqueue(stream, run_signal, &paramArray[i], sizeof *paramArray);
    }
    return result;
}

/* ---- Events ---- */

struct CUevent_st {
    CUstream stream;
    unsigned long position;
};

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    *phEvent = calloc(1, sizeof **phEvent);
    return *phEvent ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    free(hEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    hEvent->stream = stream_of(hStream);
    pthread_mutex_lock(&lock);
    hEvent->position = hEvent->stream->added;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static void await_event(void *argument)
{
    CUevent event = argument;

    pthread_mutex_lock(&lock);
    while (event->stream->done < event->position) {
        pthread_cond_wait(&event->stream->changed, &lock);
    }
    pthread_mutex_unlock(&lock);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    return simulator_enqueue(hStream, await_event, hEvent, sizeof *hEvent);
}

/* ---- Kernels ---- */

typedef struct {
    const char *name;
    unsigned shape[3];
    void *words[ARGUMENT_BYTES / sizeof(void *) - 4];
} kernel_call_t;

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIMULATOR_MAY_BLOCK();
    *module = (CUmodule)contexts;
    return depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

void simulator_await_loading(void)
{
    pthread_mutex_lock(&loading);
    pthread_mutex_unlock(&loading);
}

/* As a kernel's first launch does, this waits for all streams and blocks other threads meanwhile.
 */
CUresult cuModuleLoad(CUmodule *module, const char *fname)
{
    pthread_mutex_lock(&loading);
    simulator_synchronize();
    pthread_mutex_unlock(&loading);
    return cuModuleLoadData(module, fname);
}

CUresult cuModuleUnload(CUmodule hmod)
{
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    *hfunc = (CUfunction)strdup(name);
    return simulator_parameter_bytes(name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, CUfunction func, int blockSize,
                                                     size_t dynamicSMemSize)
{
    *numBlocks = 2;
    return CUDA_SUCCESS;
}

static void run_kernel(void *argument)
{
    kernel_call_t *call = argument;
    simulator_launch(call->name, call->shape, call->words);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    kernel_call_t call = {(const char *)f, {gridDimX, gridDimY, blockDimX}, {0}};
    size_t bytes = simulator_parameter_bytes(call.name);

    if (depth == 0 || stream_of(hStream)->device != simulator_device() || !gridDimX || !gridDimY) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    memcpy(call.words, kernelParams[0], bytes);
    for (size_t i = 0; i < bytes / sizeof(void *); i++) {
        int owner = simulator_owner(call.words[i]), device = simulator_device();
        if (owner >= 0 && owner != device && !(contexts[device].peers >> owner & 1)) {
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        }
        call.words[i] = simulator_resolve(call.words[i]);
    }
    return simulator_enqueue(hStream, run_kernel, &call, sizeof call);
}
