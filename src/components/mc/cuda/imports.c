/*
 * Opens another process's memory. A plain allocation has a CUDA IPC handle. Virtual memory is a run
 * of mappings, each of which comes as a descriptor and is mapped again in the same order.
 */
#include "components/mc/cuda/gpu.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct import {
    tutti_list_t link;
    int device;
    uint64_t process, block;
    uint64_t start; /* in that process */
    CUdeviceptr opened;
    unsigned users;           /* with those whose release is still waiting */
    size_t reserved, mapped;  /* bytes of virtual memory */
    size_t *pieces, n_pieces; /* the lengths of its mappings */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tutti_list_t imports = {&imports, &imports}; /* of plain allocations */

static import_t *find_block(const import_t *wanted)
{
    tutti_list_for_each(link, &imports) {
        import_t *import = container_of(link, import_t, link);
        if (import->block == wanted->block && import->process == wanted->process &&
            import->device == wanted->device) {
            return import;
        }
    }
    return NULL;
}

/*
 * The driver refuses a small allocation that overlaps a freed one which is still open here. But a
 * handle maps its whole block, so that one serves.
 */
static ucc_status_t import_plain(const tutti_mc_share_t *share, import_t **import)
{
    import_t *made = *import, *block = NULL;
    CUipcMemHandle handle;

    memcpy(&handle, share->handle, sizeof handle);
    pthread_mutex_lock(&lock);
    CUresult result = cuIpcOpenMemHandle(&made->opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result == CUDA_SUCCESS) {
        tutti_list_append(&imports, &made->link);
    } else if (result == CUDA_ERROR_ALREADY_MAPPED && (block = find_block(made))) {
        block->users++;
        *import = block;
        free(made);
    }
    pthread_mutex_unlock(&lock);
    return block ? UCC_OK : driver_status(result, "cuIpcOpenMemHandle");
}

static ucc_status_t import_piece(int connection, import_t *import)
{
    CUmemGenericAllocationHandle handle;
    uint64_t bytes = 0;
    size_t *pieces = realloc(import->pieces, (import->n_pieces + 1) * sizeof *pieces);

    if (!pieces) {
        return UCC_ERR_NO_MEMORY;
    }
    import->pieces = pieces;
    int descriptor = server_next_descriptor(connection, &bytes);
    if (descriptor < 0) {
        return UCC_ERR_NO_RESOURCE;
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    ucc_status_t status =
        DRIVER(cuMemImportFromShareableHandle, &handle, (void *)(uintptr_t)descriptor,
               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(descriptor);
    if (status == UCC_OK) {
        status = DRIVER(cuMemMap, import->opened + import->mapped, bytes, 0, handle, 0);
        cuMemRelease(handle);
    }
    if (status == UCC_OK) {
        import->pieces[import->n_pieces++] = bytes;
        import->mapped += bytes;
    }
    return status;
}

static ucc_status_t import_virtual(const tutti_mc_share_t *share, import_t *import)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, import->device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    int connection = server_connect(share);

    if (connection < 0) {
        return UCC_ERR_NO_RESOURCE;
    }
    ucc_status_t status = server_ask(connection, share, true) == SHARE_LIVE
                              ? DRIVER(cuMemAddressReserve, &import->opened, share->bytes, 0, 0, 0)
                              : UCC_ERR_NO_RESOURCE;
    import->reserved = status == UCC_OK ? share->bytes : 0;
    while (status == UCC_OK && import->mapped < share->bytes) {
        status = import_piece(connection, import);
    }
    close(connection);
    return status == UCC_OK ? DRIVER(cuMemSetAccess, import->opened, share->bytes, &access, 1)
                            : status;
}

static void import_free(import_t *import)
{
    for (size_t i = 0, offset = 0; i < import->n_pieces; offset += import->pieces[i++]) {
        cuMemUnmap(import->opened + offset, import->pieces[i]);
    }
    if (import->reserved) {
        cuMemAddressFree(import->opened, import->reserved);
    }
    free(import->pieces);
    free(import);
}

ucc_status_t share_import(int device, uint64_t process, const tutti_mc_share_t *share, void **base,
                          import_t **result)
{
    import_t *import = malloc(sizeof *import);
    ucc_status_t status = import ? gpu_enter(device) : UCC_ERR_NO_MEMORY;

    if (status != UCC_OK) {
        free(import);
        return status;
    }
    *import = (import_t){.device = device,
                         .process = process,
                         .block = share->block,
                         .start = share->base,
                         .users = 1};
    status = share->is_virtual ? import_virtual(share, import) : import_plain(share, &import);
    if (status == UCC_OK) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        *base = (void *)(import->opened + (share->base - import->start));
        *result = import;
    } else {
        import_free(import);
    }
    gpu_leave();
    return status;
}

void share_release(import_t *import)
{
    if (import->reserved) {
        import_free(import);
        return;
    }
    pthread_mutex_lock(&lock);
    if (--import->users == 0) {
        cuIpcCloseMemHandle(import->opened);
        tutti_list_remove(&import->link);
        import_free(import);
    }
    pthread_mutex_unlock(&lock);
}
