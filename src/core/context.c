#include "core/context.h"

#include "core/failure/watchdog.h"
#include "core/mem_map.h"
#include "core/progress.h"
#include "core/report/stats.h"
#include "core/wireup/address.h"
#include "core/wireup/wireup.h"
#include "utils/clock.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static list_t contexts = {&contexts, &contexts};
static pthread_mutex_t contexts_mutex = PTHREAD_MUTEX_INITIALIZER;

static void contexts_lock(void)
{
    pthread_mutex_lock(&contexts_mutex);
}

static void contexts_unlock(void)
{
    pthread_mutex_unlock(&contexts_mutex);
}

/* The child shares its parent's channels, and lacks any thread that held a lock at the fork. */
static void contexts_disown(void)
{
    list_for_each(link, &contexts) {
        context_t *context = container_of(link, context_t, link);
        context->inherited = context->locking = true;
        pthread_mutex_init(&context->lock, NULL);
    }
    contexts_unlock();
}

static __attribute__((constructor)) void contexts_watch_forks(void)
{
    pthread_atfork(contexts_lock, contexts_unlock, contexts_disown);
}

ucc_status_t context_refuse_child(const char *call)
{
    log_error("%s: " FORKED_CHILD, call);
    return UCC_ERR_INVALID_PARAM;
}

const open_component_t *context_find_component(const context_t *context,
                                               const component_t *component)
{
    bool is_cl = component->layer == LAYER_CL;
    const open_component_t *open = is_cl ? context->cls : context->tls;

    for (unsigned i = 0; i < (is_cl ? context->n_cls : context->n_tls); i++) {
        if (open[i].component == component) {
            return &open[i];
        }
    }
    return NULL;
}

static ucc_status_t open_layer(context_t *context, plugin_t *plugin)
{
    open_component_t *open = &context->cls[context->n_cls];

    open->plugin = plugin;
    open->component = plugin ? plugin_load(plugin) : NULL;
    ucc_status_t status = open->component
                              ? settings_component(context->settings, plugin, &open->config)
                              : UCC_ERR_NOT_FOUND;
    context->n_cls += status == UCC_OK;
    return status;
}

/* cl/basic comes first and always: it serves the other layers' parts, and all that they decline. */
static ucc_status_t open_layers(context_t *context)
{
    plugin_t *basic = plugin_find("cl/basic"), *plugin;
    ucc_status_t status = open_layer(context, basic);

    if (status != UCC_OK) {
        log_error("cl/basic, which %s needs, did not start: %s", plugin_library_path(),
                  basic && basic->failure ? basic->failure : ucc_status_string(status));
        return status;
    }
    for (unsigned i = 0; (plugin = plugin_at(i)) && context->n_cls < CONTEXT_MAX_CLS; i++) {
        if (plugin->layer == LAYER_CL && plugin != basic &&
            module_list_allows(context->config->modules, plugin) &&
            name_list_allows(context->config->cls, plugin_short_name(plugin))) {
            open_layer(context, plugin);
        }
    }
    return UCC_OK;
}

static ucc_status_t meet_peers(context_t *context, const ucc_oob_coll_t *oob)
{
    uint64_t deadline = clock_after(clock_now(), context->config->connect_timeout);
    wireup_t *wireup = wireup_new(context, oob, 0);
    ucc_status_t status;

    if (!wireup) {
        return UCC_ERR_NO_MEMORY;
    }
    while ((status = wireup_advance(wireup)) == UCC_INPROGRESS) {
        if (clock_now() > deadline) {
            log_error("rank %u of %u: the other ranks did not create their contexts within %g s "
                      "(UCC_CONNECT_TIMEOUT)",
                      oob->oob_ep, oob->n_oob_eps, context->config->connect_timeout);
            status = UCC_ERR_TIMED_OUT;
            break;
        }
        sched_yield();
    }
    if (status == UCC_OK) {
        context->rank = oob->oob_ep;
        context->size = oob->n_oob_eps;
        context->job = wireup_key(wireup) | 1;
    }
    wireup_free(wireup);
    return status;
}

static ucc_status_t context_open(context_t *context, const ucc_context_params_t *params,
                                 const settings_t *settings)
{
    static const ucc_oob_coll_t alone = {.n_oob_eps = 1};
    peer_t *self = &context->self.peer;
    ucc_status_t status;

    if ((status = settings_clone(settings, &context->settings)) != UCC_OK ||
        (status = settings_core(context->settings, &context->config)) != UCC_OK ||
        (status = open_layers(context)) != UCC_OK) {
        return status;
    }
    if (getrandom(&self->id, sizeof self->id, 0) != sizeof self->id) {
        log_error("cannot draw a name for the context: getrandom: %s", strerror(errno));
        return UCC_ERR_NO_RESOURCE;
    }
    self->id |= 1;
    place_detect(&self->place);
    context->sleeps = context->config->wait == WAIT_SLEEP;
    context->locking =
        context->lib->thread_mode == UCC_THREAD_MULTIPLE || context->config->progress_thread;

    if (params->mask & UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS &&
        (status = segments_create(context, &params->mem_params)) != UCC_OK) {
        return status;
    }
    status =
        meet_peers(context, params->mask & UCC_CONTEXT_PARAM_FIELD_OOB ? &params->oob : &alone);
    if (status == UCC_OK && context->config->stats) {
        stats_enable(context->rank);
    }
    if (status == UCC_OK && context->config->progress_thread) {
        status = progress_thread_start(context);
    }
    return status;
}

ucc_status_t ucc_context_create(ucc_lib_h lib_handle, const ucc_context_params_t *params,
                                ucc_context_config_h config, ucc_context_h *context)
{
    static const ucc_context_params_t defaults;

    params = params ? params : &defaults;
    const char *fault = !lib_handle ? "lib_handle is NULL"
                        : !context  ? "context is NULL"
                        : params->mask & UCC_CONTEXT_PARAM_FIELD_OOB
                            ? wireup_check_channel(&params->oob)
                            : NULL;
    if (fault) {
        log_error("ucc_context_create: %s", fault);
        return UCC_ERR_INVALID_PARAM;
    }
    context_t *made = calloc(1, sizeof *made);
    if (!made) {
        return UCC_ERR_NO_MEMORY;
    }
    made->lib = lib_handle;
    lib_hold(lib_handle);
    made->type = params->mask & UCC_CONTEXT_PARAM_FIELD_TYPE ? params->type : UCC_CONTEXT_EXCLUSIVE;
    made->sync_type = params->mask & UCC_CONTEXT_PARAM_FIELD_SYNC_TYPE ? params->sync_type
                                                                       : lib_handle->sync_type;
    made->next_deadline = TIME_NEVER;
    made->tick = 1;
    made->self.peer.place.pid = getpid();
    progress_init(made);
    list_init(&made->teams);
    list_init(&made->early_messages);
    table_init(&made->team_marks);
    pthread_mutex_init(&made->lock, NULL);
    contexts_lock();
    list_append(&contexts, &made->link);
    contexts_unlock();

    ucc_status_t status =
        context_open(made, params, config ? config->settings : lib_handle->settings);
    if (status != UCC_OK) {
        ucc_context_destroy(made);
        return status;
    }
    *context = made;
    return UCC_OK;
}

static void release_resources(context_t *context)
{
    transports_close(context);
    matching_cleanup(&context->matching);
    table_clear(&context->operations);
    table_clear(&context->team_marks);
    free(context->segments);
    free(context->spare_request);
    scratch_clear(&context->scratch);
    free(context->team_counts);
    free(context->address);
    if (context->settings) {
        settings_release(context->settings);
    }
    lib_drop(context->lib);
    context->lib = NULL;
}

bool context_is_inherited(const context_t *context)
{
    return context->inherited || context->self.peer.place.pid != getpid();
}

void context_unlock_and_collect(context_t *context)
{
    bool unused = context->destroyed && list_is_empty(&context->teams);

    if (context->destroyed && context->n_groups == 0 && context->lib) {
        release_resources(context);
    }
    context_unlock(context);
    if (unused) {
        contexts_lock();
        list_remove(&context->link);
        contexts_unlock();
        pthread_mutex_destroy(&context->lock);
        free(context);
    }
}

ucc_status_t ucc_context_destroy(ucc_context_h context)
{
    list_t ended;

    if (!context) {
        log_error("ucc_context_destroy: the context is NULL");
        return UCC_ERR_INVALID_PARAM;
    }
    if (context_is_inherited(context)) {
        return UCC_OK;
    }
    progress_thread_stop(context);
    list_init(&ended);
    context_lock(context);
    list_for_each(link, &context->teams) {
        team_halt(container_of(link, team_t, link), "its context was destroyed", &ended);
    }
    context_unlock(context);
    progress_announce(&ended);

    context_lock(context);
    context->destroyed = true;
    list_for_each_safe(link, &context->teams) {
        team_t *team = container_of(link, team_t, link);
        team->status = UCC_ERR_INVALID_PARAM;
        /* The transports stay open for a request that is not finalized, and look alive to peers. */
        for (rank_t rank = 0; team->holds && rank < team->size; rank++) {
            notice_leave(context, team->group->peers[rank]);
        }
        team_collect(team);
    }
    context_unlock_and_collect(context);
    return UCC_OK;
}

ucc_status_t ucc_context_get_attr(ucc_context_h context, ucc_context_attr_t *context_attr)
{
    const uint64_t address_fields =
        UCC_CONTEXT_ATTR_FIELD_CTX_ADDR | UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN;
    ucc_status_t status = UCC_OK;

    if (!context || !context_attr) {
        log_error("ucc_context_get_attr: %s is NULL", context ? "context_attr" : "the context");
        return UCC_ERR_INVALID_PARAM;
    }
    attr_clear(context_attr, sizeof *context_attr);
    if (context_attr->mask & UCC_CONTEXT_ATTR_FIELD_TYPE) {
        context_attr->type = context->type;
    }
    if (context_attr->mask & UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE) {
        context_attr->sync_type = context->sync_type;
    }
    if (context_attr->mask & UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE) {
        context_attr->global_work_buffer_size = WORK_BUFFER_WORDS;
    }
    context_lock(context);
    if (context_attr->mask & address_fields) {
        if (!context->address) {
            status = address_pack(context, &context->address, &context->address_bytes);
        }
        context_attr->ctx_addr_len = context->address_bytes;
    }
    if (context_attr->mask & UCC_CONTEXT_ATTR_FIELD_CTX_ADDR) {
        context_attr->ctx_addr = context->address;
    }
    context_unlock(context);
    return status;
}
