/*
 * Opening a wire, which may wait until a team needs it. Its address then comes too late for the
 * context's exchange, so the lifeline gives it to whoever connects. Only a team's first few
 * messages have to ask: the core passes the other addresses along with them.
 */
#include "components/tl/net/internal.h"
#include "utils/clock.h"

#include <stdlib.h>
#include <string.h>

#define MOST_LOOKUPS 16              /* at once, as each takes descriptors */
#define LOOKUP_TURN_NS NS_PER_SECOND /* while others wait for one */
#define LOOKUP_PAUSE_NS (20 * NS_PER_MS)

typedef struct {
    uint64_t owner; /* since one of a peer's IP addresses may lead to another machine */
    char packed[sizeof(uint64_t) + sizeof(net_address_t) + NET_LATE_ADDRESS_BYTES];
} answer_t;

net_address_t context_address(const net_context_t *context)
{
    bool is_open = context->stage == NET_OPEN;
    return (net_address_t){.lifeline = context->listener.address,
                           .packet_bytes = context->setup.packet_bytes,
                           .wire_bytes = is_open ? context->setup.address_bytes : 0,
                           .wire = is_open ? context->setup.address : ""};
}

static ucc_status_t receives_post(net_context_t *context)
{
    for (unsigned i = 0; i < context->setup.n_receives; i++) {
        net_op_t *op = net_op_for_packet(context);
        if (!op) {
            return UCC_ERR_NO_MEMORY;
        }
        op_submit(op, NET_RECV_PACKET);
    }
    return UCC_OK;
}

ucc_status_t net_open(tl_context_t *base)
{
    net_context_t *context = container_of(base, net_context_t, base);
    if (context->stage != NET_UNOPENED) {
        return context->stage == NET_OPEN ? UCC_OK : UCC_ERR_NO_RESOURCE;
    }
    const net_wire_t *wire = context->setup.wire;
    ucc_status_t status =
        wire->open && !wire->open(context) ? UCC_ERR_NO_RESOURCE : receives_post(context);
    context->stage = status == UCC_OK ? NET_OPEN : NET_UNUSABLE;
    if (status == UCC_OK) {
        ops_flush(context);
    }
    return status;
}

/* An answer without a wire's address says that there will be none. */
void lookups_answer(net_context_t *context)
{
    net_address_t address = context_address(context);
    answer_t answer = {.owner = hash_mix(0, context->id)};
    net_address_pack(&address, answer.packed);
    lifeline_sweep(&context->listener, &answer,
                   offsetof(answer_t, packed) + net_address_size(&address));
}

void lookup_end(net_link_t *link)
{
    link->context->n_lookups -= link->lookup.dialled_at != 0;
    lifeline_drop(&link->lookup);
}

bool link_set_address(net_link_t *link, net_address_t address)
{
    if (link->address.wire) {
        return true;
    }
    void *wire = address.wire_bytes ? malloc(address.wire_bytes) : NULL;
    if (address.wire_bytes && !wire) {
        return false;
    }
    address.wire = wire ? memcpy(wire, address.wire, address.wire_bytes) : NULL;
    link->address = address;
    lookup_end(link);
    return true;
}

static const char *lookup_begin(net_link_t *link, uint64_t now)
{
    net_context_t *context = link->context;
    if (now < link->next_lookup || context->n_lookups == MOST_LOOKUPS) {
        return NULL;
    }
    context->n_lookups++;
    return lifeline_dial(&link->lookup, &context->listener.address, &link->address.lifeline, now)
               ? NULL
               : "no TCP connection to it can be made, to ask for its address; UCC_LIFELINE=n "
                 "does without";
}

const char *lookup_advance(net_link_t *link)
{
    uint64_t now = clock_now();
    if (link->lookup.dialled_at == 0) {
        return lookup_begin(link, now);
    }
    const size_t head = offsetof(answer_t, packed);
    answer_t answer;
    net_address_t address;
    for (size_t bytes; (bytes = lifeline_read(&link->lookup, &answer, sizeof answer)) > 0;) {
        if (bytes > head && answer.owner == hash_mix(0, link->id) &&
            net_address_parse(answer.packed, bytes - head, &address)) {
            log_debug("peer %016llx gave its address", (unsigned long long)link->id);
            return address.wire_bytes == 0           ? "it cannot open its network endpoint"
                   : link_set_address(link, address) ? NULL
                                                     : "out of memory for its address";
        }
    }
    if (link->lookup.n_fds == 0 && link->lookup.refused) {
        return "its process has ended";
    }
    if (link->lookup.n_fds == 0 || (link->context->n_lookups == MOST_LOOKUPS &&
                                    now - link->lookup.dialled_at > LOOKUP_TURN_NS)) {
        lookup_end(link);
        link->next_lookup = now + LOOKUP_PAUSE_NS;
    }
    return NULL;
}
