/* Allocations shared among processes, through CUDA IPC. */
#include "components/mc/cuda/gpu.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(CUipcMemHandle) == sizeof(((tutti_mc_share_t *)0)->handle),
               "a handle must fit");

struct tutti_mc_mapping {
    tutti_list_t link;
    int device;
    uint64_t process, block;
    uint64_t start; /* in that process */
    CUdeviceptr opened;
    unsigned users; /* with those whose release is still waiting */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tutti_list_t mappings = {&mappings, &mappings};

/* Managed, pool and VMM allocations have no handle of this kind. */
bool share_describe(int device, const void *address, size_t bytes, tutti_mc_share_t *share)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                   CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID};
    tutti_mc_share_t found = {0};
    unsigned capable = 0;
    int owner = -1;
    void *values[] = {&capable, &owner, &found.id, &found.base, &found.bytes, &found.block};

    if (gpu_enter(device) != UCC_OK) {
        return false;
    }
    bool shared = cuPointerGetAttributes(ARRAY_LENGTH(names), names, values,
                                         (CUdeviceptr)address) == CUDA_SUCCESS &&
                  capable && owner == device &&
                  bytes <= found.base + found.bytes - (uintptr_t)address;
    if (shared && share) {
        CUipcMemHandle handle;
        shared = DRIVER(cuIpcGetMemHandle, &handle, found.base) == UCC_OK;
        memcpy(found.handle, &handle, sizeof handle);
        *share = found;
    }
    gpu_leave();
    return shared;
}

static tutti_mc_mapping_t *find_block(int device, uint64_t process, uint64_t block)
{
    tutti_list_for_each(link, &mappings) {
        tutti_mc_mapping_t *mapping = container_of(link, tutti_mc_mapping_t, link);
        if (mapping->block == block && mapping->process == process && mapping->device == device) {
            return mapping;
        }
    }
    return NULL;
}

/*
 * The driver refuses a small allocation that overlaps a freed one which is still open here, as it
 * is while a stream is held or another team has it. But a handle maps its whole block, so that one
 * serves.
 */
ucc_status_t share_map(int device, uint64_t process, const tutti_mc_share_t *share, void **base,
                       tutti_mc_mapping_t **result)
{
    tutti_mc_mapping_t *made = malloc(sizeof *made), *mapping = NULL;
    ucc_status_t status = made ? gpu_enter(device) : UCC_ERR_NO_MEMORY;
    CUipcMemHandle handle;

    if (status != UCC_OK) {
        free(made);
        return status;
    }
    *made = (tutti_mc_mapping_t){
        .device = device, .process = process, .block = share->block, .start = share->base};
    memcpy(&handle, share->handle, sizeof handle);
    pthread_mutex_lock(&lock);
    CUresult opening =
        cuIpcOpenMemHandle(&made->opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (opening == CUDA_SUCCESS) {
        tutti_list_append(&mappings, &made->link);
        mapping = made;
    } else {
        free(made);
        mapping =
            opening == CUDA_ERROR_ALREADY_MAPPED ? find_block(device, process, share->block) : NULL;
    }
    if (mapping) {
        mapping->users++;
        *base = (void *)(mapping->opened +
                         (share->base - mapping->start)); // NOLINT(performance-no-int-to-ptr)
        *result = mapping;
    }
    pthread_mutex_unlock(&lock);
    gpu_leave();
    return mapping ? UCC_OK : driver_failure(opening, "cuIpcOpenMemHandle");
}

void share_unmap(tutti_mc_mapping_t *mapping)
{
    release_when_idle(mapping->device, RELEASE_MAPPING, mapping, 0);
}

void share_release(tutti_mc_mapping_t *mapping)
{
    pthread_mutex_lock(&lock);
    if (--mapping->users == 0) {
        cuIpcCloseMemHandle(mapping->opened);
        tutti_list_remove(&mapping->link);
        free(mapping);
    }
    pthread_mutex_unlock(&lock);
}
