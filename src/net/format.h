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
    PACKET_OFFER,      /* a message of `value` bytes that the receiver may read; see bulk.h */
    /* The receive is there, and has read `value` bytes; `tag` is for pieces, or 0 for packets. */
    PACKET_CTS,
    PACKET_DATA,     /* part of a message after its CTS, at offset `value` */
    PACKET_CONFIRM,  /* what the receiver read was the message */
    PACKET_WITHDRAW, /* read no more of the offer with number `value` */
    PACKET_RELEASE,  /* no more of the offer will be read */
    PACKET_NOTICE,
    PACKET_PING,
    PACKET_PONG,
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

#define OFFER_KEY_MOST_BYTES 512

/* The payload of PACKET_OFFER. */
typedef struct {
    uint64_t number;     /* counts its sender's offers, from 1 */
    uint64_t source;     /* the buffer's address, as reads name it */
    uint32_t generation; /* counts its sender's bulk endpoints, from 1 */
    uint32_t on_gpu, key_bytes, address_bytes;
    const void *key, *address; /* the network library's, for the buffer and for the endpoint */
} offer_t;

size_t offer_size(const offer_t *offer);
void offer_pack(const offer_t *offer, void *packed);
/* On success, the offer points into `packed`. */
bool offer_parse(const void *packed, size_t bytes, offer_t *offer);
