/*
 * Device addresses lie in a range that faults, and their memory lies at the same place in a second
 * range. Freed addresses are used again at once, and every release waits for all streams.
 */
#include "memory/simulator/simulator.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* NOLINTBEGIN(performance-no-int-to-ptr): the driver's addresses are integers. */

#define RANGE_BYTES ((size_t)16 << 30)
#define PAGE_BYTES 4096

typedef enum { PLAIN, MANAGED, POOLED, IMPORTED, RESERVED, MAPPED } kind_t;

typedef struct allocation {
    struct allocation *next; /* by address */
    char *base;
    size_t bytes;
    kind_t kind;
    int device, file, pid;
    unsigned long long id;
} allocation_t;

_Static_assert(sizeof(allocation_t) <= sizeof(CUipcMemHandle), "a handle is a copy of the record");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation_t *allocations, *mappings; /* the latter lie in reserved ranges */
static allocation_t *pinned;
static char *range;
static unsigned long long n_allocations;

__attribute__((constructor)) static void range_reserve(void)
{
    range =
        mmap(NULL, 2 * RANGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void *simulator_resolve(const void *address)
{
    return (uintptr_t)address - (uintptr_t)range < RANGE_BYTES ? (char *)address + RANGE_BYTES
                                                               : (void *)address;
}

static size_t with_guard(size_t bytes)
{
    return (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES + PAGE_BYTES;
}

/* A negative file makes the range fault. */
static CUresult back(char *base, size_t bytes, int file)
{
    void *memory = mmap(base + RANGE_BYTES, bytes, file < 0 ? PROT_NONE : PROT_READ | PROT_WRITE,
                        MAP_FIXED | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), file, 0);
    return memory == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult place(kind_t kind, int file, size_t bytes, CUdeviceptr *address)
{
    allocation_t *made = malloc(sizeof *made), **link = &allocations;
    char *base = range;

    if (!made || (file < 0 && kind != RESERVED) || simulator_device() < 0 || bytes == 0 ||
        bytes > RANGE_BYTES / 4) {
        free(made);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_mutex_lock(&lock);
    for (; *link && (*link)->base < base + with_guard(bytes); link = &(*link)->next) {
        base = (*link)->base + with_guard((*link)->bytes);
    }
    *made = (allocation_t){*link, base,     bytes,          kind, simulator_device(),
                           file,  getpid(), ++n_allocations};
    *link = made;
    pthread_mutex_unlock(&lock);
    *address = (CUdeviceptr)base;
    return back(base, bytes, file);
}

static CUresult allocate(kind_t kind, size_t bytes, CUdeviceptr *address)
{
    int file = memfd_create("simulated-gpu", MFD_CLOEXEC);
    return ftruncate(file, (off_t)bytes) == 0 ? place(kind, file, bytes, address)
                                              : CUDA_ERROR_OUT_OF_MEMORY;
}

/* All zero if there is none. */
static allocation_t find(CUdeviceptr address)
{
    allocation_t found = {0};

    pthread_mutex_lock(&lock);
    for (int i = 0; i < 2; i++) {
        for (const allocation_t *each = i ? mappings : allocations; each; each = each->next) {
            bool is_in = each->kind != RESERVED && address - (CUdeviceptr)each->base < each->bytes;
            found = is_in ? *each : found;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

int simulator_owner(const void *address)
{
    allocation_t found =
        simulator_resolve(address) == address ? (allocation_t){0} : find((CUdeviceptr)address);
    return found.base && found.kind == PLAIN ? found.device : -1;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    SIMULATOR_MAY_BLOCK();
    return allocate(PLAIN, bytesize, dptr);
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    return allocate(MANAGED, bytesize, dptr);
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return allocate(POOLED, bytesize, dptr);
}

/* Under the lock. */
static allocation_t *take_out(allocation_t **link, const void *base)
{
    while (*link && (*link)->base != base) {
        link = &(*link)->next;
    }
    allocation_t *found = *link;
    if (!found) {
        abort();
    }
    *link = found->next;
    return found;
}

static CUresult release(allocation_t **list, CUdeviceptr dptr)
{
    simulator_synchronize();
    pthread_mutex_lock(&lock);
    allocation_t *found = take_out(list, (void *)dptr);
    if (back(found->base, found->bytes, -1) != CUDA_SUCCESS) {
        abort();
    }
    pthread_mutex_unlock(&lock);
    close(found->file);
    free(found);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    SIMULATOR_MAY_BLOCK();
    return release(&allocations, dptr);
}

/* In use is what this process has allocated, or keeps alive for another. */
CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    *free = *total = RANGE_BYTES;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < 2; i++) {
        for (const allocation_t *each = i ? mappings : allocations; each; each = each->next) {
            *free -= each->kind == RESERVED ? 0 : each->bytes;
        }
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    allocation_t found = find(dptr);

    simulator_await_loading();
    memset(pHandle, 0, sizeof *pHandle);
    memcpy(pHandle, &found, sizeof found);
    return found.base && found.kind == PLAIN ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* SIMULATOR_NO_IPC=1 makes this fail. */
CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
    allocation_t theirs;
    char path[64];

    SIMULATOR_MAY_BLOCK();
    memcpy(&theirs, &handle, sizeof theirs);
    if (theirs.pid == getpid() || getenv("SIMULATOR_NO_IPC") ||
        (theirs.device != simulator_device() && getenv("SIMULATOR_NO_PEERS"))) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    snprintf(path, sizeof path, "/proc/%d/fd/%d", theirs.pid, theirs.file);
    return place(IMPORTED, open(path, O_RDWR | O_CLOEXEC), theirs.bytes, pdptr);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    SIMULATOR_MAY_BLOCK();
    return cuMemFree(dptr);
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    allocation_t found = find(ptr);

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)data = found.base ? CU_MEMORYTYPE_DEVICE : 0;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)data = found.kind == MANAGED;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(unsigned *)data = found.base && found.kind == PLAIN;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)data = found.device;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        *(unsigned long long *)data = found.id;
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(unsigned *)data = found.kind == MAPPED ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(void **)data = found.kind == POOLED ? range : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(void **)data = found.base;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)data = found.bytes;
        break;
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return cuDevicePrimaryCtxRetain(data, found.device);
    default:
        abort();
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    int count;
    CUresult result = cuDeviceGetCount(&count);

    for (unsigned i = 0; i < numAttributes && result == CUDA_SUCCESS; i++) {
        result = cuPointerGetAttribute(data[i], attributes[i], ptr);
    }
    return result;
}

/* ---- Virtual memory. A handle is a descriptor. ---- */

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    *granularity = (size_t)16 * PAGE_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    return place(RESERVED, -1, size, ptr);
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    return cuMemFree(ptr);
}

static CUresult handle_from(int file, CUmemGenericAllocationHandle *handle)
{
    *handle = (CUmemGenericAllocationHandle)file;
    return file < 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    int file = memfd_create("simulated-virtual", MFD_CLOEXEC);
    return handle_from(ftruncate(file, (off_t)size) == 0 ? file : -1, handle);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return close((int)handle) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    allocation_t *made = malloc(sizeof *made);
    struct stat file;

    if (!made || fstat((int)handle, &file) != 0 || (size_t)file.st_size != size) {
        abort();
    }
    pthread_mutex_lock(&lock);
    *made = (allocation_t){mappings,           (char *)ptr,      size,     MAPPED,
                           simulator_device(), dup((int)handle), getpid(), ++n_allocations};
    mappings = made;
    pthread_mutex_unlock(&lock);
    return back((char *)ptr, size, (int)handle);
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    SIMULATOR_MAY_BLOCK();
    return release(&mappings, ptr);
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    SIMULATOR_MAY_BLOCK();
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    allocation_t found = find((CUdeviceptr)addr);
    return handle_from(found.kind == MAPPED ? dup(found.file) : -1, handle);
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    simulator_await_loading();
    *(int *)shareableHandle = dup((int)handle);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    return handle_from(dup((int)(uintptr_t)osHandle), handle);
}

/* ---- Host memory and copies ---- */

static CUresult pin(void *base, size_t bytes)
{
    allocation_t *made = malloc(sizeof *made);

    if (!made) {
        abort();
    }
    pthread_mutex_lock(&lock);
    *made = (allocation_t){pinned, base, bytes};
    pinned = made;
    pthread_mutex_unlock(&lock);
    return simulator_device() >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult unpin(const void *base)
{
    simulator_synchronize();
    pthread_mutex_lock(&lock);
    free(take_out(&pinned, base));
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static bool is_pageable(CUdeviceptr address)
{
    bool pageable = address - (CUdeviceptr)range >= RANGE_BYTES;

    pthread_mutex_lock(&lock);
    for (const allocation_t *each = pinned; each && pageable; each = each->next) {
        pageable = address - (CUdeviceptr)each->base >= each->bytes;
    }
    pthread_mutex_unlock(&lock);
    return pageable;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    SIMULATOR_MAY_BLOCK();
    return posix_memalign(pp, PAGE_BYTES, bytesize) == 0 ? pin(*pp, bytesize)
                                                         : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeHost(void *p)
{
    SIMULATOR_MAY_BLOCK();
    CUresult result = unpin(p);
    free(p);
    return result;
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    SIMULATOR_MAY_BLOCK();
    return pin(p, bytesize);
}

CUresult cuMemHostUnregister(void *p)
{
    SIMULATOR_MAY_BLOCK();
    return unpin(p);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags)
{
    *pdptr = (CUdeviceptr)p;
    return CUDA_SUCCESS;
}

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} copy_t;

static void run_copy(void *argument)
{
    const copy_t *copy = argument;
    memmove(copy->to, copy->from, copy->bytes);
}

static atomic_bool refuses_copies;

__attribute__((visibility("default"))) void simulator_refuse_copies(void);
void simulator_refuse_copies(void)
{
    refuses_copies = true;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    copy_t copy = {simulator_resolve((void *)dst), simulator_resolve((void *)src), ByteCount};

    if (refuses_copies) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (is_pageable(dst) || is_pageable(src)) {
        SIMULATOR_MAY_BLOCK();
    }
    return simulator_device() >= 0 ? simulator_enqueue(hStream, run_copy, &copy, sizeof copy)
                                   : CUDA_ERROR_INVALID_CONTEXT;
}

/* At once, which spares the tests' own copies a trip through a thread. */
CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    run_copy(&(copy_t){simulator_resolve((void *)dst), simulator_resolve((void *)src), ByteCount});
    return CUDA_SUCCESS;
}

/* NOLINTEND(performance-no-int-to-ptr) */
