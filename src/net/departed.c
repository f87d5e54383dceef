/* Releases the links to peers that are gone for good, once the wire has finished with them. */
#include "net/internal.h"

#include <stdlib.h>

static bool link_is_proven_gone(net_link_t *link)
{
    return link->left || link->health == TUTTI_PEER_DEAD ||
           link_probe(link, false) == KEEPALIVE_DEAD;
}

static bool link_is_in_use(const net_link_t *link)
{
    return link->n_ops > 0 || link->n_piece_receives > 0;
}

/*
 * libfabric's rxm never ends a send that a dead peer was to fetch. Nobody can read those buffers
 * now, so only the operations' records stay, and the wire's connection. The link goes too if it
 * can: among small blocks that stay, the allocator cannot reuse the holes that large ones leave.
 */
static void link_write_off(net_link_t *link)
{
    bool detaches = link->context->setup.wire->keeps_no_link;

    tutti_list_for_each(member, &link->context->ops) {
        net_op_t *op = container_of(member, net_op_t, member);
        if (op->link == link && op->posted && op->action == NET_SEND_PACKET && !op->registration &&
            !link->context->setup.pins) {
            free(op->data);
            op->data = NULL;
            op->link = detaches ? NULL : link;
            link->n_ops -= detaches;
        }
    }
    link->connected &= !detaches;
}

static void link_release(net_link_t *link)
{
    net_context_t *context = link->context;

    if (link->connected && context->setup.wire->disconnect) {
        context->setup.wire->disconnect(link);
    }
    bulk_disconnect(link);
    context->n_met -= link->met;
    table_remove(&context->links_by_id, &link->id);
    tutti_list_remove(&link->member);
    tutti_list_remove(&link->streaming);
    link_destroy(link);
}

COLD void release_departed(net_context_t *context)
{
    tutti_list_for_each_safe(member, &context->links) {
        net_link_t *link = container_of(member, net_link_t, member);
        if (!link->base.departed) {
            continue;
        }
        if (link_is_in_use(link)) {
            if (!link->met || !link_is_proven_gone(link)) {
                continue;
            }
            link_write_off(link);
        }
        context->n_departed--;
        if (link_is_in_use(link)) { /* until the context ends */
            link_unwatch(link);
            link->base.departed = false;
        } else {
            link_release(link);
        }
    }
}

/* Unless its peer has departed, the link stays, for net_context_leave. */
void net_endpoint_destroy(tutti_tl_endpoint_t *endpoint)
{
    net_link_t *link = container_of(endpoint, net_link_t, base);

    endpoint->peer = NULL;
    if (endpoint->departed) {
        net_link_break(link, "the peer has departed");
        link->context->n_departed++;
        ops_flush(link->context);
        release_departed(link->context);
    }
}
