#include "core/team/introduction.h"

#include "core/failure/failure.h"
#include "core/wireup/address.h"

#include <stdlib.h>
#include <string.h>

ucc_status_t introduction_open(team_t *team)
{
    for (rank_t rank = 0; rank < team->size; rank++) {
        const tl_endpoint_t *route = context_route(team->context, team->group->peers[rank]);
        tl_context_t *tl = route ? route->context : NULL;
        if (tl && tl->iface->component.flags & COMPONENT_FLAG_OPENS_LATE &&
            tl->iface->open(tl) != UCC_OK) {
            return team_fail(team, UCC_ERR_NO_RESOURCE, NULL,
                             "creation of team %u: rank %u cannot open %s, which logs why",
                             team->number, team->rank, tl->iface->component.name);
        }
    }
    return UCC_OK;
}

bool introduction_is_needed(const team_t *team)
{
    for (rank_t rank = 0; rank < team->size; rank++) {
        const peer_t *peer = team->group->peers[rank];
        const tl_endpoint_t *route = context_route(team->context, peer);
        if (route && peer_known(peer)->stranger >> route->context->index & 1) {
            return true;
        }
    }
    return false;
}

ucc_status_t introduction_begin(const team_t *team, size_t bytes, char **addresses)
{
    void *own;
    size_t own_bytes;
    ucc_status_t status = address_pack(team->context, &own, &own_bytes);

    if (status != UCC_OK) {
        return status;
    }
    /* Another team may have opened a transport since `bytes` was agreed; peers can still ask. */
    *addresses = calloc(team->size, bytes);
    if (*addresses && own_bytes <= bytes) {
        memcpy(*addresses, own, own_bytes);
    }
    free(own);
    return *addresses ? UCC_OK : UCC_ERR_NO_MEMORY;
}

ucc_status_t introduction_end(team_t *team, size_t bytes, const char *addresses)
{
    for (rank_t i = 1; i < team->size; i++) {
        peer_t *peer = team->group->peers[(team->rank + team->size - i) % team->size];
        tl_endpoint_t *route = context_route(team->context, peer);
        tl_context_t *tl = route->context;
        const void *part;
        size_t part_bytes;

        if (!(peer_known(peer)->stranger >> tl->index & 1) ||
            address_find(addresses + i * bytes, bytes, component_code(&tl->iface->component), &part,
                         &part_bytes) != UCC_OK) {
            continue;
        }
        ucc_status_t status = tl->iface->endpoint_create(tl, peer, part, part_bytes, &route);
        if (status != UCC_OK) {
            return status;
        }
        peer_known(peer)->stranger ^= 1u << tl->index;
    }
    return UCC_OK;
}
