/* What ranks send each other: addresses and packets. The parsers trust nothing. */
#pragma once

#include "net/ports.h"

#define PACKET_LEAST_BYTES (4 * KIB)
#define PACKET_MOST_BYTES (1 * MIB)

typedef struct {
    ports_t keepalive;     /* with no ports if there is none */
    uint32_t packet_bytes; /* the most payload that its owner can receive at once */
    uint32_t wire_bytes;
    const void *wire; /* the network library's own address */
} net_address_t;

size_t net_address_size(const net_address_t *address);
void net_address_pack(const net_address_t *address, void *packed);
/* On success, address->wire points into `packed`. */
bool net_address_parse(const void *packed, size_t bytes, net_address_t *address);

typedef enum {
    PACKET_EAGER,      /* a message of `value` bytes, all here */
    PACKET_RTS,        /* a message of `value` bytes, whose start may be here */
    PACKET_RTS_DIRECT, /* likewise, and the rest should come in pieces */
    PACKET_CTS,        /* the RTS has its receive; `tag` is for the pieces, or 0 for packets */
    PACKET_DATA,       /* part of a message after its CTS, at offset `value` */
    PACKET_NOTICE,
    PACKET_BYE,
    PACKET_BYE_SEEN,
    PACKET_KINDS
} packet_kind_t;

typedef struct {
    uint64_t sender;
    uint64_t tag; /* a message's slot */
    uint64_t value;
    uint32_t sequence; /* counts the messages from one rank to another */
    uint32_t credit : 28;
    uint32_t kind : 4;
    uint64_t operation, signature, team_mark; /* of a message */
} packet_header_t;

typedef struct {
    packet_header_t header;
    const void *payload;
    size_t bytes;
} packet_t;

bool packet_parse(const void *data, size_t bytes, packet_t *packet);
