/* The table that plug-ins reach the core through, and what the application hands over for them. */
#include "core/helpers.h"
#include "core/progress.h"
#include "membership/membership.h"
#include "report/stats.h"
#include "wrappers/prepare.h"

#include <string.h>

static struct {
    void (*lock)(void *data);
    void (*unlock)(void *data);
    void *data;
} application_lock;

static const void *_Atomic mpi_comm;

void uccx_set_device_lock(void (*lock)(void *data), void (*unlock)(void *data), void *data)
{
    application_lock.lock = lock && unlock ? lock : NULL;
    application_lock.unlock = lock && unlock ? unlock : NULL;
    application_lock.data = data;
}

void uccx_set_mpi_comm(const void *comm)
{
    mpi_comm = comm;
}

ucc_status_t uccx_add_component(const char *name, const char *path)
{
    return plugin_add(name, path);
}

static void device_lock(void)
{
    if (application_lock.lock) {
        application_lock.lock(application_lock.data);
    }
}

static void device_unlock(void)
{
    if (application_lock.unlock) {
        application_lock.unlock(application_lock.data);
    }
}

static void task_matched(const tutti_task_t *task)
{
    request_of(task->request)->flags |= REQUEST_MATCHED;
}

static const void *attachment(const char *component)
{
    return strcmp(component, "tl/mpi") == 0 ? mpi_comm : NULL;
}

static void group_destroy(tutti_group_t *group)
{
    group_free(group_core(group));
}

static ucc_status_t scratch_alloc(ucc_context_h context, size_t bytes, void **buffer)
{
    *buffer = scratch_get(&context->scratch, bytes);
    return *buffer ? UCC_OK : UCC_ERR_NO_MEMORY;
}

static void scratch_free(ucc_context_h context, void *buffer, size_t bytes)
{
    scratch_put(&context->scratch, buffer, bytes);
}

static const tutti_services_t core_services = {
    .abi = TUTTI_COMPONENT_ABI,
    .group_create = group_create_part,
    .group_destroy = group_destroy,
    .task_create = task_create,
    .task_destroy = task_destroy,
    .task_fail = task_fail,
    .task_mismatch = task_mismatch,
    .task_wrong_length = task_wrong_length,
    .scratch_alloc = scratch_alloc,
    .scratch_free = scratch_free,
    .mc_find = memory_component,
    .notice_deliver = membership_deliver_notice,
    .device_lock = device_lock,
    .device_unlock = device_unlock,
    .attachment = attachment,
    .message_is_stale = notice_message_is_stale,
    .task_matched = task_matched,
    .task_wake = progress_wake_task,
    .count_bytes = stats_count_bytes,
    .count_helpers = helpers_count,
    .share_work = helpers_share,
};

const tutti_services_t *tutti_services = &core_services;
