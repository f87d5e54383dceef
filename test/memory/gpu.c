#include "memory/gpu.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

/* NOLINTBEGIN(performance-no-int-to-ptr): the driver's addresses are integers. */

static void *driver;
static bool is_simulated;
static CUfunction ramp_write, ramp_check;

/* The simulator keeps its kernels' names and its counts of replays, and the tests their ramps. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:cuModuleGetFunction\nleak:simulator/nccl.c\nleak:ramp_new\n";
}

__attribute__((visibility("default"))) const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

void *gpu_symbol(const char *name)
{
    void *symbol = dlsym(driver, name);
    CHECKF(symbol, "the driver lacks %s", name);
    return symbol;
}

/* In a child, since ranks cannot be forked from a process that has started CUDA. */
void gpu_require_devices(int count)
{
    int status = 0, found = 0;
    pid_t pid = fork();

    if (pid == 0) {
        _exit(GPU_FUNCTION(cuInit)(0) || GPU_FUNCTION(cuDeviceGetCount)(&found) || found < count);
    }
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    if (status != 0 && count > 1) {
        test_skip_gpu_without(test_format("a set of %d GPUs", count));
    } else if (status != 0) {
        test_skip_without_gpu();
    }
}

static bool has_tl_nccl(void)
{
    return access(test_build_path("lib/tutti/libtutti_tl_nccl.so"), F_OK) == 0;
}

void gpu_require_nccl(void)
{
    if (!has_tl_nccl() || !(is_simulated || dlopen("libnccl.so.2", RTLD_LAZY))) {
        test_skip_gpu_without("tl/nccl");
    }
}

void gpu_load(bool simulated)
{
    const char *simulator = test_build_path("test/memory/.libs/libcuda.so.1");

    is_simulated = simulated;
    driver = dlopen(simulated ? simulator : "libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    if (simulated) {
        CHECKF(driver, "%s", dlerror());
        if (has_tl_nccl()) {
            setenv("UCC_TL_NCCL_LIBRARY", simulator, 1);
        }
    } else if (!driver) {
        test_skip_without_gpu();
    }
    gpu_require_devices(1);
    setenv("UCC_STATS", "y", 1);
}

bool gpu_is_simulated(void)
{
    return is_simulated;
}

bool gpu_is_brief(void)
{
    return is_simulated && !test_is_long();
}

void gpu_use(int device)
{
    CUcontext context;

    CHECK_CUDA(cuInit, 0);
    CHECK_CUDA(cuDevicePrimaryCtxRetain, &context, device);
    CHECK_CUDA(cuCtxPushCurrent, context);
    gpu_load_kernels();
}

void gpu_stall(bool on)
{
    ((void (*)(bool))gpu_symbol("simulator_stall"))(on);
}

void gpu_refuse_copies(void)
{
    ((void (*)(void))gpu_symbol("simulator_refuse_copies"))();
}

void gpu_load_kernels(void)
{
    CUmodule module;

    CHECK_CUDA(cuModuleLoad, &module, test_build_path("test/memory/kernels.fatbin"));
    CHECK_CUDA(cuModuleGetFunction, &ramp_write, module, "ramp_write");
    CHECK_CUDA(cuModuleGetFunction, &ramp_check, module, "ramp_check");
}

void gpu_disguise(int rank)
{
    setenv("NCCL_HOSTID", test_format("host%d", rank), 1);
}

/* ---- Memory ---- */

static void *plain_alloc(size_t bytes)
{
    CUdeviceptr address;
    CHECK_CUDA(cuMemAlloc, &address, bytes + !bytes);
    return (void *)address;
}

static void *managed_alloc(size_t bytes)
{
    CUdeviceptr address;
    CHECK_CUDA(cuMemAllocManaged, &address, bytes + !bytes, CU_MEM_ATTACH_GLOBAL);
    return (void *)address;
}

static void *pooled_alloc(size_t bytes)
{
    CUdeviceptr address;
    CHECK_CUDA(cuMemAllocAsync, &address, bytes + !bytes, NULL);
    CHECK_CUDA(cuStreamSynchronize, NULL);
    return (void *)address;
}

static void release(void *buffer)
{
    CHECK_CUDA(cuMemFree, (CUdeviceptr)buffer);
}

static void copy(void *to, const void *from, size_t bytes)
{
    CHECK_CUDA(cuMemcpy, (CUdeviceptr)to, (CUdeviceptr)from, bytes);
    CHECK_CUDA(cuStreamSynchronize, NULL);
}

const suite_memory_t gpu_plain = {UCC_MEMORY_TYPE_CUDA, plain_alloc, release, copy};
const suite_memory_t gpu_managed = {UCC_MEMORY_TYPE_CUDA_MANAGED, managed_alloc, release, copy};
const suite_memory_t gpu_pooled = {UCC_MEMORY_TYPE_CUDA, pooled_alloc, release, copy};

typedef struct {
    CUdeviceptr base;
    size_t piece, n_pieces;
} reservation_t;

static reservation_t reservations[256];

static reservation_t *reservation_at(const void *base)
{
    for (size_t i = 0; i < TEST_LENGTH(reservations); i++) {
        if (reservations[i].base == (CUdeviceptr)base) {
            return &reservations[i];
        }
    }
    FAIL_TEST("no such reservation, or too many");
}

static CUmemAllocationProp virtual_properties(void)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes =
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};

    CHECK_CUDA(cuCtxGetDevice, &properties.location.id);
    return properties;
}

static void map_pieces(const reservation_t *range)
{
    CUmemAllocationProp properties = virtual_properties();
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;

    for (size_t i = 0; i < range->n_pieces; i++) {
        CHECK_CUDA(cuMemCreate, &handle, range->piece, &properties, 0);
        CHECK_CUDA(cuMemMap, range->base + i * range->piece, range->piece, 0, handle, 0);
        CHECK_CUDA(cuMemRelease, handle);
    }
    CHECK_CUDA(cuMemSetAccess, range->base, range->n_pieces * range->piece, &access, 1);
}

static void unmap_pieces(const reservation_t *range)
{
    for (size_t i = 0; i < range->n_pieces; i++) {
        CHECK_CUDA(cuMemUnmap, range->base + i * range->piece, range->piece);
    }
}

static void *virtual_alloc(size_t bytes)
{
    CUmemAllocationProp properties = virtual_properties();
    reservation_t *range = reservation_at(NULL);
    size_t unit;

    CHECK_CUDA(cuMemGetAllocationGranularity, &unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    range->piece = (bytes / 4 / unit + 1) * unit;
    range->n_pieces = bytes / range->piece + 1;
    CHECK_CUDA(cuMemAddressReserve, &range->base, range->n_pieces * range->piece, 0, 0, 0);
    map_pieces(range);
    return (void *)range->base;
}

static void virtual_release(void *buffer)
{
    reservation_t *range = reservation_at(buffer);

    unmap_pieces(range);
    CHECK_CUDA(cuMemAddressFree, range->base, range->n_pieces * range->piece);
    range->base = 0;
}

const suite_memory_t gpu_virtual = {UCC_MEMORY_TYPE_CUDA, virtual_alloc, virtual_release, copy};

void gpu_remap(void *buffer)
{
    unmap_pieces(reservation_at(buffer));
    map_pieces(reservation_at(buffer));
}

size_t gpu_bytes_in_use(void)
{
    size_t unused, total;

    CHECK_CUDA(cuMemGetInfo, &unused, &total);
    return total - unused;
}

/* ---- Streams ---- */

gpu_lane_t gpu_lane_create(ucc_team_h team)
{
    gpu_lane_t lane;

    CHECK_CUDA(cuStreamCreateWithPriority, &lane.stream, CU_STREAM_NON_BLOCKING, 0);
    ucc_ee_params_t params = {UCC_EE_CUDA_STREAM, lane.stream, sizeof(CUstream)};
    CHECK_OK(ucc_ee_create(team, &params, &lane.engine));
    return lane;
}

/* As PyTorch does it. */
ucc_status_t gpu_trigger(const gpu_lane_t *lane, ucc_coll_req_h request)
{
    ucc_ev_t trigger = {.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request}, *posted;
    ucc_status_t status = ucc_collective_triggered_post(lane->engine, &trigger);

    if (status == UCC_OK) {
        CHECK_OK(ucc_ee_get_event(lane->engine, &posted));
        CHECK(posted->ev_type == UCC_EVENT_COLLECTIVE_POST && posted->req == request);
        CHECK_OK(ucc_ee_ack_event(lane->engine, posted));
    }
    return status;
}

CUgraph gpu_graph_new(ucc_team_h team)
{
    gpu_lane_t lane = gpu_lane_create(team);
    uint32_t *data = ramp_new(&gpu_plain, GRAPH_COUNT, 1, 1);
    ucc_coll_args_t args = sum_args(data, data, GRAPH_COUNT);
    ucc_coll_req_h request;
    CUgraph graph;

    CHECK_OK(ucc_collective_init(&args, &request, team));
    CHECK_CUDA(cuStreamBeginCapture, lane.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CHECK_OK(gpu_trigger(&lane, request));
    CHECK_CUDA(cuStreamEndCapture, lane.stream, &graph);
    CHECK_OK(ucc_collective_finalize(request));
    CHECK_OK(ucc_ee_destroy(lane.engine));
    return graph;
}

bool gpu_is_idle(CUstream stream)
{
    CUresult result = GPU_FUNCTION(cuStreamQuery)(stream);

    CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY);
    return result == CUDA_SUCCESS;
}

void gpu_await_idle(CUstream stream)
{
    for (double end = test_now() + 20; !gpu_is_idle(stream); test_sleep(0.001)) {
        CHECKF(test_now() < end, "the stream is still held");
    }
}

atomic_uint *gpu_block(CUstream stream)
{
    void *word;

    CHECK_CUDA(cuMemHostAlloc, &word, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP);
    *(uint32_t *)word = 0;
    CUstreamBatchMemOpParams wait = {.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                                                   .address = (CUdeviceptr)word,
                                                   .value = 1,
                                                   .flags = CU_STREAM_WAIT_VALUE_AND}};
    CHECK_CUDA(cuStreamBatchMemOp, stream, 1, &wait, 0);
    return word;
}

/* NOLINTEND(performance-no-int-to-ptr) */

/* ---- Data ---- */

void gpu_ramp_write(CUstream stream, ramp_t ramp)
{
    CHECK_CUDA(cuLaunchKernel, ramp_write, 4, 1, 1, 64, 1, 1, 0, stream, (void *[]){&ramp}, NULL);
}

void gpu_ramp_check(CUstream stream, ramp_t ramp)
{
    CHECK_CUDA(cuLaunchKernel, ramp_check, 4, 1, 1, 64, 1, 1, 0, stream, (void *[]){&ramp}, NULL);
}

uint32_t *ramp_new(const suite_memory_t *memory, size_t count, uint32_t first, uint32_t step)
{
    uint32_t *host = test_alloc(count * sizeof *host);

    for (size_t i = 0; i < count; i++) {
        host[i] = first + i * step;
    }
    if (!memory) {
        return host;
    }
    uint32_t *data = memory->alloc(count * sizeof *data);
    memory->copy(data, host, count * sizeof *data);
    test_free(host);
    return data;
}

void ramp_expect(const uint32_t *data, size_t count, uint32_t first, uint32_t step)
{
    uint32_t *host = test_alloc(count * sizeof *host);

    copy(host, data, count * sizeof *host);
    for (size_t i = 0; i < count; i++) {
        uint32_t wanted = first + i * step;
        CHECKF(host[i] == wanted, "element %zu is %u, not %u", i, host[i], wanted);
    }
    test_free(host);
}

ucc_coll_args_t sum_args(void *src, void *dst, size_t count)
{
    return (ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                             .src.info = {src, count, UCC_DT_UINT32, UCC_MEMORY_TYPE_UNKNOWN},
                             .dst.info = {dst, count, UCC_DT_UINT32, UCC_MEMORY_TYPE_UNKNOWN},
                             .op = UCC_OP_SUM};
}
