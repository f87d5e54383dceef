/* What tl/tcp's ranks send each other. Both parsers trust nothing. */
#pragma once

#include "net/ports.h"

#define TCP_VERSION 0x74637001u
#define TCP_FRAME_BYTES MIB              /* the most payload */
#define TCP_RAIL_FRAME_BYTES (256 * KIB) /* the most where a message can be spread over rails */
#define TCP_CREDIT_BYTES (2 * MIB + 64 * KIB) /* what may be sent that no receive has asked for */

typedef struct {
    uint64_t version;
    ports_t ports;
} tcp_address_t;

typedef enum {
    FRAME_HELLO,      /* `value` is the sender's id, and `sequence` the version */
    FRAME_RAIL_HELLO, /* likewise, from a further connection that will carry only DATA */
    FRAME_OPEN,       /* this is the pair's main connection */
    FRAME_MESSAGE,    /* of `value` bytes; unless all are here, it is an RTS */
    FRAME_CTS,        /* the message with this sequence number has its receive */
    FRAME_DATA,       /* its bytes from offset `value` on */
    FRAME_NOTICE,
    FRAME_GIVE_UP, /* the sender lives, but has found the link cut */
    FRAME_BYE,
} frame_kind_t;

/* Followed by `bytes` of payload. */
typedef struct {
    uint32_t kind, bytes;
    uint32_t credit; /* that the receiver gets back */
    uint32_t sequence, slot, team_mark;
    uint64_t value;
    union {
        struct {
            uint64_t operation, signature;
        };
        uint64_t secret[2]; /* in a hello: the receiver's */
    };
} frame_t;

static inline bool frame_is_valid(const frame_t *frame)
{
    switch (frame->kind) {
    case FRAME_MESSAGE:
        return frame->bytes <= TCP_FRAME_BYTES && frame->bytes <= frame->value;
    case FRAME_DATA:
        return frame->bytes <= TCP_FRAME_BYTES && frame->value <= UINT64_MAX - frame->bytes;
    case FRAME_NOTICE:
        return frame->bytes <= TUTTI_NOTICE_MAX_BYTES;
    default:
        return frame->kind <= FRAME_BYE && frame->bytes == 0;
    }
}

/* A message without payload is free, so that there is always a way to send. */
static inline uint32_t frame_cost(const frame_t *frame)
{
    return frame->bytes ? frame->bytes + 256 : 0;
}

static inline bool tcp_address_is_valid(const tcp_address_t *address)
{
    return address->version == TCP_VERSION && address->ports.count > 0 &&
           ports_are_valid(&address->ports);
}
