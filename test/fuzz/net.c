/* Fuzzes the parsers of network addresses, packets and device lists. */
// sources: src/net/format.c src/topo/nic.c
// seeds: mlx5_0:1,eth0 all
#include "net/format.h"
#include "topo/nic.h"
#include "topo/rails.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* For nic.c, whose parser never asks about this host's devices. */
const rail_t *rail_find(const char *name)
{
    return NULL;
}

static void check_address(const uint8_t *data, size_t size)
{
    net_address_t address;
    if (net_address_parse(data, size, &address)) {
        assert((const uint8_t *)address.wire + address.wire_bytes == data + size);
        assert(address.keepalive.count <= PORTS_MAX);
        assert(address.packet_bytes >= PACKET_LEAST_BYTES);
        assert(address.packet_bytes <= PACKET_MOST_BYTES);
    }
}

/* No fuzzer guesses a checksum, so the input also serves as the fields of a sealed address. */
static void check_sealed_address(const uint8_t *data, size_t size)
{
    const size_t fields = offsetof(net_address_t, wire);
    if (size < fields) {
        return;
    }
    net_address_t address = {.wire = data + fields};
    memcpy(&address, data, fields);
    address.wire_bytes = size - fields;
    uint8_t *packed = malloc(net_address_size(&address));
    if (packed) {
        net_address_pack(&address, packed);
        check_address(packed, net_address_size(&address));
    }
    free(packed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_address(data, size);
    check_sealed_address(data, size);
    packet_t packet;
    if (packet_parse(data, size, &packet)) {
        assert((const uint8_t *)packet.payload + packet.bytes == data + size);
        assert(packet.header.kind < PACKET_KINDS);
        assert(packet.header.kind > PACKET_RTS_DIRECT || packet.bytes <= packet.header.value);
    }
    offer_t offer;
    if (offer_parse(data, size, &offer)) {
        assert((const uint8_t *)offer.address + offer.address_bytes == data + size);
        assert(offer.key_bytes <= OFFER_KEY_MOST_BYTES);
    }
    char *text = strndup((const char *)data, size);
    if (text && nic_is_named(text, "eth0")) {
        assert(strstr(text, "eth0"));
    }
    free(text);
    return 0;
}
