/* Registered memory, and the collectives that use it. */
#ifndef TUTTI_CORE_MEM_MAP_H
#define TUTTI_CORE_MEM_MAP_H

#include "core/request.h"

#define WORK_BUFFER_WORDS 5

/* Sets context->segments, which free() ends, before the context meets its peers. */
ucc_status_t segments_create(context_t *context, const ucc_mem_map_params_t *params);

/* A request_builder_t for any call with MEM_MAPPED_BUFFERS, a work buffer or a memory handle. */
ucc_status_t mem_map_build(request_t *request, ucc_coll_args_t *args, void *data);
/* Its part for a one-sided alltoallv, whose dst has `room` bytes of mapped memory. */
ucc_status_t one_sided_build(request_t *request, const ucc_coll_args_t *args, size_t room);

#endif
