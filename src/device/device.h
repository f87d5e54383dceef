/*
 * Collectives with a buffer that is not in host memory. Another rank may pass host memory to the
 * same collective, and then runs the host's algorithm without asking anyone. So that algorithm is
 * the fallback for all. A route is any other way to run, and is taken only if all ranks take it.
 */
#pragma once

#include "core/request.h"
#include "plugin/device.h"

#define DEVICE_MAX_ROUTES 4

typedef struct {
    const tutti_offer_t *offers[DEVICE_MAX_ROUTES]; /* best first */
    unsigned count;
} routes_t;

/* Takes the place of select_prepare() for such a task, a request's own or a child. */
ucc_status_t device_prepare(tutti_task_t *task);

/* The routes worth trying, whatever the buffers are. `watched` is tutti_device_call_t's. */
ucc_status_t routes_find(const tutti_task_t *task, ucc_memory_type_t type, bool watched,
                         routes_t *routes);

/* NULL for an offer that takes host memory too. */
static inline const tutti_device_ops_t *offer_device_ops(const tutti_offer_t *offer)
{
    return offer->memory_types & 1u << UCC_MEMORY_TYPE_HOST
               ? NULL
               : container_of(offer->ops, tutti_device_ops_t, task);
}

static inline bool route_is_usable(const tutti_offer_t *offer)
{
    const tutti_device_ops_t *ops = offer_device_ops(offer);
    return !ops || !ops->usable || ops->usable(offer);
}
