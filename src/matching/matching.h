/*
 * The matcher of tl.h. Posted receives and unexpected messages are hashed by sender, operation and
 * slot, so neither queue is ever searched. A point-to-point message is also entered without its
 * sender, as is a receive from any source; of two receives that fit a message, the older takes it.
 */
#pragma once

#include "plugin/tl.h"
#include "utils/table.h"

typedef struct matching matching_t;

/* Gives the list of its team's messages that an unexpected one joins, or NULL to discard it. */
typedef tutti_list_t *(*matching_admit_t)(matching_t *matching, const tutti_envelope_t *envelope);

struct matching {
    tutti_matcher_t matcher;
    matching_admit_t admit;
    uint64_t n_receives;
    unsigned n_wildcards;
    tutti_list_t by_age;
    table_t posted, unexpected;
};

void matching_init(matching_t *matching, matching_admit_t admit);
void matching_cleanup(matching_t *matching);
/* Admits the messages of a team again, when it has ended. The list is empty afterwards. */
void matching_disown(matching_t *matching, tutti_list_t *team_messages);
/* Admits unexpected messages again, taking turns, until it has kept a few. */
void matching_audit(matching_t *matching);

/* An empty message that any receive takes. Its signature is left in the transfer's `serial`. */
static inline bool matching_is_note(const tutti_envelope_t *envelope)
{
    return tutti_signature_kind(envelope->signature) == TUTTI_COLL_RECV;
}
