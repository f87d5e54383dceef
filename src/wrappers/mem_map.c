/* Registered memory. No transport needs it pinned, so it only says where peers may write. */
#include "settings/tune.h"
#include "wrappers/prepare.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define HANDLE_MAGIC UINT64_C(0x74757474694d4801) /* the last byte is the format's version */
#define MAX_SEGMENTS 65536

/* Flat, since callers copy it between ranks. */
typedef struct {
    uint64_t magic;
    uint64_t owner; /* the id of the context that exported it */
    ucc_mem_map_t range;
} handle_t;

static ucc_status_t check_segments(const char *call, const ucc_mem_map_params_t *params)
{
    if (params->n_segments > MAX_SEGMENTS) {
        return log_invalid("%s: %" PRIu64 " segments are more than the limit of %d", call,
                           params->n_segments, MAX_SEGMENTS);
    }
    if (params->n_segments > 0 && !params->segments) {
        return log_invalid("%s: segments is NULL", call);
    }
    for (size_t i = 0; i < params->n_segments; i++) {
        ucc_mem_map_t range = params->segments[i];
        if (range.len > 0 &&
            (!range.address || range.len > UINTPTR_MAX - (uintptr_t)range.address)) {
            return log_invalid("%s: segment %zu, %zu bytes at %p, is not a range of memory", call,
                               i, range.len, range.address);
        }
    }
    return UCC_OK;
}

ucc_status_t segments_create(context_t *context, const ucc_mem_map_params_t *params)
{
    if (check_segments("ucc_context_create", params) != UCC_OK) {
        return UCC_ERR_INVALID_PARAM;
    }
    ucc_mem_map_t *ranges = calloc(params->n_segments + 1, sizeof *ranges);
    for (size_t i = 0; ranges && i < params->n_segments; i++) {
        ranges[i] = params->segments[i];
    }
    context->segments = (ucc_mem_map_params_t){ranges, params->n_segments};
    return ranges ? UCC_OK : UCC_ERR_NO_MEMORY;
}

/* ---- Handles ---- */

static bool is_handle(const void *memh)
{
    return memh && ((const handle_t *)memh)->magic == HANDLE_MAGIC;
}

static ucc_status_t export_handle(const context_t *context, const ucc_mem_map_params_t *params,
                                  size_t *memh_size, ucc_mem_map_mem_h *memh)
{
    if (!params || params->n_segments != 1 || !memh_size) {
        return log_invalid("ucc_mem_map: an export takes params with one segment, and memh_size");
    }
    if (check_segments("ucc_mem_map", params) != UCC_OK) {
        return UCC_ERR_INVALID_PARAM;
    }
    handle_t *handle = malloc(sizeof *handle);
    if (!handle) {
        return UCC_ERR_NO_MEMORY;
    }
    *handle = (handle_t){HANDLE_MAGIC, context->self.peer.id, params->segments[0]};
    *memh_size = sizeof *handle;
    *memh = handle;
    return UCC_OK;
}

ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode,
                         const ucc_mem_map_params_t *params, size_t *memh_size,
                         ucc_mem_map_mem_h *memh)
{
    if (!context || !memh) {
        return log_invalid("ucc_mem_map: %s is NULL", context ? "memh" : "context");
    }
    if (mode == UCC_MEM_MAP_MODE_EXPORT || mode == UCC_MEM_MAP_MODE_EXPORT_OFFLOAD) {
        return export_handle(context, params, memh_size, memh);
    }
    if (mode != UCC_MEM_MAP_MODE_IMPORT && mode != UCC_MEM_MAP_MODE_IMPORT_OFFLOAD) {
        return log_invalid("ucc_mem_map: %d is not a mode", (int)mode);
    }
    if (!is_handle(*memh)) {
        return log_invalid(
            "ucc_mem_map: what is to be imported is not a copy of an exported handle");
    }
    if (memh_size) {
        *memh_size = 0;
    }
    return UCC_OK;
}

ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h *memh)
{
    if (!memh || !is_handle(*memh)) {
        return log_invalid("ucc_mem_unmap: that is not a handle from ucc_mem_map");
    }
    explicit_bzero(*memh, sizeof(handle_t));
    free(*memh);
    *memh = NULL;
    return UCC_OK;
}

/* ---- Collectives ---- */

/* How far mapped memory goes on from an address; 0 if the address is not in it. */
static size_t room_in(const ucc_mem_map_t *ranges, size_t count, const void *address)
{
    size_t room = 0;

    for (size_t i = 0; i < count; i++) {
        size_t offset = (uintptr_t)address - (uintptr_t)ranges[i].address;
        room = size_max(room, offset < ranges[i].len ? ranges[i].len - offset : 0);
    }
    return room;
}

static const handle_t *own_dst_handle(const team_t *team, const ucc_coll_args_t *args)
{
    const void *memh = args->dst_memh.local_memh;

    if (memh && args_flags(args) & UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL) {
        memh = args->dst_memh.global_memh[team->rank];
    }
    return is_handle(memh) && ((const handle_t *)memh)->owner == team->context->self.peer.id ? memh
                                                                                             : NULL;
}

static ucc_status_t find_dst_room(const team_t *team, const ucc_coll_args_t *args, size_t *room)
{
    const ucc_mem_map_params_t *segments = &team->context->segments;
    const void *dst = args->dst.info_v.buffer;

    if (args->mask & UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH) {
        const handle_t *handle = own_dst_handle(team, args);
        if (!handle) {
            return args_refuse(UCC_ERR_INVALID_PARAM, args,
                               "dst_memh has no handle that this context exported");
        }
        *room = room_in(&handle->range, 1, dst);
    } else {
        *room = size_max(room_in(team->segments.segments, team->segments.n_segments, dst),
                         room_in(segments->segments, segments->n_segments, dst));
    }
    return *room ? UCC_OK
                 : args_refuse(UCC_ERR_INVALID_PARAM, args,
                               "a one-sided call needs dst.buffer to lie in mapped memory");
}

/* The conditions under which UCC reads an alltoallv's arguments as one-sided. */
static bool is_one_sided(const team_t *team, const ucc_coll_args_t *args)
{
    uint64_t flags = args_flags(args);

    if (args->coll_type != UCC_COLL_TYPE_ALLTOALLV || flags & UCC_COLL_ARGS_FLAG_IN_PLACE ||
        !(args->mask & UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER) ||
        (args->mask & UCC_COLL_ARGS_FIELD_FLAGS &&
         !(flags & UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS))) {
        return false;
    }
    ucc_memory_type_t type = args->dst.info_v.mem_type;
    tune_query_t query = {TUTTI_COLL_ALLTOALLV, type, team->size, 0};
    if ((unsigned)type >= UCC_MEMORY_TYPE_UNKNOWN) {
        query.memory_type = (ucc_memory_type_t)memory_detect(args->dst.info_v.buffer).type;
    }
    return tune_selects_one_sided(team->context->settings, &query);
}

/* Any other call means the same whether its memory is mapped or not. */
ucc_status_t mem_map_build(request_t *request, ucc_coll_args_t *args, void *data)
{
    size_t room = 0;

    if (!is_one_sided(request->team, args)) {
        return request_build(request, args);
    }
    ucc_status_t status = find_dst_room(request->team, args, &room);
    return status == UCC_OK ? one_sided_build(request, args, room) : status;
}
