#include "membership/wireup.h"

#include "core/own_cores.h"
#include "membership/address.h"
#include "membership/membership.h"
#include "topo/place.h"

#include <stdlib.h>
#include <string.h>

#define WIRE_VERSION 0x74757404u

typedef struct {
    uint32_t version;
    tutti_rank_t context_rank;
    uint64_t id, job, nonce, note;
    tutti_place_t place;
    int64_t board_id;
    network_t network;
} hello_t;

/* Whom a rank reaches with each of its transports; a zero code ends the list. */
typedef struct {
    struct {
        uint32_t code;
        uint16_t broken; /* an endpoint could not be made, so nobody may use it with this rank */
        uint16_t reaches_all;
    } tls[TUTTI_CONTEXT_MAX_TLS];
    uint16_t has_more;      /* networks to try */
    uint16_t needs_network; /* or else it has tried none */
} outcome_t;

typedef struct exchange_buffer {
    struct exchange_buffer *next_abandoned;
    char contributions[]; /* everyone's, then this rank's */
} exchange_buffer_t;

static void *contribution(const wireup_t *wireup, tutti_rank_t rank)
{
    return wireup->buffer->contributions + rank * wireup->bytes;
}

/* Sets up an allgather of `bytes` each, of which this rank's start with `mine`. */
static ucc_status_t begin_round(wireup_t *wireup, round_t round, const void *mine,
                                size_t mine_bytes, size_t bytes)
{
    free(wireup->buffer);
    wireup->buffer =
        calloc(1, sizeof *wireup->buffer + ((size_t)wireup->oob.n_oob_eps + 1) * bytes);
    if (!wireup->buffer) {
        return UCC_ERR_NO_MEMORY;
    }
    wireup->round = round;
    wireup->bytes = bytes;
    memcpy(contribution(wireup, wireup->oob.n_oob_eps), mine, mine_bytes);
    return UCC_INPROGRESS;
}

static ucc_status_t begin_attempt(wireup_t *wireup, bool with_network)
{
    if (with_network) {
        wireup->needs_network = true;
        transports_open_network(wireup->context, &wireup->local);
    }
    free(wireup->address);
    wireup->address = NULL;
    ucc_status_t status = address_pack(wireup->context, &wireup->address, &wireup->address_bytes);
    if (status != UCC_OK) {
        return status;
    }
    uint64_t length = wireup->address_bytes;
    return begin_round(wireup, ROUND_LENGTH, &length, sizeof length, sizeof length);
}

/* ---- Who is there ---- */

static tutti_peer_t *find_or_add_peer(context_t *context, tutti_rank_t n_earlier,
                                      const hello_t *hello)
{
    for (tutti_rank_t i = 0; i < n_earlier; i++) {
        if (context->peers[i]->id == hello->id) {
            return context->peers[i];
        }
    }
    known_peer_t *known = &context->self;
    if (hello->id != known->peer.id) {
        known = calloc(1, sizeof *known);
        if (!known) {
            return NULL;
        }
        known->peer.id = hello->id;
        peer_watch(&known->peer)->board_id = (int)hello->board_id;
        known->peer.place = hello->place;
        known->peer.place.host_name[sizeof hello->place.host_name - 1] = '\0';
    }
    return context->peers[context->n_peers++] = &known->peer;
}

static ucc_status_t add_peers(wireup_t *wireup, const hello_t *hellos)
{
    context_t *context = wireup->context;
    tutti_rank_t n_earlier = context->n_peers;
    tutti_peer_t **peers =
        reallocarray(context->peers, (size_t)n_earlier + wireup->oob.n_oob_eps, sizeof *peers);

    if (!peers) {
        return UCC_ERR_NO_MEMORY;
    }
    context->peers = peers;
    for (tutti_rank_t rank = 0; rank < wireup->oob.n_oob_eps; rank++) {
        wireup->members[rank] = find_or_add_peer(context, n_earlier, &hellos[rank]);
        if (!wireup->members[rank]) {
            return UCC_ERR_NO_MEMORY;
        }
    }
    return UCC_OK;
}

/* Counts the members on this host, and notes whether they outnumber their CPUs. */
static void survey_host(wireup_t *wireup)
{
    place_census_t census = {0};

    for (tutti_rank_t rank = 0; rank < wireup->oob.n_oob_eps; rank++) {
        const tutti_place_t *place = &wireup->members[rank]->place;
        if (place->host == wireup->context->self.peer.place.host) {
            wireup->local.rank += rank < wireup->oob.oob_ep;
            wireup->local.places[wireup->local.size++] = place;
        }
        /* Containers on one machine are different hosts that compete for the same CPUs. */
        if (place->machine == wireup->context->self.peer.place.machine) {
            place_census_add(&census, place);
        }
    }
    wireup->context->crowded |= place_census_is_crowded(&census);
}

static bool is_dead(const tutti_peer_t *peer)
{
    return peer_known(peer)->health == TUTTI_PEER_DEAD;
}

static ucc_status_t after_hello(wireup_t *wireup)
{
    context_t *context = wireup->context;
    const hello_t *hellos = contribution(wireup, 0);
    tutti_rank_t size = wireup->oob.n_oob_eps;
    bool have_met = membership_of(context)->job != 0;

    for (tutti_rank_t rank = 0; rank < size; rank++) {
        if (hellos[rank].version != WIRE_VERSION ||
            (rank == wireup->oob.oob_ep && hellos[rank].id != context->self.peer.id)) {
            log_error("the out-of-band allgather gave something unexpected for rank %u: it runs "
                      "another library, or the channel mixes up its ranks",
                      rank);
            return UCC_ERR_INVALID_PARAM;
        }
        have_met &= hellos[rank].job == membership_of(context)->job &&
                    hellos[rank].context_rank < context->size;
        wireup->notes[rank] = hellos[rank].note;
        wireup->key =
            tutti_hash_mix(tutti_hash_mix(wireup->key, hellos[rank].id), hellos[rank].nonce);
    }
    if (have_met) {
        for (tutti_rank_t rank = 0; rank < size; rank++) {
            wireup->members[rank] = context->peers[hellos[rank].context_rank];
        }
        return UCC_OK;
    }
    ucc_status_t status = add_peers(wireup, hellos);
    if (status != UCC_OK) {
        return status;
    }
    survey_host(wireup);
    own_cores_meet(
        &(acquaintance_t){context, &context->self.peer, context->peers, context->n_peers, is_dead});
    network_narrow(&wireup->local.network, &hellos->network, sizeof *hellos, size);
    if (hellos[wireup->oob.oob_ep].network.fabric && !wireup->local.network.fabric) {
        log_info("no RDMA device here shares a subnet with one of every other rank");
    }
    transports_open_local(context, &wireup->local);
    if (size == 1) {
        return UCC_OK;
    }
    bool has_network = false;
    for (unsigned i = 0; i < context->n_tls; i++) {
        has_network |= (context->tls[i].component->flags & TUTTI_COMPONENT_FLAG_NETWORK) != 0;
    }
    wireup->needs_network = has_network;
    return begin_attempt(wireup, !has_network && (wireup->local.size < size ||
                                                  transports_network_is_tuned(context)));
}

/* ---- How to reach them ---- */

static ucc_status_t after_length(wireup_t *wireup)
{
    const uint64_t *lengths = contribution(wireup, 0);
    size_t longest = wireup->address_bytes;

    for (tutti_rank_t rank = 0; rank < wireup->oob.n_oob_eps; rank++) {
        if (lengths[rank] > ADDRESS_MAX_BYTES || lengths[rank] % 8) {
            log_error("rank %u claims an address of %ju bytes", rank, (uintmax_t)lengths[rank]);
            return UCC_ERR_INVALID_PARAM;
        }
        longest = size_max(longest, lengths[rank]);
    }
    return begin_round(wireup, ROUND_ADDRESS, wireup->address, wireup->address_bytes, longest);
}

/* UCC_ERR_NOT_FOUND if this transport is not for that member. */
static ucc_status_t connect_member(wireup_t *wireup, tutti_tl_context_t *tl, tutti_rank_t rank)
{
    const tutti_component_t *component = &tl->iface->component;
    tutti_peer_t *peer = wireup->members[rank];
    tutti_tl_endpoint_t *endpoint;
    const void *address;
    size_t bytes;

    if (rank == wireup->oob.oob_ep || peer->endpoints[tl->index]) {
        return UCC_OK;
    }
    if (!(component->flags & TUTTI_COMPONENT_FLAG_NETWORK) &&
        peer->place.host != wireup->context->self.peer.place.host) {
        return UCC_ERR_NOT_FOUND;
    }
    ucc_status_t status = address_find(contribution(wireup, rank), wireup->bytes,
                                       component_code(component), &address, &bytes);
    if (status != UCC_OK) {
        return status;
    }
    if (tl->iface->endpoint_create(tl, peer, address, bytes, &endpoint) != UCC_OK) {
        return UCC_ERR_NO_RESOURCE;
    }
    endpoint->context = tl;
    endpoint->peer = peer;
    peer->endpoints[tl->index] = endpoint;
    wireup->fresh[rank] |= 1u << tl->index;
    return UCC_OK;
}

static ucc_status_t after_address(wireup_t *wireup)
{
    context_t *context = wireup->context;
    outcome_t outcome = {.has_more = transports_have_more(context),
                         .needs_network = wireup->needs_network};

    for (unsigned i = 0; i < context->n_pollers; i++) {
        outcome.tls[i].code = component_code(&context->pollers[i]->iface->component);
        outcome.tls[i].reaches_all = transports_serves_all(context, context->pollers[i]);
        for (tutti_rank_t rank = 0; rank < wireup->oob.n_oob_eps && !outcome.tls[i].broken;
             rank++) {
            ucc_status_t status = connect_member(wireup, context->pollers[i], rank);
            outcome.tls[i].reaches_all &= status == UCC_OK;
            outcome.tls[i].broken = status != UCC_OK && status != UCC_ERR_NOT_FOUND;
        }
    }
    return begin_round(wireup, ROUND_OUTCOME, &outcome, sizeof outcome, sizeof outcome);
}

/* ---- Whether that worked ---- */

typedef enum { REACH_BROKEN, REACH_ABSENT, REACH_SOME, REACH_ALL } reach_t;

static reach_t reach_in(const outcome_t *outcome, uint32_t code)
{
    for (unsigned i = 0; i < TUTTI_CONTEXT_MAX_TLS; i++) {
        if (outcome->tls[i].code == code) {
            return outcome->tls[i].broken        ? REACH_BROKEN
                   : outcome->tls[i].reaches_all ? REACH_ALL
                                                 : REACH_SOME;
        }
    }
    return REACH_ABSENT;
}

/* Of the ranks where a transport works, the first warns about the first where it does not. */
static void warn_of_fallback(wireup_t *wireup, const tutti_tl_context_t *tl,
                             const outcome_t *outcomes)
{
    const tutti_component_t *component = &tl->iface->component;
    tutti_rank_t speaker = RANK_NONE, culprit = RANK_NONE;

    for (tutti_rank_t rank = wireup->oob.n_oob_eps; rank-- > 0;) {
        if (component->flags & TUTTI_COMPONENT_FLAG_NETWORK
                ? outcomes[rank].needs_network
                : wireup->members[rank]->place.host == wireup->context->self.peer.place.host) {
            bool works = reach_in(&outcomes[rank], component_code(component)) >= REACH_SOME;
            *(works ? &speaker : &culprit) = rank;
        }
    }
    if (culprit != RANK_NONE && !wireup->warned &&
        wireup->oob.oob_ep == (speaker == RANK_NONE ? culprit : speaker)) {
        log_warn("%s is not available on rank %u (%s), so the job does without it; "
                 "UCC_LOG_LEVEL=info there says why",
                 component->name, culprit, wireup->members[culprit]->place.host_name);
    }
    wireup->warned |= culprit != RANK_NONE;
}

static ucc_status_t after_outcome(wireup_t *wireup)
{
    context_t *context = wireup->context;
    const outcome_t *outcomes = contribution(wireup, 0);
    bool covered = false, has_more = false;

    for (unsigned i = 0; i < context->n_pollers; i++) {
        const tutti_tl_context_t *tl = context->pollers[i];
        uint32_t code = component_code(&tl->iface->component);
        bool broken_here = reach_in(&outcomes[wireup->oob.oob_ep], code) == REACH_BROKEN;
        bool covers = true;

        for (tutti_rank_t rank = 0; rank < wireup->oob.n_oob_eps; rank++) {
            reach_t reach = reach_in(&outcomes[rank], code);
            covers &= reach == REACH_ALL;
            if ((broken_here || reach == REACH_BROKEN) && wireup->fresh[rank] >> tl->index & 1) {
                transports_disconnect(wireup->members[rank], tl->index);
            }
        }
        covered |= covers;
        warn_of_fallback(wireup, tl, outcomes);
    }
    for (tutti_rank_t rank = 0; rank < wireup->oob.n_oob_eps; rank++) {
        has_more |= outcomes[rank].has_more != 0;
    }
    /* With nothing left to try, teams of ranks that do reach each other can still be made. */
    return covered || !has_more ? UCC_OK : begin_attempt(wireup, true);
}

/* ---- The rounds ---- */

static ucc_status_t allgather_advance(wireup_t *wireup)
{
    const ucc_oob_coll_t *oob = &wireup->oob;
    void *mine = contribution(wireup, oob->n_oob_eps);
    ucc_status_t status = UCC_OK;

    if (oob->n_oob_eps == 1) {
        memcpy(contribution(wireup, 0), mine, wireup->bytes);
        return UCC_OK;
    }
    if (!wireup->in_flight) {
        status = oob->allgather(mine, contribution(wireup, 0), wireup->bytes, oob->coll_info,
                                &wireup->oob_request);
        wireup->in_flight = status >= UCC_OK;
    }
    if (wireup->in_flight) {
        status = oob->req_test(wireup->oob_request);
        if (status > UCC_OK) {
            return UCC_INPROGRESS;
        }
        wireup->in_flight = false;
        oob->req_free(wireup->oob_request);
    }
    if (status != UCC_OK) {
        log_error("rank %u of %u: the out-of-band allgather failed: %s", oob->oob_ep,
                  oob->n_oob_eps, ucc_status_string(status));
    }
    return status;
}

ucc_status_t wireup_advance(wireup_t *wireup)
{
    static ucc_status_t (*const after[])(wireup_t *) = {after_hello, after_length, after_address,
                                                        after_outcome};

    while (wireup->round != ROUND_NONE) {
        ucc_status_t status = allgather_advance(wireup);
        if (status != UCC_OK) {
            return status;
        }
        context_lock(wireup->context);
        status = after[wireup->round](wireup);
        context_unlock(wireup->context);
        if (status != UCC_INPROGRESS) {
            wireup->round = ROUND_NONE;
            return status;
        }
    }
    return UCC_OK;
}

const char *wireup_check_channel(const ucc_oob_coll_t *oob)
{
    if (oob->n_oob_eps > TEAM_MAX_SIZE) {
        return "oob.n_oob_eps is over the limit of 16777216 ranks";
    }
    if (oob->oob_ep >= oob->n_oob_eps) {
        return "oob.oob_ep is not below oob.n_oob_eps";
    }
    if (oob->n_oob_eps > 1 && (!oob->allgather || !oob->req_test || !oob->req_free)) {
        return "oob lacks allgather, req_test or req_free";
    }
    return NULL;
}

wireup_t *wireup_new(context_t *context, const ucc_oob_coll_t *oob, uint64_t note)
{
    hello_t hello = {WIRE_VERSION,
                     context->rank,
                     context->self.peer.id,
                     membership_of(context)->job,
                     membership_of(context)->n_exchanges++,
                     note,
                     context->self.peer.place,
                     context->health->segment_id};
    wireup_t *wireup = calloc(1, sizeof *wireup);

    if (!wireup) {
        return NULL;
    }
    if (membership_of(context)->n_open_exchanges++ == 0) {
        transports_release_departed(context);
    }
    network_detect(&hello.network);
    wireup->local.network = hello.network;
    wireup->context = context;
    wireup->oob = *oob;
    wireup->notes = calloc(oob->n_oob_eps, sizeof *wireup->notes);
    wireup->members = calloc(oob->n_oob_eps, sizeof *wireup->members);
    wireup->fresh = calloc(oob->n_oob_eps, sizeof *wireup->fresh);
    wireup->local.places = calloc(oob->n_oob_eps, sizeof *wireup->local.places);
    if (!wireup->local.places || !wireup->notes || !wireup->members || !wireup->fresh ||
        begin_round(wireup, ROUND_HELLO, &hello, sizeof hello, sizeof hello) < 0) {
        wireup_free(wireup);
        return NULL;
    }
    return wireup;
}

void wireup_free(wireup_t *wireup)
{
    static exchange_buffer_t *_Atomic abandoned;

    /* An allgather cannot be cancelled, so its buffer must last as long as the process does. */
    if (wireup->in_flight) {
        wireup->buffer->next_abandoned = atomic_exchange(&abandoned, wireup->buffer);
    } else {
        free(wireup->buffer);
    }
    membership_of(wireup->context)->n_open_exchanges--;
    free(wireup->address);
    free(wireup->local.places);
    free(wireup->fresh);
    free(wireup->members);
    free(wireup->notes);
    free(wireup);
}
