#include "components/tl/cuda/mappings.h"

#include <stdlib.h>

#define MAPPINGS_MAX 1024

typedef struct {
    tutti_list_t link;
    uint64_t process, id, start, bytes;
    int device;
    void *base;
    tutti_mc_mapping_t *held;
} mapping_t;

void mappings_init(mappings_t *mappings)
{
    *mappings = (mappings_t){0};
    tutti_list_init(&mappings->entries);
}

static void mapping_close(mappings_t *mappings, mapping_t *mapping)
{
    mappings->count--;
    mappings->bytes -= mapping->bytes;
    mappings->streams->unmap(mapping->held);
    tutti_list_remove(&mapping->link);
    free(mapping);
}

/* What lay at the addresses of a new allocation has been freed, and only we keep it alive. */
static void close_replaced(mappings_t *mappings, uint64_t process, const tutti_mc_share_t *share)
{
    tutti_list_for_each_safe(link, &mappings->entries) {
        mapping_t *mapping = container_of(link, mapping_t, link);
        if (mapping->process == process && mapping->id != share->id &&
            mapping->start < share->base + share->bytes &&
            share->base < mapping->start + mapping->bytes) {
            mapping_close(mappings, mapping);
        }
    }
}

ucc_status_t mappings_find(mappings_t *mappings, const tutti_device_call_t *call, uint64_t process,
                           const tutti_mc_share_t *share, void **base)
{
    for (tutti_list_t *link = mappings->entries.prev; link != &mappings->entries;
         link = link->prev) {
        const mapping_t *mapping = container_of(link, mapping_t, link);
        if (mapping->id == share->id && mapping->process == process &&
            mapping->device == call->stream.device) {
            tutti_list_remove(link);
            tutti_list_append(&mappings->entries, link);
            *base = mapping->base;
            return UCC_OK;
        }
    }
    mappings->streams = call->streams;
    close_replaced(mappings, process, share);

    mapping_t *mapping = malloc(sizeof *mapping);
    tutti_mc_mapping_t *held = NULL;
    ucc_status_t status = mapping
                              ? call->streams->map(call->stream.device, process, share, base, &held)
                              : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK) {
        free(mapping);
        return status;
    }
    *mapping = (mapping_t){
        {0}, process, share->id, share->base, share->bytes, call->stream.device, *base, held};
    tutti_list_append(&mappings->entries, &mapping->link);
    mappings->has_worked = true;
    mappings->count++;
    mappings->bytes += share->bytes;
    return UCC_OK;
}

void mappings_trim(mappings_t *mappings, size_t most_bytes)
{
    tutti_list_for_each_safe(link, &mappings->entries) {
        if (mappings->count <= MAPPINGS_MAX && mappings->bytes <= most_bytes) {
            return;
        }
        mapping_close(mappings, container_of(link, mapping_t, link));
    }
}
