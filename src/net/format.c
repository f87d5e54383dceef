#include "net/format.h"

#include "plugin/component.h"
#include "plugin/hash.h"

#include <string.h>

/* Seeds the checksum, so that ranks with different protocols refuse each other. */
#define PROTOCOL_VERSION 3

/* An address is a checksum, these fields, and the wire's address. */
#define ADDRESS_FIELD_BYTES offsetof(net_address_t, wire)
#define ADDRESS_HEAD_BYTES (sizeof(uint64_t) + ADDRESS_FIELD_BYTES)

/* Network libraries parse their addresses without a length, so damage must not reach them. */
static uint64_t checksum_of(const unsigned char *packed, size_t bytes)
{
    uint64_t sum = PROTOCOL_VERSION;
    for (size_t i = sizeof sum; i < bytes; i++) {
        sum = tutti_hash_mix(sum, packed[i]);
    }
    return sum;
}

size_t net_address_size(const net_address_t *address)
{
    return ADDRESS_HEAD_BYTES + address->wire_bytes;
}

void net_address_pack(const net_address_t *address, void *packed)
{
    memcpy((char *)packed + sizeof(uint64_t), address, ADDRESS_FIELD_BYTES);
    memcpy((char *)packed + ADDRESS_HEAD_BYTES, address->wire, address->wire_bytes);
    uint64_t sum = checksum_of(packed, net_address_size(address));
    memcpy(packed, &sum, sizeof sum);
}

bool net_address_parse(const void *packed, size_t bytes, net_address_t *address)
{
    if (bytes < ADDRESS_HEAD_BYTES) {
        return false;
    }
    uint64_t sum;
    net_address_t parsed = {.wire = (const char *)packed + ADDRESS_HEAD_BYTES};
    memcpy(&sum, packed, sizeof sum);
    memcpy(&parsed, (const char *)packed + sizeof sum, ADDRESS_FIELD_BYTES);
    if (net_address_size(&parsed) != bytes || !ports_are_valid(&parsed.keepalive) ||
        parsed.wire_bytes == 0 || parsed.packet_bytes < PACKET_LEAST_BYTES ||
        parsed.packet_bytes > PACKET_MOST_BYTES || sum != checksum_of(packed, bytes)) {
        return false;
    }
    *address = parsed;
    return true;
}

/* An offer is these fields, the key and the address. */
#define OFFER_FIELD_BYTES offsetof(offer_t, key)

size_t offer_size(const offer_t *offer)
{
    return OFFER_FIELD_BYTES + offer->key_bytes + offer->address_bytes;
}

void offer_pack(const offer_t *offer, void *packed)
{
    char *key = mempcpy(packed, offer, OFFER_FIELD_BYTES);
    memcpy(mempcpy(key, offer->key, offer->key_bytes), offer->address, offer->address_bytes);
}

bool offer_parse(const void *packed, size_t bytes, offer_t *offer)
{
    if (bytes < OFFER_FIELD_BYTES) {
        return false;
    }
    memcpy(offer, packed, OFFER_FIELD_BYTES);
    if (offer_size(offer) != bytes || offer->key_bytes > OFFER_KEY_MOST_BYTES ||
        offer->address_bytes == 0 || offer->generation == 0) {
        return false;
    }
    offer->key = (const char *)packed + OFFER_FIELD_BYTES;
    offer->address = (const char *)offer->key + offer->key_bytes;
    return true;
}

bool packet_parse(const void *data, size_t bytes, packet_t *packet)
{
    if (bytes < sizeof packet->header) {
        return false;
    }
    memcpy(&packet->header, data, sizeof packet->header);
    packet->payload = (const char *)data + sizeof packet->header;
    packet->bytes = bytes - sizeof packet->header;
    switch (packet->header.kind) {
    case PACKET_EAGER:
        return packet->bytes == packet->header.value;
    case PACKET_RTS:
    case PACKET_RTS_DIRECT:
        return packet->bytes <= packet->header.value;
    case PACKET_OFFER:
        return packet->header.value > 0 &&
               offer_parse(packet->payload, packet->bytes, &(offer_t){0});
    case PACKET_DATA:
        return packet->header.value <= UINT64_MAX - packet->bytes;
    case PACKET_NOTICE:
        return packet->bytes <= TUTTI_NOTICE_MAX_BYTES;
    default:
        return packet->header.kind < PACKET_KINDS && packet->bytes == 0;
    }
}
