/* Turns the caller's arguments into a tutti_coll_t. */
#pragma once

#include "core/request.h"

/* From args_parse: a side that the collective uses has a datatype that must be packed. */
#define ARGS_NEED_PACKING UCC_OPERATION_INITIALIZED

static inline uint64_t args_flags(const ucc_coll_args_t *args)
{
    return args->mask & UCC_COLL_ARGS_FIELD_FLAGS ? args->flags : 0;
}

/* Of counts or displacements. */
static inline uint64_t args_element(const void *array, tutti_rank_t index, bool wide)
{
    return wide ? ((const uint64_t *)array)[index] : ((const uint32_t *)array)[index];
}

/*
 * Fills in the request's blocks and its task's coll, active set and signature. Writes detected
 * memory types back to args. It may be called again, with other arguments.
 */
ucc_status_t args_parse(request_t *request, ucc_coll_args_t *args);
/* The same, but it does not look at where vector blocks lie. */
ucc_status_t args_parse_unplaced(request_t *request, ucc_coll_args_t *args);

/* Logs why a call is refused, keeps that for uccx_last_error, and returns status. */
COLD ucc_status_t args_refuse_at(tutti_log_level_t level, ucc_status_t status,
                                 const ucc_coll_args_t *args, const char *format, ...)
    TUTTI_PRINTF_LIKE(4);
#define args_refuse(...) args_refuse_at(TUTTI_LOG_LEVEL_ERROR, __VA_ARGS__)
