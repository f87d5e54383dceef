#include "core/select.h"
#include "device/device.h"

static bool is_tuned_up(const candidate_t *candidate)
{
    return candidate->named || candidate->score > candidate->offer->provider->score;
}

/*
 * Offers for device memory come before any other, whatever the default scores, unless a TUNE rule
 * has put that one ahead. Of the others, only the best counts, and only if it is not the host's
 * choice.
 */
static ucc_status_t routes_rank(const tutti_task_t *task, ucc_memory_type_t type, bool watched,
                                routes_t *routes)
{
    candidate_t candidates[SELECT_MAX_OFFERS];
    const tutti_offer_t *general = NULL;
    unsigned count = 0;
    size_t last_bytes;
    ucc_status_t status = select_rank(task->group, task->coll.kind, type, task->coll.total_bytes,
                                      candidates, &count, &last_bytes);

    routes->count = 0;
    for (unsigned i = 0; i < count && candidates[i].standing == STANDING_WANTED; i++) {
        const tutti_offer_t *offer = candidates[i].offer;
        const tutti_device_ops_t *ops = offer_device_ops(offer);
        if (!ops && !general) {
            general = offer;
            if (is_tuned_up(&candidates[i])) {
                break;
            }
        } else if (ops && routes->count < DEVICE_MAX_ROUTES && route_is_usable(offer) &&
                   (watched || !ops->needs_watching) &&
                   (!ops->accepts || ops->accepts(offer, task))) {
            routes->offers[routes->count++] = offer;
        }
    }
    /* Two offers that wait for the other ranks in different ways must not follow each other. */
    if (general && watched && routes->count == 0 && general->memory_types >> type & 1 &&
        general != select_best(task->group, &task->coll, UCC_MEMORY_TYPE_HOST)) {
        routes->offers[routes->count++] = general;
    }
    return status;
}

/* Ranks with different kinds of device memory must not wait for each other on different routes. */
ucc_status_t routes_find(const tutti_task_t *task, ucc_memory_type_t type, bool watched,
                         routes_t *routes)
{
    ucc_status_t status = routes_rank(task, UCC_MEMORY_TYPE_CUDA, watched, routes);
    routes_t own = {0};

    if (status == UCC_OK && type != UCC_MEMORY_TYPE_CUDA && routes->count) {
        status = routes_rank(task, type, watched, &own);
        routes->count = own.count && own.offers[0] == routes->offers[0] ? routes->count : 0;
    }
    return status;
}
