#include "matching/matching.h"

#define KEPT_IN_AN_AUDIT 16

static matching_t *matching_of(tutti_matcher_t *matcher)
{
    return container_of(matcher, matching_t, matcher);
}

/* The endpoint is NULL for any source. */
static uint64_t key_of(const tutti_tl_endpoint_t *endpoint, uint64_t operation, uint64_t slot)
{
    return tutti_hash_mix(tutti_hash_mix(operation, slot), (uintptr_t)endpoint);
}

static bool is_point_to_point(const tutti_envelope_t *envelope)
{
    return tutti_coll_kind_is_message(tutti_signature_kind(envelope->signature)) &&
           envelope->slot == 0;
}

/* ---- Unexpected messages ---- */

static tutti_unexpected_t *find_message(tutti_matcher_t *matcher,
                                        const tutti_tl_endpoint_t *endpoint, uint64_t operation,
                                        uint64_t slot)
{
    if (endpoint && endpoint->n_unexpected == 0) {
        return NULL;
    }
    tutti_keyed_link_t *entry =
        table_find(&matching_of(matcher)->unexpected, key_of(endpoint, operation, slot), NULL);
    return !entry     ? NULL
           : endpoint ? container_of(entry, tutti_unexpected_t, by_source)
                      : container_of(entry, tutti_unexpected_t, by_tag);
}

static void remove_message(tutti_matcher_t *matcher, tutti_unexpected_t *message)
{
    table_remove(&matching_of(matcher)->unexpected, &message->by_source);
    if (is_point_to_point(&message->envelope)) {
        table_remove(&matching_of(matcher)->unexpected, &message->by_tag);
    }
    tutti_list_remove(&message->by_age);
    tutti_list_remove(&message->by_team);
    message->envelope.endpoint->n_unexpected--;
}

static void discard_message(matching_t *matching, tutti_unexpected_t *message)
{
    remove_message(&matching->matcher, message);
    message->envelope.endpoint->context->iface->discard(message);
}

/* Returns whether the message stays. */
static bool admit_message(matching_t *matching, tutti_unexpected_t *message)
{
    tutti_list_t *team_messages = matching->admit(matching, &message->envelope);

    if (!team_messages) {
        discard_message(matching, message);
        return false;
    }
    tutti_list_remove(&message->by_team);
    tutti_list_append(team_messages, &message->by_team);
    return true;
}

static void keep_message(tutti_matcher_t *matcher, tutti_unexpected_t *message)
{
    matching_t *matching = matching_of(matcher);
    const tutti_envelope_t *envelope = &message->envelope;

    table_insert(&matching->unexpected, &message->by_source,
                 key_of(envelope->endpoint, envelope->operation, envelope->slot));
    if (is_point_to_point(envelope)) {
        table_insert(&matching->unexpected, &message->by_tag, key_of(NULL, envelope->operation, 0));
    }
    tutti_list_append(&matching->by_age, &message->by_age);
    tutti_list_init(&message->by_team);
    envelope->endpoint->n_unexpected++;
    admit_message(matching, message);
}

static void forget_endpoint(tutti_matcher_t *matcher, const tutti_tl_endpoint_t *endpoint)
{
    matching_t *matching = matching_of(matcher);

    for (tutti_list_t *link = matching->by_age.next; endpoint->n_unexpected;) {
        tutti_unexpected_t *message = container_of(link, tutti_unexpected_t, by_age);
        link = link->next;
        if (message->envelope.endpoint == endpoint) {
            discard_message(matching, message);
        }
    }
}

void matching_disown(matching_t *matching, tutti_list_t *team_messages)
{
    while (!tutti_list_is_empty(team_messages)) {
        admit_message(matching, container_of(team_messages->next, tutti_unexpected_t, by_team));
    }
}

void matching_audit(matching_t *matching)
{
    size_t turns = size_min(matching->unexpected.count, KEPT_IN_AN_AUDIT);

    while (turns && !tutti_list_is_empty(&matching->by_age)) {
        tutti_list_t *oldest = matching->by_age.next;
        tutti_list_remove(oldest);
        tutti_list_append(&matching->by_age, oldest);
        turns -= admit_message(matching, container_of(oldest, tutti_unexpected_t, by_age));
    }
}

/* ---- Receives ---- */

/* False if the two do not fit, which fails the receive. */
static bool accept_message(tutti_transfer_t *transfer, const tutti_envelope_t *envelope)
{
    const tutti_task_t *task = transfer->task;
    const tutti_peer_t *peer = envelope->endpoint->peer;
    bool is_message = task->coll.kind == TUTTI_COLL_RECV;

    transfer->endpoint = envelope->endpoint;
    if (is_message) {
        tutti_services->task_matched(task);
        transfer->bytes =
            task->coll.in_place ? size_min(envelope->bytes, transfer->bytes) : transfer->bytes;
        transfer->serial = 0;
        if (unlikely(matching_is_note(envelope))) {
            transfer->bytes = 0;
            transfer->serial = envelope->signature;
        }
    }
    if (unlikely(!is_message && envelope->signature != task->signature)) {
        transfer->status = tutti_services->task_mismatch(task, peer, envelope->signature);
    } else if (unlikely(envelope->bytes != transfer->bytes)) {
        transfer->status =
            tutti_services->task_wrong_length(task, peer, envelope->bytes, transfer->bytes);
    } else {
        return true;
    }
    tutti_list_remove(&transfer->link);
    return false;
}

static void count_posted(matching_t *matching, const tutti_transfer_t *transfer, int change)
{
    if (likely(transfer->endpoint)) {
        transfer->endpoint->n_posted += change;
    } else {
        matching->n_wildcards += change;
        matching->matcher.n_listeners += change;
    }
}

static void post_receive(tutti_matcher_t *matcher, tutti_transfer_t *transfer)
{
    matching_t *matching = matching_of(matcher);
    uint64_t operation = transfer->task->operation;
    tutti_unexpected_t *message =
        find_message(matcher, transfer->endpoint, operation, transfer->slot);

    transfer->status = UCC_INPROGRESS;
    if (!message) {
        transfer->serial = matching->n_receives++;
        table_insert(&matching->posted, &transfer->entry,
                     key_of(transfer->endpoint, operation, transfer->slot));
        count_posted(matching, transfer, 1);
    } else if (accept_message(transfer, &message->envelope)) {
        remove_message(matcher, message);
        transfer->endpoint->context->iface->deliver(transfer, message);
    }
}

static void withdraw_receive(tutti_matcher_t *matcher, tutti_transfer_t *transfer)
{
    table_remove(&matching_of(matcher)->posted, &transfer->entry);
    count_posted(matching_of(matcher), transfer, -1);
}

static tutti_transfer_t *find_receive(const matching_t *matching,
                                      const tutti_tl_endpoint_t *endpoint,
                                      const tutti_envelope_t *envelope)
{
    tutti_keyed_link_t *entry =
        table_find(&matching->posted, key_of(endpoint, envelope->operation, envelope->slot), NULL);
    return entry ? container_of(entry, tutti_transfer_t, entry) : NULL;
}

static tutti_transfer_t *match_arrival(tutti_matcher_t *matcher, const tutti_envelope_t *envelope)
{
    matching_t *matching = matching_of(matcher);
    tutti_transfer_t *transfer =
        envelope->endpoint->n_posted ? find_receive(matching, envelope->endpoint, envelope) : NULL;

    if (unlikely(matching->n_wildcards) && is_point_to_point(envelope)) {
        tutti_transfer_t *wildcard = find_receive(matching, NULL, envelope);
        if (wildcard && (!transfer || wildcard->serial < transfer->serial)) {
            transfer = wildcard;
        }
    }
    if (!transfer) {
        return NULL;
    }
    withdraw_receive(matcher, transfer);
    return accept_message(transfer, envelope) ? transfer : NULL;
}

void matching_init(matching_t *matching, matching_admit_t admit)
{
    *matching = (matching_t){{0, post_receive, withdraw_receive, match_arrival, keep_message,
                              find_message, remove_message, forget_endpoint},
                             admit};
    tutti_list_init(&matching->by_age);
    table_init(&matching->posted);
    table_init(&matching->unexpected);
}

void matching_cleanup(matching_t *matching)
{
    table_clear(&matching->posted);
    table_clear(&matching->unexpected);
}
