/*
 * The memory that this process has offered to others. It is exported before it is offered,
 * and kept in a table until it is freed. Questions about it then need no call to the driver, which
 * could wait behind a stream that is held until the asker has its answer.
 */
#include "components/mc/cuda/gpu.h"
#include "plugin/hash.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* The part of the process's descriptors that may be used here. Further memory is staged. */
#define DESCRIPTORS_DIVISOR 4

/* A plain allocation, or one mapping of virtual memory. */
typedef struct {
    uint64_t base, bytes, id, block;
    int device;
    bool is_virtual;
    ucc_status_t status; /* of exporting it, which gives one of the following */
    int descriptor;
    CUipcMemHandle handle;
} export_t;

_Static_assert(sizeof(CUipcMemHandle) == sizeof(((tutti_mc_share_t *)0)->handle),
               "a handle must fit");

/* The lock is never held during a call to the driver. */
static struct {
    pthread_mutex_t lock;
    export_t *entries; /* by address, and without overlaps */
    size_t count, n_descriptors;
} table = {PTHREAD_MUTEX_INITIALIZER};

/* ---- The driver's view ---- */

/* Memory of a pool can be exported only with its pool, which the default one does not allow. */
static bool inspect_virtual(CUdeviceptr address, export_t *found)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
    uint64_t handle_types = 0;
    CUmemoryPool pool = NULL;
    void *values[] = {&handle_types, &pool};

    found->is_virtual = true;
    return cuPointerGetAttributes(ARRAY_LENGTH(names), names, values, address) == CUDA_SUCCESS &&
           handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !pool &&
           cuPointerGetAttribute(&found->base, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, address) ==
               CUDA_SUCCESS &&
           cuPointerGetAttribute(&found->bytes, CU_POINTER_ATTRIBUTE_MAPPING_SIZE, address) ==
               CUDA_SUCCESS;
}

/* False unless what lies at the address can be exported. */
static bool inspect(CUdeviceptr address, export_t *found)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                   CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID};
    unsigned is_plain = 0;
    void *values[] = {&is_plain,    &found->device, &found->id,
                      &found->base, &found->bytes,  &found->block};

    *found = (export_t){.device = -1, .status = UCC_INPROGRESS, .descriptor = -1};
    return cuPointerGetAttributes(ARRAY_LENGTH(names), names, values, address) == CUDA_SUCCESS &&
           (is_plain || inspect_virtual(address, found)) && address - found->base < found->bytes;
}

static bool export_virtual(export_t *entry)
{
    CUmemGenericAllocationHandle handle;

    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (cuMemRetainAllocationHandle(&handle, (void *)entry->base) != CUDA_SUCCESS) {
        return false;
    }
    CUresult result = cuMemExportToShareableHandle(&entry->descriptor, handle,
                                                   CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    cuMemRelease(handle);
    return result == CUDA_SUCCESS && fcntl(entry->descriptor, F_SETFD, FD_CLOEXEC) == 0;
}

static bool export_new(export_t *entry)
{
    if (gpu_enter(entry->device) != UCC_OK) {
        return false;
    }
    CUstreamCaptureMode mode = capture_relax();
    bool exported = entry->is_virtual
                        ? export_virtual(entry)
                        : cuIpcGetMemHandle(&entry->handle, entry->base) == CUDA_SUCCESS;
    cuThreadExchangeStreamCaptureMode(&mode);
    gpu_leave();
    return exported;
}

/* ---- The table, under its lock ---- */

/* The index of the first entry that ends after the address. */
static size_t table_seek(uint64_t address)
{
    size_t low = 0, high = table.count;

    while (low < high) {
        size_t middle = (low + high) / 2;
        if (table.entries[middle].base + table.entries[middle].bytes <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static export_t *table_find(uint64_t base)
{
    size_t index = table_seek(base);
    return index < table.count && table.entries[index].base == base ? &table.entries[index] : NULL;
}

static void table_remove(export_t *entry)
{
    if (entry->descriptor >= 0) {
        close(entry->descriptor);
    }
    table.n_descriptors -= entry->is_virtual;
    table.count--;
    memmove(entry, entry + 1, (table.entries + table.count - entry) * sizeof *entry);
}

/* What it overlaps has been freed. */
static bool table_add(const export_t *entry)
{
    export_t *longer = reallocarray(table.entries, table.count + 1, sizeof *entry);

    if (!longer) {
        return false;
    }
    table.entries = longer;
    size_t index = table_seek(entry->base);
    while (index < table.count && longer[index].base < entry->base + entry->bytes) {
        table_remove(&longer[index]);
    }
    memmove(&longer[index + 1], &longer[index], (table.count++ - index) * sizeof *entry);
    longer[index] = *entry;
    table.n_descriptors += entry->is_virtual;
    return true;
}

static bool table_has_room(const export_t *entry)
{
    struct rlimit limit;

    return !entry->is_virtual || (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
                                  table.n_descriptors < limit.rlim_cur / DESCRIPTORS_DIVISOR);
}

/* ---- Offering ---- */

static bool is_same(const export_t *known, const export_t *entry)
{
    return known && known->id == entry->id && known->block == entry->block;
}

/* The memory may have been freed meanwhile. */
static void record_outcome(const export_t *entry, bool exported)
{
    pthread_mutex_lock(&table.lock);
    export_t *known = table_find(entry->base);
    if (is_same(known, entry) && known->status == UCC_INPROGRESS) {
        *known = *entry;
        known->status = exported ? UCC_OK : UCC_ERR_NOT_SUPPORTED;
    } else if (entry->descriptor >= 0) {
        close(entry->descriptor);
    }
    pthread_mutex_unlock(&table.lock);
}

static ucc_status_t export_now(void *entry)
{
    record_outcome(entry, export_new(entry));
    return UCC_OK;
}

/* Fills in the handle. */
static ucc_status_t export_once(export_t *entry)
{
    for (;;) {
        pthread_mutex_lock(&table.lock);
        const export_t *known = table_find(entry->base);
        bool is_known = is_same(known, entry);
        bool is_added = !is_known && table_has_room(entry) && table_add(entry);
        ucc_status_t status = is_known ? known->status : UCC_ERR_NOT_SUPPORTED;
        if (is_known) {
            entry->handle = known->handle;
        }
        pthread_mutex_unlock(&table.lock);
        if (likely(!is_added)) {
            return status;
        }
        tutti_mc_stream_t own = {.device = entry->device, .is_own = true};
        if (submit(own, export_now, entry, sizeof *entry) != UCC_OK) {
            record_outcome(entry, false);
        }
    }
}

static uint64_t id_extend(uint64_t id, const export_t *entry)
{
    return tutti_hash_mix(tutti_hash_mix(tutti_hash_mix(id, entry->id), entry->block), entry->base);
}

ucc_status_t export_try_range(int device, const void *address, size_t bytes,
                              tutti_mc_share_t *share)
{
    tutti_mc_share_t made = {.device = device};
    ucc_status_t status = UCC_OK;
    bool is_waiting = false;
    export_t entry;

    server_name(&made);
    for (uint64_t next = (uintptr_t)address; next < (uintptr_t)address + bytes;
         next = entry.base + entry.bytes) {
        if (!inspect(next, &entry) || entry.device != device ||
            (made.bytes && !(made.is_virtual && entry.is_virtual)) ||
            (entry.is_virtual && !made.server) || (status = export_once(&entry)) < UCC_OK) {
            return UCC_ERR_NOT_SUPPORTED;
        }
        is_waiting |= status == UCC_INPROGRESS;
        made.base = made.bytes ? made.base : entry.base;
        made.bytes += entry.bytes;
        made.id = id_extend(made.id, &entry);
        made.block = entry.block;
        made.is_virtual = entry.is_virtual;
        memcpy(made.handle, &entry.handle, sizeof made.handle);
    }
    if (is_waiting) {
        return work_check(device, NULL);
    }
    if (share) {
        *share = made;
    }
    return made.bytes ? UCC_OK : UCC_ERR_NOT_SUPPORTED;
}

/* ---- Answering ---- */

bool export_is_live(const tutti_mc_share_t *share)
{
    const export_t *entry;
    uint64_t id = 0;

    pthread_mutex_lock(&table.lock);
    for (uint64_t offset = 0; offset < share->bytes && (entry = table_find(share->base + offset));
         offset += entry->bytes) {
        id = id_extend(id, entry);
    }
    pthread_mutex_unlock(&table.lock);
    return id == share->id;
}

int export_descriptor(uint64_t base, uint64_t *bytes)
{
    pthread_mutex_lock(&table.lock);
    const export_t *entry = table_find(base);
    int descriptor = entry ? fcntl(entry->descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    *bytes = entry ? entry->bytes : 0;
    pthread_mutex_unlock(&table.lock);
    return descriptor;
}

/* ---- Forgetting ---- */

void exports_review(void)
{
    export_t entry = {0}, now;

    pthread_mutex_lock(&table.lock);
    for (size_t index; (index = table_seek(entry.base + entry.bytes)) < table.count;) {
        entry = table.entries[index];
        pthread_mutex_unlock(&table.lock);
        bool is_live = inspect(entry.base, &now) && is_same(&now, &entry);
        pthread_mutex_lock(&table.lock);
        export_t *known = table_find(entry.base);
        if (!is_live && is_same(known, &entry)) {
            table_remove(known);
        }
    }
    pthread_mutex_unlock(&table.lock);
}

void exports_lock(void)
{
    pthread_mutex_lock(&table.lock);
}

void exports_unlock(void)
{
    pthread_mutex_unlock(&table.lock);
}

void exports_clear(void)
{
    while (table.count) {
        table_remove(&table.entries[table.count - 1]);
    }
    free(table.entries);
    table.entries = NULL;
}
