/*
 * A GPU transport on the interface of 0.1 that moves no data. It passes a bcast on at once, and
 * holds any other collective until it is withdrawn.
 */
#include "components/tl/device.h"

static const method_t method = {"wait", DEVICE_COLLS, "hands every collective back"};
static const tl_iface_t waiter_iface;

static bool *is_withdrawn(task_t *task)
{
    return (bool *)task->state;
}

static bool takes(const offer_t *offer, const device_call_t *call, const coll_t *coll,
                  const coll_buffer_t *side)
{
    return side_extent(coll, side).bytes > 0;
}

static ucc_status_t begin(task_t *task, device_call_t *call)
{
    fprintf(stderr, "waiter: begin on GPU %d, watched %d\n", call->stream.device, call->watched);
    *is_withdrawn(task) = false;
    return task->coll.kind == COLL_BCAST ? DEVICE_PASS : UCC_INPROGRESS;
}

static ucc_status_t advance(task_t *task)
{
    return *is_withdrawn(task) ? DEVICE_TO_HOST : UCC_INPROGRESS;
}

static void withdraw(task_t *task)
{
    fprintf(stderr, "waiter: withdrawn\n");
    *is_withdrawn(task) = true;
}

static const method_t *method_at(unsigned index)
{
    return index == 0 ? &method : NULL;
}

static ucc_status_t team_create(tl_context_t *context, const group_t *group, void **team)
{
    return (*team = malloc(1)) ? UCC_OK : UCC_ERR_NO_MEMORY;
}

static void offer(void *team, coll_kind_t kind, offers_t *offers)
{
    static const device_ops_t ops = {.task.advance = advance,
                                     .needs_watching = true,
                                     .takes = takes,
                                     .begin = begin,
                                     .withdraw = withdraw};
    device_offer(&waiter_iface, &ops, team, kind, offers);
}

static const tl_iface_t waiter_iface = {
    .component = {.layer = LAYER_TL,
                  .name = "tl/waiter",
                  .score = 90,
                  .flags = COMPONENT_FLAG_COLLECTIVES,
                  .method = method_at},
    .context_create = device_context_create,
    .context_destroy = device_context_destroy,
    .team_create = team_create,
    .team_destroy = free,
    .offer = offer,
};

COMPONENT_EXPORT(waiter_iface);
