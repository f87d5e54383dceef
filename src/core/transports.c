/* Which transports a context opens, and when. Under the lock. */
#include "core/context.h"
#include "settings/tune.h"

#include <stdlib.h>
#include <string.h>

#define LINK_TIMEOUT_LEAST 2.0 /* two keepalive probes */

static bool some_layer_lists(const context_t *context, const plugin_t *plugin,
                             bool (*lists)(const char *list, const char *name))
{
    for (unsigned i = 0; i < context->n_cls; i++) {
        if (lists(context->cls[i].config->tls, plugin_short_name(plugin))) {
            return true;
        }
    }
    return false;
}

static bool is_untried(const context_t *context, unsigned index)
{
    const plugin_t *plugin = plugin_at(index);

    return plugin->layer == TUTTI_LAYER_TL && !(context->tls_tried >> index & 1) &&
           module_list_allows(context->config->modules, plugin) &&
           some_layer_lists(context, plugin, name_list_allows);
}

static bool tcp_is_untried(const context_t *context)
{
    for (unsigned i = 0; plugin_at(i); i++) {
        if (strcmp(plugin_at(i)->name, "tl/tcp") == 0) {
            return is_untried(context, i);
        }
    }
    return false;
}

/* Heavy plug-ins are known to be networks without loading them. */
static bool is_network(plugin_t *plugin)
{
    const tutti_component_t *component = plugin->heavy ? NULL : plugin_load(plugin);
    return plugin->heavy || (component && component->flags & TUTTI_COMPONENT_FLAG_NETWORK);
}

static bool open_transport(context_t *context, unsigned index, const neighbours_t *local)
{
    plugin_t *plugin = plugin_at(index);
    const tutti_component_t *component = plugin_load(plugin);
    open_component_t open = {.component = component, .plugin = plugin};

    context->tls_tried |= 1u << index;
    if (!component || context->n_tls == TUTTI_CONTEXT_MAX_TLS ||
        (component->flags & TUTTI_COMPONENT_FLAG_OPT_IN &&
         !some_layer_lists(context, plugin, name_list_names)) ||
        settings_component(context->settings, plugin, &open.config) != UCC_OK) {
        return false;
    }
    const tutti_tl_iface_t *iface = (const tutti_tl_iface_t *)component;
    tutti_tl_params_t params = {
        .context = context,
        .config = open.config->values,
        .self = &context->self.peer,
        .local_rank = local->rank,
        .local_size = local->size,
        .local_places = local->places,
        .thread_mode = context->locking ? UCC_THREAD_MULTIPLE : context->lib->thread_mode,
        .net_devices = context->config->net_devices,
        .link_timeout = context->config->link_timeout > LINK_TIMEOUT_LEAST
                            ? context->config->link_timeout
                            : LINK_TIMEOUT_LEAST,
        .may_sleep = context->config->wait == WAIT_SLEEP || context->config->progress_thread,
        .job_size = context->n_peers,
        .for_team = true,
        .matcher = &context->matching.matcher,
        .network = &local->network,
        .fabric_only = local->network.fabric && tcp_is_untried(context) &&
                       !settings_tunes(context->settings, plugin),
    };
    if (iface->context_create(&params, &open.tl) != UCC_OK) {
        return false;
    }
    open.tl->iface = iface;
    open.tl->index = context->n_tls;
    context->tls[context->n_tls++] = open;
    if (component->flags & TUTTI_COMPONENT_FLAG_MESSAGES) {
        context->pollers[context->n_pollers++] = open.tl;
    }
    return true;
}

void transports_open_local(context_t *context, const neighbours_t *local)
{
    for (unsigned i = 0; plugin_at(i); i++) {
        if (!is_untried(context, i) || is_network(plugin_at(i))) {
            continue;
        }
        /* With nobody to talk to, a transport for messages stays closed until a team needs it. */
        const tutti_component_t *component = plugin_load(plugin_at(i));
        if (local->size > 1 || !component || !(component->flags & TUTTI_COMPONENT_FLAG_MESSAGES)) {
            open_transport(context, i, local);
        }
    }
}

/* Only cl/basic has every collective, so its list decides what a job needs. */
static bool basic_layer_allows(const context_t *context, const plugin_t *plugin)
{
    return name_list_allows(context->cls[0].config->tls, plugin_short_name(plugin));
}

/* Lower goes first. The order of the built-in ones is known without loading them. */
static unsigned network_turn(const context_t *context, const plugin_t *plugin, fabric_t fabric)
{
    static const char *const orders[][4] = {
        [FABRIC_NONE] = {"tl/tcp", "tl/ucp", "tl/ofi", "tl/mpi"},
        [FABRIC_VERBS] = {"tl/ucp", "tl/ofi", "tl/tcp", "tl/mpi"},
        [FABRIC_LIBFABRIC] = {"tl/ofi", "tl/ucp", "tl/tcp", "tl/mpi"}};
    unsigned turn = 0;

    for (unsigned i = 0; i < ARRAY_LENGTH(*orders); i++) {
        turn = strcmp(plugin->name, orders[fabric][i]) == 0 ? i + 1 : turn;
    }
    unsigned tier =
        2 * !basic_layer_allows(context, plugin) + !settings_tunes(context->settings, plugin);
    return tier * (ARRAY_LENGTH(*orders) + 1) + turn;
}

static int next_network(context_t *context, fabric_t fabric)
{
    int best = -1;

    for (unsigned i = 0; plugin_at(i); i++) {
        if (is_untried(context, i) && is_network(plugin_at(i)) &&
            (best < 0 || network_turn(context, plugin_at(i), fabric) <
                             network_turn(context, plugin_at(best), fabric))) {
            best = (int)i;
        }
    }
    return best;
}

bool transports_open_network(context_t *context, const neighbours_t *local)
{
    for (int index; (index = next_network(context, local->network.fabric)) >= 0;) {
        if (open_transport(context, index, local)) {
            return true;
        }
    }
    return false;
}

bool transports_have_more(context_t *context)
{
    return next_network(context, FABRIC_NONE) >= 0;
}

bool transports_network_is_tuned(context_t *context)
{
    int index = next_network(context, FABRIC_NONE);
    return index >= 0 && settings_tunes(context->settings, plugin_at(index));
}

bool transports_serves_all(const context_t *context, const tutti_tl_context_t *tl)
{
    const open_component_t *open = &context->tls[tl->index];

    return open->component->flags & TUTTI_COMPONENT_FLAG_NETWORK ||
           (basic_layer_allows(context, open->plugin) &&
            !tune_disables_host_calls(open->config->tune));
}

void transports_disconnect(tutti_peer_t *peer, unsigned index)
{
    tutti_tl_endpoint_t *endpoint = peer->endpoints[index];

    if (endpoint) {
        endpoint->context->iface->endpoint_destroy(endpoint);
        peer->endpoints[index] = NULL;
    }
}

/* Within a host only the transport's word counts. Asking a network would cost a connection. */
static bool has_departed(const context_t *context, known_peer_t *known)
{
    tutti_tl_endpoint_t *route = context_route(context, &known->peer);

    if (!route || route->context->iface->component.flags & TUTTI_COMPONENT_FLAG_NETWORK) {
        return known->health != TUTTI_PEER_ALIVE || known->dropped;
    }
    tutti_peer_health_t health = route->context->iface->check(route);
    known->health = known->health == TUTTI_PEER_ALIVE ? health : known->health;
    return health != TUTTI_PEER_ALIVE;
}

void transports_release_departed(context_t *context)
{
    for (tutti_rank_t i = context->n_peers; i-- > 0;) {
        known_peer_t *known = peer_known(context->peers[i]);
        if (known->n_holds > 0 || !has_departed(context, known)) {
            continue;
        }
        known->health = known->health == TUTTI_PEER_ALIVE ? TUTTI_PEER_CUT : known->health;
        for (unsigned index = 0; index < context->n_tls; index++) {
            if (known->peer.endpoints[index]) {
                known->peer.endpoints[index]->departed = true;
            }
            transports_disconnect(&known->peer, index);
        }
        if (i >= context->size) { /* the context's own ranks keep their numbers */
            context->peers[i] = context->peers[--context->n_peers];
            free(known);
        }
    }
}

void transports_close(context_t *context)
{
    context->n_pollers = 0;
    while (context->n_tls > 0) {
        tutti_tl_context_t *tl = context->tls[--context->n_tls].tl;
        for (tutti_rank_t i = 0; i < context->n_peers; i++) {
            transports_disconnect(context->peers[i], tl->index);
        }
        tl->iface->context_destroy(tl);
    }
    for (tutti_rank_t i = 0; i < context->n_peers; i++) {
        if (context->peers[i] != &context->self.peer) {
            free(peer_known(context->peers[i]));
        }
    }
    free(context->peers);
    context->peers = NULL;
    context->n_peers = 0;
}

tutti_tl_endpoint_t *context_route(const context_t *context, const tutti_peer_t *peer)
{
    tutti_tl_endpoint_t *best = NULL;

    for (unsigned i = 0; i < context->n_tls; i++) {
        if (peer->endpoints[i] &&
            (!best || context->tls[i].component->score > best->context->iface->component.score)) {
            best = peer->endpoints[i];
        }
    }
    return best;
}
