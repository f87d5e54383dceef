/* The calls on contexts. */
#include "core/progress.h"
#include "membership/address.h"
#include "membership/membership.h"
#include "membership/wireup.h"
#include "report/dump.h"
#include "report/stats.h"
#include "wrappers/prepare.h"

static ucc_status_t start_context(context_t *context, const ucc_context_params_t *params)
{
    static const ucc_oob_coll_t alone = {.n_oob_eps = 1};
    ucc_status_t status = params->mask & UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS
                              ? segments_create(context, &params->mem_params)
                              : UCC_OK;

    if (status == UCC_OK) {
        status = membership_meet(context, params->mask & UCC_CONTEXT_PARAM_FIELD_OOB ? &params->oob
                                                                                     : &alone);
    }
    if (status == UCC_OK && context->config->stats) {
        stats_enable(context->rank);
    }
    return status == UCC_OK && context->config->progress_thread ? progress_thread_start(context)
                                                                : status;
}

ucc_status_t ucc_context_create(ucc_lib_h lib_handle, const ucc_context_params_t *params,
                                ucc_context_config_h config, ucc_context_h *context)
{
    static const ucc_context_params_t defaults;

    params = params ? params : &defaults;
    const char *fault = !lib_handle ? "lib_handle is NULL"
                        : !context  ? "context is NULL"
                        : params->mask & UCC_CONTEXT_PARAM_FIELD_OOB
                            ? wireup_check_channel(&params->oob)
                            : NULL;
    if (fault) {
        return log_invalid("ucc_context_create: %s", fault);
    }
    context_t *made = membership_new_context();
    if (!made) {
        return UCC_ERR_NO_MEMORY;
    }
    made->type = params->mask & UCC_CONTEXT_PARAM_FIELD_TYPE ? params->type : UCC_CONTEXT_EXCLUSIVE;
    made->sync_type = params->mask & UCC_CONTEXT_PARAM_FIELD_SYNC_TYPE ? params->sync_type
                                                                       : lib_handle->sync_type;
    ucc_status_t status =
        context_init(made, lib_handle, config ? (settings_t *)config : lib_handle->settings);
    status = status == UCC_OK ? start_context(made, params) : status;
    if (status != UCC_OK) {
        ucc_context_destroy(made);
        return status;
    }
    *context = made;
    return UCC_OK;
}

ucc_status_t ucc_context_destroy(ucc_context_h context)
{
    if (!context) {
        return log_invalid("ucc_context_destroy: the context is NULL");
    }
    if (!context_is_inherited(context)) {
        membership_end_context(context);
    }
    return UCC_OK;
}

ucc_status_t ucc_context_get_attr(ucc_context_h context, ucc_context_attr_t *context_attr)
{
    const uint64_t address_fields =
        UCC_CONTEXT_ATTR_FIELD_CTX_ADDR | UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN;
    ucc_status_t status = UCC_OK;

    if (!context || !context_attr) {
        return log_invalid("ucc_context_get_attr: %s is NULL",
                           context ? "context_attr" : "the context");
    }
    attr_clear(context_attr, sizeof *context_attr);
    if (context_attr->mask & UCC_CONTEXT_ATTR_FIELD_TYPE) {
        context_attr->type = context->type;
    }
    if (context_attr->mask & UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE) {
        context_attr->sync_type = context->sync_type;
    }
    if (context_attr->mask & UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE) {
        context_attr->global_work_buffer_size = WORK_BUFFER_WORDS;
    }
    context_lock(context);
    if (context_attr->mask & address_fields) {
        if (!context->address) {
            status = address_pack(context, &context->address, &context->address_bytes);
        }
        context_attr->ctx_addr_len = context->address_bytes;
    }
    if (context_attr->mask & UCC_CONTEXT_ATTR_FIELD_CTX_ADDR) {
        context_attr->ctx_addr = context->address;
    }
    context_unlock(context);
    return status;
}

ucc_status_t ucc_context_progress(ucc_context_h context)
{
    return likely(context) ? progress_poll(context) : UCC_ERR_INVALID_PARAM;
}

void uccx_context_dump(ucc_context_h context, FILE *stream)
{
    if (!context || !stream) {
        log_error("uccx_context_dump: %s is NULL", context ? "stream" : "context");
    } else if (!context_enter(context)) {
        context_refuse_child(__func__);
    } else {
        dump_context(context, stream);
        context_unlock(context);
    }
}
