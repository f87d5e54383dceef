#include "core/context.h"
#include "core/own_cores.h"
#include "topo/place.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static tutti_list_t contexts = {&contexts, &contexts};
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
    tutti_list_for_each(link, &contexts) {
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

bool context_is_inherited(const context_t *context)
{
    return context->inherited || context->self.peer.place.pid != getpid();
}

ucc_status_t context_refuse_child(const char *call)
{
    return log_invalid("%s: " FORKED_CHILD, call);
}

const open_component_t *context_find_component(const context_t *context,
                                               const tutti_component_t *component)
{
    bool is_cl = component->layer == TUTTI_LAYER_CL;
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
        if (plugin->layer == TUTTI_LAYER_CL && plugin != basic &&
            module_list_allows(context->config->modules, plugin) &&
            name_list_allows(context->config->cls, plugin_short_name(plugin))) {
            open_layer(context, plugin);
        }
    }
    return UCC_OK;
}

ucc_status_t context_init(context_t *context, lib_t *lib, const settings_t *settings)
{
    tutti_peer_t *self = &context->self.peer;
    ucc_status_t status;

    context->lib = lib;
    lib->references++;
    place_detect(&self->place);
    tutti_list_init(&context->teams);
    tutti_list_init(&context->early_messages);
    table_init(&context->team_marks);
    pthread_mutex_init(&context->lock, NULL);
    contexts_lock();
    tutti_list_append(&contexts, &context->link);
    contexts_unlock();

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
    context->sleeps = context->config->wait == WAIT_SLEEP;
    context->locking = lib->thread_mode == UCC_THREAD_MULTIPLE || context->config->progress_thread;
    return UCC_OK;
}

void context_release(context_t *context)
{
    transports_close(context);
    own_cores_forget(context);
    matching_cleanup(&context->matching);
    table_clear(&context->operations);
    table_clear(&context->team_marks);
    free(context->segments.segments);
    free(context->spare_request);
    scratch_clear(&context->scratch);
    free(context->address);
    settings_release(context->settings);
    lib_drop(context->lib);
    context->lib = NULL;
}

void context_cleanup(context_t *context)
{
    contexts_lock();
    tutti_list_remove(&context->link);
    contexts_unlock();
    pthread_mutex_destroy(&context->lock);
}
