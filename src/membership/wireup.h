/*
 * Introduces the members of an out-of-band channel to each other: who they are, then, unless they
 * have met, their addresses, until one transport is known to work for all of them.
 */
#pragma once

#include "core/context.h"

typedef struct wireup wireup_t;

/* NULL if the channel is usable, or else what is wrong with it. */
const char *wireup_check_channel(const ucc_oob_coll_t *oob);

/* NULL if there is no memory. `note` is any word that the others should learn. */
wireup_t *wireup_new(context_t *context, const ucc_oob_coll_t *oob, uint64_t note);
/* Without the lock, because the channel may re-enter the library. Logs its own errors. */
ucc_status_t wireup_advance(wireup_t *wireup);
/* Under the lock. */
void wireup_free(wireup_t *wireup);

/* Results, by rank in the channel. The key is unique to this exchange. */
tutti_peer_t *const *wireup_members(const wireup_t *wireup);
uint64_t wireup_note(const wireup_t *wireup, tutti_rank_t rank);
uint64_t wireup_key(const wireup_t *wireup);
