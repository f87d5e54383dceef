/* Shows the selection to users. */
#include "report/explain.h"

#include "core/request.h"
#include "core/select.h"
#include "settings/tune.h"

#include <stdlib.h>
#include <string.h>

#define EXPLAIN_MAX_RANKS (1u << 20)

static bool is_one_kind(ucc_coll_type_t coll_type)
{
    return __builtin_popcount(coll_type) == 1 && coll_type & TUTTI_COLLS_ALL;
}

void uccx_request_choice(ucc_coll_req_h request, const char **component, const char **algorithm)
{
    const tutti_offer_t *offer = request_of(request)->chosen;

    *component = offer->provider ? offer->provider->name : "core";
    *algorithm = offer->method ? offer->method->name : "none";
}

static bool is_repeat(const candidate_t *candidates, unsigned index)
{
    for (unsigned i = 0; i < index; i++) {
        if (candidates[i].offer->provider == candidates[index].offer->provider &&
            strcmp(candidates[i].offer->method->name, candidates[index].offer->method->name) == 0) {
            return true;
        }
    }
    return false;
}

ucc_status_t uccx_team_algorithms(ucc_team_h team, ucc_coll_type_t coll_type,
                                  void (*visit)(void *data, const char *component,
                                                const char *algorithm),
                                  void *data)
{
    candidate_t candidates[SELECT_MAX_OFFERS];
    unsigned count = 0;
    size_t last;

    if (!team || team->status != UCC_OK || !is_one_kind(coll_type) || !visit) {
        return log_invalid(
            "uccx_team_algorithms needs a ready team, one collective and a function");
    }
    context_lock(team->context);
    ucc_status_t status = select_rank(&team->group->group, __builtin_ctz(coll_type),
                                      UCC_MEMORY_TYPE_HOST, 0, candidates, &count, &last);
    context_unlock(team->context);
    for (unsigned i = 0; i < count; i++) {
        if (candidates[i].standing != STANDING_WRONG_MEMORY && !is_repeat(candidates, i)) {
            visit(data, candidates[i].offer->provider->name, candidates[i].offer->method->name);
        }
    }
    return status;
}

static void print_range(const tutti_offer_t *offer, FILE *stream)
{
    if (offer->to == 0) {
        fputs("only on request", stream);
    } else if (offer->to == SIZE_MAX) {
        fprintf(stream, "from %zu bytes up", offer->from);
    } else {
        fprintf(stream, "from %zu to %zu bytes", offer->from, offer->to - 1);
    }
}

static void print_reason(const candidate_t *candidate, const candidate_t *winner, FILE *stream)
{
    const char *provider = candidate->offer->provider->name;

    if (candidate->standing == STANDING_WRONG_MEMORY) {
        fputs("does not take this memory type", stream);
    } else if (candidate->standing == STANDING_DISABLED) {
        fputs("a TUNE rule gives it score 0", stream);
    } else if (candidate == winner && candidate->named) {
        fputs("CHOSEN: a TUNE rule names it", stream);
    } else if (candidate == winner && candidate->in_range) {
        fprintf(stream, "CHOSEN: the highest score, and %s uses it ", provider);
        print_range(candidate->offer, stream);
    } else if (candidate == winner) {
        fputs("CHOSEN: the highest score of what is left", stream);
    } else if (!candidate->in_range && !candidate->named) {
        fprintf(stream, "for this job %s uses it ", provider);
        print_range(candidate->offer, stream);
    } else if (candidate->score < winner->score) {
        fputs("its score is lower", stream);
    } else {
        fputs(winner->named ? "a TUNE rule names the winner" : "the winner is listed first",
              stream);
    }
}

static ucc_status_t print_ranking(const tutti_group_t *group, const tune_query_t *query,
                                  FILE *stream)
{
    candidate_t candidates[SELECT_MAX_OFFERS];
    unsigned count = 0;
    size_t last;
    ucc_status_t status = select_rank(group, query->kind, query->memory_type, query->bytes,
                                      candidates, &count, &last);

    fprintf(stream, "%s of %zu bytes of %s memory, %u ranks on %u node%s%s:\n",
            tutti_coll_kind_names[query->kind], query->bytes,
            tutti_memory_type_names[query->memory_type], group->size, group->n_hosts,
            group->n_hosts > 1 ? "s" : "",
            group->crowded ? ", with more ranks than this machine has CPUs" : "");
    if (count == 0 || candidates[0].standing < STANDING_RESERVE) {
        fputs("  nothing here can run it\n", stream);
    }
    for (unsigned i = 0; i < count; i++) {
        char score[16] = "inf";
        if (is_repeat(candidates, i)) {
            continue;
        }
        if (candidates[i].score != TUNE_SCORE_INF) {
            snprintf(score, sizeof score, "%u", candidates[i].score);
        }
        fprintf(stream, "  %-8s %-18s score %-4s ", candidates[i].offer->provider->name,
                candidates[i].offer->method->name, score);
        print_reason(&candidates[i], &candidates[0], stream);
        fputc('\n', stream);
    }
    return status;
}

/* Ranks like this one, dealt to the nodes in blocks. Nothing is ever sent to their endpoints. */
static void imagine_peers(context_t *context, known_peer_t *imagined, tutti_peer_t **peers,
                          tutti_rank_t ranks, tutti_rank_t nodes, tutti_tl_endpoint_t *endpoints)
{
    peers[0] = &context->self.peer;
    for (tutti_rank_t rank = 1; rank < ranks; rank++) {
        tutti_rank_t node = (tutti_rank_t)((uint64_t)rank * nodes / ranks);
        tutti_peer_t *peer = peers[rank] = &imagined[rank].peer;

        *peer = *peers[0];
        peer->id += 2 * (uint64_t)rank;
        peer->place.host += node;
        for (unsigned i = 0; i < context->n_pollers; i++) {
            tutti_tl_context_t *tl = context->pollers[i];
            if (node == 0 || tl->iface->component.flags & TUTTI_COMPONENT_FLAG_NETWORK) {
                endpoints[tl->index].context = tl;
                peer->endpoints[tl->index] = &endpoints[tl->index];
            }
        }
    }
}

static ucc_status_t explain_on(context_t *context, const tune_query_t *query, tutti_rank_t nodes,
                               FILE *stream)
{
    tutti_rank_t ranks = query->team_size;
    neighbours_t local = {.size = (tutti_rank_t)size_div_up(ranks, nodes)};
    known_peer_t *imagined = calloc(ranks, sizeof *imagined);
    tutti_peer_t **peers = calloc(ranks, sizeof *peers);
    tutti_tl_endpoint_t endpoints[TUTTI_CONTEXT_MAX_TLS];
    core_group_t *group = NULL;
    abilities_t allowed;
    ucc_status_t status = UCC_ERR_NO_MEMORY;

    network_detect(&local.network);
    transports_open_local(context, &local);
    if (ranks > 1 &&
        (nodes > 1 || context->n_pollers == 0 || transports_network_is_tuned(context))) {
        transports_open_network(context, &local);
    }
    if (imagined && peers) {
        imagine_peers(context, imagined, peers, ranks, nodes, endpoints);
        group = group_new(context, peers, NULL, ranks, 0);
    }
    if (group) {
        memset(&allowed, ABLE_ALL, sizeof allowed);
        group_open(group, &allowed);
        status = print_ranking(&group->group, query, stream);
        group_free(group);
    }
    free(peers);
    free(imagined);
    return status;
}

ucc_status_t uccx_explain(ucc_coll_type_t coll_type, ucc_memory_type_t mem_type, size_t bytes,
                          uint32_t ranks, uint32_t nodes, char **text)
{
    ucc_lib_h lib;
    ucc_context_h context;
    char *printed = NULL;
    size_t length;

    if (!text || !is_one_kind(coll_type) || (unsigned)mem_type >= UCC_MEMORY_TYPE_LAST ||
        nodes == 0 || nodes > ranks || ranks > EXPLAIN_MAX_RANKS) {
        return log_invalid(
            "uccx_explain needs one collective, a memory type, and 1 <= nodes <= ranks <= %u",
            EXPLAIN_MAX_RANKS);
    }
    tutti_coll_kind_t kind = __builtin_ctz(coll_type);
    bool sized = !tutti_coll_kind_in(kind, TUTTI_COLLS_WITHOUT_DATA | TUTTI_COLLS_PAIRWISE_SIZES);
    tune_query_t query = {kind, mem_type, ranks, sized ? bytes : 0};

    ucc_status_t status = ucc_init(NULL, NULL, &lib);
    if (status != UCC_OK) {
        return status;
    }
    status = ucc_context_create(lib, NULL, NULL, &context);
    if (status == UCC_OK) {
        FILE *stream = open_memstream(&printed, &length);
        context_lock(context);
        status = stream ? explain_on(context, &query, nodes, stream) : UCC_ERR_NO_MEMORY;
        context_unlock(context);
        if (stream && fclose(stream) != 0) {
            status = UCC_ERR_NO_MEMORY;
        }
        ucc_context_destroy(context);
    }
    ucc_finalize(lib);
    if (status != UCC_OK) {
        free(printed);
        return status;
    }
    *text = printed;
    return UCC_OK;
}

static const char *network_reason(const char *name, fabric_t fabric)
{
    bool is_tcp = strcmp(name, "tl/tcp") == 0;

    if (fabric == FABRIC_NONE) {
        return is_tcp ? "there is no RDMA device" : "the settings prefer it, or rule out tl/tcp";
    }
    if (is_tcp) {
        return "no transport that is installed and allowed drives the RDMA device";
    }
    return fabric == FABRIC_VERBS
               ? "there is an InfiniBand or RoCE device, for which the order is ucp, ofi, tcp"
               : "there is an EFA or Slingshot device, for which the order is ofi, ucp, tcp";
}

ucc_status_t explain_network(FILE *stream)
{
    neighbours_t local = {.size = 1};
    ucc_context_h context;
    ucc_lib_h lib;
    ucc_status_t status = ucc_init(NULL, NULL, &lib);

    if (status != UCC_OK) {
        return status;
    }
    if ((status = ucc_context_create(lib, NULL, NULL, &context)) == UCC_OK) {
        network_detect(&local.network);
        context_lock(context);
        if (transports_open_network(context, &local)) {
            const char *name = context->tls[context->n_tls - 1].component->name;
            fprintf(stream, "between hosts: %s, since %s\n", name,
                    network_reason(name, local.network.fabric));
        } else {
            fputs("between hosts: no transport starts; UCC_LOG_LEVEL=info says why\n", stream);
        }
        context_unlock(context);
        ucc_context_destroy(context);
    }
    ucc_finalize(lib);
    return status;
}
