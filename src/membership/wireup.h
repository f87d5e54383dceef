/*
 * Introduces the members of an out-of-band channel to each other: who they are, then, unless they
 * have met, their addresses, until one transport is known to work for all of them.
 */
#pragma once

#include "core/context.h"

typedef enum { ROUND_HELLO, ROUND_LENGTH, ROUND_ADDRESS, ROUND_OUTCOME, ROUND_NONE } round_t;

typedef struct wireup {
    context_t *context;
    ucc_oob_coll_t oob;
    round_t round;
    bool in_flight;
    void *oob_request;
    struct exchange_buffer *buffer;
    size_t bytes; /* of one contribution */

    /* The results: a key that is unique to this exchange, and the rest by rank in the channel. */
    uint64_t key;
    uint64_t *notes;
    tutti_peer_t **members;

    uint16_t *fresh; /* by member: the transports whose endpoints this exchange has made */
    neighbours_t local;
    void *address;
    size_t address_bytes;
    bool needs_network, warned;
} wireup_t;

/* NULL if the channel is usable, or else what is wrong with it. */
const char *wireup_check_channel(const ucc_oob_coll_t *oob);

/* NULL if there is no memory. `note` is any word that the others should learn. */
wireup_t *wireup_new(context_t *context, const ucc_oob_coll_t *oob, uint64_t note);
/* Without the lock, because the channel may re-enter the library. Logs its own errors. */
ucc_status_t wireup_advance(wireup_t *wireup);
/* Under the lock. */
void wireup_free(wireup_t *wireup);
