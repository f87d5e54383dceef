/* tl/self: with one rank, every collective is a copy or nothing. */
#include "components/mc/mc.h"
#include "components/tl/tl.h"

#include <stdlib.h>
#include <string.h>

static mc_fence_t **fence_of(task_t *task)
{
    return (mc_fence_t **)task->state;
}

static ucc_status_t self_test(task_t *task, bool block)
{
    mc_fence_t **fence = fence_of(task);

    if (!*fence) {
        return UCC_OK;
    }
    ucc_status_t status =
        services->mc_find(coll_work_memory(&task->coll).type)->test(*fence, block);
    *fence = status == UCC_INPROGRESS ? *fence : NULL;
    return status;
}

static ucc_status_t self_advance(task_t *task)
{
    return self_test(task, false);
}

static void self_cancel(task_t *task)
{
    self_test(task, true);
}

static ucc_status_t self_start(task_t *task)
{
    const coll_t *coll = &task->coll;
    block_t from = coll_block(coll, &coll->src, 0), to = coll_block(coll, &coll->dst, 0);
    const char *src = coll_address(&coll->src, from.offset);
    char *dst = coll_address(&coll->dst, to.offset);
    memory_t memory = coll_work_memory(coll);

    *fence_of(task) = NULL;
    if (src == dst || to.bytes == 0) {
        return UCC_OK;
    }
    if (memory_is_host(memory)) {
        memmove(dst, src, to.bytes);
        return UCC_OK;
    }
    ucc_status_t status =
        services->mc_find(memory.type)->copy(memory, dst, src, to.bytes, fence_of(task));
    return status == UCC_OK ? self_advance(task) : status;
}

static const tl_iface_t self_iface;
static const method_t copy_method = {"copy", COLLS_ALL, "copies the rank's own data"};

static const method_t *self_method(unsigned index)
{
    return index == 0 ? &copy_method : NULL;
}

static void self_lib_attr(component_lib_attr_t *attr)
{
    if (attr->mask & COMPONENT_ATTR_TEAM_SIZES) {
        attr->max_team_size = 1;
    }
}

static ucc_status_t self_context_create(const tl_params_t *params, tl_context_t **context)
{
    *context = calloc(1, sizeof **context);
    return *context ? UCC_OK : UCC_ERR_NO_MEMORY;
}

static void self_context_destroy(tl_context_t *context)
{
    free(context);
}

static ucc_status_t self_team_create(tl_context_t *context, const group_t *group, void **team)
{
    *team = NULL;
    return UCC_OK;
}

static void self_offer(void *team, coll_kind_t kind, offers_t *offers)
{
    static const task_ops_t ops = {
        .start = self_start, .advance = self_advance, .cancel = self_cancel};

    offers->add(offers, &(offer_t){.method = &copy_method,
                                   .ops = &ops,
                                   .provider = &self_iface.component,
                                   .memory_types = (1u << UCC_MEMORY_TYPE_LAST) - 1,
                                   .to = SIZE_MAX});
}

static const tl_iface_t self_iface = {
    .component = {.layer = LAYER_TL,
                  .name = "tl/self",
                  .score = 50,
                  .flags = COMPONENT_FLAG_COLLECTIVES,
                  .method = self_method,
                  .lib_attr = self_lib_attr},
    .context_create = self_context_create,
    .context_destroy = self_context_destroy,
    .team_create = self_team_create,
    .offer = self_offer,
};

COMPONENT_EXPORT(self_iface);
