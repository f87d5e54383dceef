/* Making user-defined datatypes, and calling their reductions. */
#include "core/generic.h"

#include "core/args.h"
#include "utils/fp_mode.h"

#include <search.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define BOUNCE_BYTES (8 * KIB)

/* A handle is a pointer, so it is looked up here before it is followed. */
static void *live_types;
static pthread_mutex_t live_types_lock = PTHREAD_MUTEX_INITIALIZER;

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static ucc_status_t add_type(const ucc_dt_generic_t *model, ucc_datatype_t *datatype)
{
    ucc_dt_generic_t *type = malloc(sizeof *type);

    if (!type) {
        return UCC_ERR_NO_MEMORY;
    }
    *type = *model;
    type->named = model->named ? model->named : type;
    pthread_mutex_lock(&live_types_lock);
    bool added = tsearch(type, &live_types, compare_addresses);
    pthread_mutex_unlock(&live_types_lock);
    if (!added) {
        free(type);
        return UCC_ERR_NO_MEMORY;
    }
    *datatype = (uintptr_t)type | UCC_DATATYPE_GENERIC;
    return UCC_OK;
}

/* Callers may leave unset whatever their flags do not call for. */
static const char *find_problem(const ucc_generic_dt_ops_t *ops, uint64_t flags)
{
    if (flags & UCC_GENERIC_DT_OPS_FLAG_REDUCE && !ops->reduce.cb) {
        return "the REDUCE flag is set, and reduce.cb is NULL";
    }
    if (flags & UCC_GENERIC_DT_OPS_FLAG_CONTIG) {
        return ops->contig_size ? NULL : "the CONTIG flag is set, and contig_size is 0";
    }
    return ops->start_pack && ops->start_unpack && ops->packed_size && ops->pack && ops->unpack &&
                   ops->finish
               ? NULL
               : "without the CONTIG flag, all six packing functions are needed";
}

ucc_status_t ucc_dt_create_generic(const ucc_generic_dt_ops_t *ops, void *context,
                                   ucc_datatype_t *datatype_p)
{
    if (!ops || !datatype_p) {
        return log_invalid("ucc_dt_create_generic: %s is NULL", ops ? "datatype_p" : "ops");
    }
    ucc_dt_generic_t model = {*ops, context, NULL};

    model.ops.flags = ops->mask & UCC_GENERIC_DT_OPS_FIELD_FLAGS ? ops->flags : 0;
    const char *problem = find_problem(ops, model.ops.flags);
    if (problem) {
        return log_invalid("ucc_dt_create_generic: %s", problem);
    }
    return add_type(&model, datatype_p);
}

ucc_status_t generic_create_packed(const ucc_dt_generic_t *type, size_t element_size,
                                   ucc_datatype_t *datatype)
{
    ucc_dt_generic_t model = *type;

    model.ops.flags |= UCC_GENERIC_DT_OPS_FLAG_CONTIG;
    model.ops.contig_size = element_size;
    return add_type(&model, datatype);
}

void ucc_dt_destroy(ucc_datatype_t datatype)
{
    if ((datatype & UCC_DATATYPE_CLASS_MASK) != UCC_DATATYPE_GENERIC) {
        return;
    }
    pthread_mutex_lock(&live_types_lock);
    bool was_live = tdelete(generic_of(datatype), &live_types, compare_addresses);
    pthread_mutex_unlock(&live_types_lock);
    if (was_live) {
        free((void *)generic_of(datatype));
    } else {
        log_error("ucc_dt_destroy: that is not a datatype, or it has been destroyed");
    }
}

ucc_status_t datatype_size(ucc_datatype_t datatype, size_t *size)
{
    const ucc_dt_generic_t *type = generic_of(datatype);

    if (tutti_datatype_is_predefined(datatype)) {
        *size = tutti_datatype_info[TUTTI_DATATYPE_INDEX(datatype)].size;
        return UCC_OK;
    }
    pthread_mutex_lock(&live_types_lock);
    bool is_live = (datatype & UCC_DATATYPE_CLASS_MASK) == UCC_DATATYPE_GENERIC &&
                   tfind(type, &live_types, compare_addresses);
    pthread_mutex_unlock(&live_types_lock);
    if (!is_live) {
        return UCC_ERR_INVALID_PARAM;
    }
    if (!(type->ops.flags & UCC_GENERIC_DT_OPS_FLAG_CONTIG)) {
        return ARGS_NEED_PACKING;
    }
    *size = type->ops.contig_size;
    return UCC_OK;
}

/* ---- Reductions ---- */

static ucc_status_t combine(const ucc_dt_generic_t *type, void *dst, const void *left,
                            const void *right, size_t count)
{
    ucc_reduce_cb_params_t params = {
        .src1 = (void *)left,
        .src2 = (void *)right,
        .dst = dst,
        .n_vectors = 1,
        .count = count,
        .stride = count * type->ops.contig_size,
        .dt = type->named,
        .cb_ctx = type->ops.reduce.cb_ctx,
    };
    ucc_status_t status = type->ops.reduce.cb(&params);
    return status > UCC_OK ? UCC_ERR_NO_MESSAGE : status;
}

/* The callback is promised aligned elements, and a dst that is either src1 or apart from both. */
static bool needs_bounce(const void *dst, const void *const *sources, unsigned n_sources,
                         size_t element_size)
{
    uintptr_t addresses = (uintptr_t)dst;

    for (unsigned i = 0; i < n_sources; i++) {
        if (i > 0 && sources[i] == dst) {
            return true;
        }
        addresses |= (uintptr_t)sources[i];
    }
    return addresses % size_min(element_size & -element_size, alignof(max_align_t)) != 0;
}

static ucc_status_t reduce_bounced(const ucc_dt_generic_t *type, char *dst,
                                   const void *const *sources, unsigned n_sources, size_t count)
{
    alignas(max_align_t) char small[2 * BOUNCE_BYTES];
    size_t size = type->ops.contig_size, step = size_max(BOUNCE_BYTES / size, 1);
    char *sum = size <= BOUNCE_BYTES ? small : reallocarray(NULL, 2, size);
    ucc_status_t status = sum ? UCC_OK : UCC_ERR_NO_MEMORY;

    for (size_t done = 0; done < count && status == UCC_OK; done += step) {
        size_t offset = done * size, bytes = size_min(step, count - done) * size;
        char *operand = sum + bytes;

        memcpy(sum, (const char *)sources[0] + offset, bytes);
        for (unsigned i = 1; i < n_sources && status == UCC_OK; i++) {
            memcpy(operand, (const char *)sources[i] + offset, bytes);
            status = combine(type, sum, sum, operand, bytes / size);
        }
        memcpy(dst + offset, sum, bytes);
    }
    if (sum != small) {
        free(sum);
    }
    return status;
}

static ucc_status_t reduce_generic(void *dst, const void *const *sources, unsigned n_sources,
                                   size_t count, unsigned divisor,
                                   const tutti_reduction_t *reduction)
{
    const ucc_dt_generic_t *type = reduction->generic;
    ucc_status_t status = UCC_OK;

    if (count == 0) {
        return UCC_OK;
    }
    if (n_sources == 1) {
        memmove(dst, sources[0], count * type->ops.contig_size);
        return UCC_OK;
    }
    if (unlikely(!fp_mode_is_default())) {
        USE_DEFAULT_FP_MODE();
        return reduce_generic(dst, sources, n_sources, count, divisor, reduction);
    }
    if (needs_bounce(dst, sources, n_sources, type->ops.contig_size)) {
        return reduce_bounced(type, dst, sources, n_sources, count);
    }
    for (unsigned i = 1; i < n_sources && status == UCC_OK; i++) {
        status = combine(type, dst, i == 1 ? sources[0] : dst, sources[i], count);
    }
    return status;
}

tutti_reduce_kernel_t generic_kernel(ucc_datatype_t datatype)
{
    return generic_of(datatype)->ops.flags & UCC_GENERIC_DT_OPS_FLAG_REDUCE ? reduce_generic : NULL;
}
