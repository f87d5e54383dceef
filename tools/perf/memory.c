#include "memory.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The driver's binary interface is stable, so that these need no CUDA at build time. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorString, int, const char **)                                                        \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuCtxSetCurrent, void *)                                                                     \
    X(cuMemAlloc_v2, void **, size_t)                                                              \
    X(cuMemAllocManaged, void **, size_t, unsigned)                                                \
    X(cuMemFree_v2, void *)                                                                        \
    X(cuMemcpyAsync, void *, const void *, size_t, void *)                                         \
    X(cuMemsetD8Async, void *, unsigned char, size_t, void *)                                      \
    X(cuStreamCreate, void **, unsigned)                                                           \
    X(cuStreamSynchronize, void *)

enum { CU_MEM_ATTACH_GLOBAL = 1, CU_STREAM_NON_BLOCKING = 1 };

#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
static struct {
    DRIVER_FUNCTIONS(DECLARE)
} driver;

static ucc_memory_type_t chosen = UCC_MEMORY_TYPE_HOST;
static void *stream;

#define CUDA(name, ...) require_cuda(#name, driver.name(__VA_ARGS__))

static void require_cuda(const char *name, int result)
{
    const char *text = NULL;
    if (result != 0) {
        driver.cuGetErrorString(result, &text);
        fail("%s failed: %s", name, text ? text : "unknown CUDA error");
    }
}

static void load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    bool loaded = library != NULL;
#define LOAD(name, ...) loaded = loaded && (driver.name = dlsym(library, #name));
    DRIVER_FUNCTIONS(LOAD)
    if (!loaded) {
        fail("CUDA memory needs NVIDIA's driver: %s", dlerror());
    }
}

/* Adds up a number over the ranks of this host that are below `end`. */
static double sum_on_host(double number, uint32_t end, ucc_team_h team)
{
    struct {
        char host[64];
        double number;
    } own = {.number = number}, *all = allocate(uccx_team_size(team), sizeof own);
    double sum = 0;

    gethostname(own.host, sizeof own.host - 1);
    team_allgather(team, &own, all, sizeof own);
    for (uint32_t rank = 0; rank < end; rank++) {
        sum += memcmp(all[rank].host, own.host, sizeof own.host) == 0 ? all[rank].number : 0;
    }
    free(all);
    return sum;
}

void memory_require_room(double bytes, ucc_team_h team)
{
    double needed = sum_on_host(bytes, uccx_team_size(team), team);
    double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);

    if (chosen == UCC_MEMORY_TYPE_HOST && needed > present) {
        fail("the largest size needs %.1f GiB of buffers on this host, which has %.1f; lower -e",
             ldexp(needed, -30), ldexp(present, -30));
    }
}

void memory_choose(ucc_memory_type_t type, ucc_team_h team)
{
    int n_devices, device;
    void *context;

    chosen = type;
    if (type == UCC_MEMORY_TYPE_HOST) {
        return;
    }
    load_driver();
    CUDA(cuInit, 0);
    CUDA(cuDeviceGetCount, &n_devices);
    if (n_devices == 0) {
        fail("there is no CUDA device");
    }
    CUDA(cuDeviceGet, &device, (int)sum_on_host(1, uccx_team_rank(team), team) % n_devices);
    CUDA(cuDevicePrimaryCtxRetain, &context, device);
    CUDA(cuCtxSetCurrent, context);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
}

void *memory_allocate(size_t bytes)
{
    void *memory;
    if (chosen == UCC_MEMORY_TYPE_CUDA) {
        CUDA(cuMemAlloc_v2, &memory, bytes);
    } else if (chosen == UCC_MEMORY_TYPE_CUDA_MANAGED) {
        CUDA(cuMemAllocManaged, &memory, bytes, CU_MEM_ATTACH_GLOBAL);
    } else {
        /* Unlike malloc's, these pages really go when freed, and so do not count as the library's.
         */
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) {
            fail("cannot allocate a buffer of %zu bytes: %m", bytes);
        }
    }
    return memory;
}

void memory_free(void *memory, size_t bytes)
{
    if (chosen == UCC_MEMORY_TYPE_HOST) {
        munmap(memory, bytes);
    } else {
        CUDA(cuMemFree_v2, memory);
    }
}

void memory_copy(void *dst, const void *src, size_t bytes)
{
    if (chosen == UCC_MEMORY_TYPE_HOST) {
        memcpy(dst, src, bytes);
    } else {
        CUDA(cuMemcpyAsync, dst, src, bytes, stream);
        memory_wait_for_stream();
    }
}

void memory_set(void *dst, unsigned char byte, size_t bytes)
{
    if (chosen == UCC_MEMORY_TYPE_HOST) {
        memset(dst, byte, bytes);
    } else {
        CUDA(cuMemsetD8Async, dst, byte, bytes, stream);
        memory_wait_for_stream();
    }
}

void *memory_stream(void)
{
    return stream;
}

void memory_wait_for_stream(void)
{
    CUDA(cuStreamSynchronize, stream);
}

void memory_reset_peak(void)
{
    FILE *control = fopen("/proc/self/clear_refs", "we");
    if (control) {
        fputs("5", control);
        fclose(control);
    }
}

double memory_peak_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    double kib = NAN;
    char line[256];

    while (status && fgets(line, sizeof line, status)) {
        sscanf(line, "VmHWM: %lf", &kib);
    }
    if (status) {
        fclose(status);
    }
    return kib * 1024;
}
