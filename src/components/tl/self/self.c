/* tl/self: with one rank, every collective is a copy or nothing. */
#include "plugin/tl.h"
#include "schedule/mover.h"

#include <stdlib.h>

static ucc_status_t self_advance(tutti_task_t *task)
{
    return mover_test((mover_t *)task->state);
}

static void self_cancel(tutti_task_t *task)
{
    mover_cancel((mover_t *)task->state);
}

static ucc_status_t self_start(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    tutti_block_t from = tutti_coll_block(coll, &coll->src, 0),
                  to = tutti_coll_block(coll, &coll->dst, 0);
    const char *src = tutti_coll_address(&coll->src, from.offset);
    char *dst = tutti_coll_address(&coll->dst, to.offset);
    mover_t *mover = (mover_t *)task->state;

    mover_init(mover, tutti_coll_work_memory(coll));
    ucc_status_t status = mover_copy(mover, dst, src, to.bytes);
    return status == UCC_OK ? self_advance(task) : status;
}

static const tutti_tl_iface_t self_iface;
static const tutti_method_t copy_method = {"copy", TUTTI_COLLS_ALL, "copies the rank's own data"};

static const tutti_method_t *self_method(unsigned index)
{
    return index == 0 ? &copy_method : NULL;
}

static void self_lib_attr(tutti_component_lib_attr_t *attr)
{
    attr->max_team_size = 1;
}

static ucc_status_t self_context_create(const tutti_tl_params_t *params,
                                        tutti_tl_context_t **context)
{
    *context = calloc(1, sizeof **context);
    return *context ? UCC_OK : UCC_ERR_NO_MEMORY;
}

static void self_context_destroy(tutti_tl_context_t *context)
{
    free(context);
}

static ucc_status_t self_team_create(tutti_tl_context_t *context, const tutti_group_t *group,
                                     void **team)
{
    *team = NULL;
    return UCC_OK;
}

static void self_offer(void *team, tutti_coll_kind_t kind, tutti_offers_t *offers)
{
    static const tutti_task_ops_t ops = {
        .start = self_start, .advance = self_advance, .cancel = self_cancel};

    offers->add(offers, &(tutti_offer_t){.method = &copy_method,
                                         .ops = &ops,
                                         .provider = &self_iface.component,
                                         .memory_types = (1u << UCC_MEMORY_TYPE_LAST) - 1,
                                         .to = SIZE_MAX});
}

static const tutti_tl_iface_t self_iface = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/self",
                  .score = 50,
                  .flags = TUTTI_COMPONENT_FLAG_COLLECTIVES,
                  .method = self_method,
                  .lib_attr = self_lib_attr},
    .context_create = self_context_create,
    .context_destroy = self_context_destroy,
    .team_create = self_team_create,
    .offer = self_offer,
};

TUTTI_COMPONENT_EXPORT(self_iface);
