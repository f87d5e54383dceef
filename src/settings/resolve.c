/* Decides which assignment counts for each field, and keeps the values. */
#include "settings/store.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Contexts may be made from one library's settings by several threads at once. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A modify call, then a client's prefix, then the more specific name, then the environment. */
static int precedence(const entry_t *entry, bool specific)
{
    const origin_t *origin = &entry->origin;
    if (origin->source == SOURCE_MODIFY) {
        return 16;
    }
    int closeness = !specific ? 0 : origin->derived ? 1 : 2;
    return origin->prefixed * 8 + closeness * 2 + (origin->source == SOURCE_ENVIRONMENT);
}

/* An empty value means something only for free text; otherwise it is as good as none. */
static bool is_unset(const entry_t *entry, const tutti_config_field_t *field)
{
    return !entry->value[0] && (field->type != TUTTI_CONFIG_TEXT || (field->flags & FIELD_LIST));
}

static const entry_t *find_entry(const settings_t *settings, const char *component,
                                 const tutti_config_field_t *field)
{
    if (tutti_list_is_empty(&settings->entries)) {
        return NULL;
    }
    char name[SETTING_NAME_BYTES];
    settings_full_name(component, field->name, name);
    const entry_t *best = NULL;
    int best_precedence = 0;
    tutti_list_for_each(link, &settings->entries) {
        const entry_t *entry = entry_of(link);
        bool specific = strcmp(entry->name, name) == 0;
        if ((!specific && strcmp(entry->name, field->name) != 0) || entry->ignored ||
            is_unset(entry, field) ||
            (entry->origin.prefixed && (field->flags & TUTTI_CONFIG_PROCESS))) {
            continue;
        }
        int order = best ? precedence(entry, specific) - best_precedence : 1;
        /* Several of UCC's variables may lead to one of ours, and the environment has no order. */
        if (order == 0 && entry->origin.derived && entry->origin.source == SOURCE_ENVIRONMENT) {
            order = strcmp(entry->value, best->value);
        }
        if (order >= 0) {
            best = entry;
            best_precedence = precedence(entry, specific);
        }
    }
    return best;
}

/* A value may be bad here: settings_check() has yet to see it, or did not load its plug-in. */
static ucc_status_t find_value(const settings_t *settings, const plugin_t *plugin,
                               const tutti_config_field_t *field, config_value_t *value,
                               problem_t *problem)
{
    const entry_t *entry = find_entry(settings, plugin ? plugin->name : NULL, field);
    if (entry && config_value_parse(field, entry->value, value, problem) == UCC_OK) {
        return UCC_OK;
    }
    if (entry && plugin) {
        settings_warn(settings, entry, problem);
    }
    return config_value_parse(field, field->fallback, value, problem);
}

config_value_t settings_value(const settings_t *settings, const plugin_t *plugin,
                              const tutti_config_field_t *field)
{
    config_value_t value = {0};
    problem_t problem;
    find_value(settings, plugin, field, &value, &problem);
    return value;
}

void settings_tune_scope(const tutti_component_t *own, tune_scope_t *scope)
{
    *scope = (tune_scope_t){.components = {own}, .count = 1};
    plugin_t *basic = own->flags & TUTTI_COMPONENT_FLAG_MESSAGES ? plugin_find("cl/basic") : NULL;
    if (basic && plugin_load(basic)) {
        scope->components[scope->count++] = basic->entry->component;
    }
}

/* Rules under the component's own name have had the strict check, if the component is here. */
static ucc_status_t resolve_tune(const settings_t *settings, const tutti_component_t *component,
                                 tune_t **tune)
{
    const entry_t *entry = find_entry(settings, component->name, settings_common_field("TUNE"));
    if (!entry) {
        return UCC_OK;
    }
    tune_scope_t scope;
    problem_t problem;
    settings_tune_scope(component, &scope);
    scope.shared = true;
    ucc_status_t status = tune_parse(entry->value, &scope, tune, &problem);
    return status == UCC_ERR_NO_MEMORY ? status : UCC_OK;
}

static ucc_status_t resolve_fields(const settings_t *settings, resolved_t *resolved)
{
    const plugin_t *plugin = resolved->plugin;
    const tutti_config_field_t *field;
    for (unsigned i = 0; (field = settings_field(plugin, i)); i++) {
        config_value_t value = {0};
        problem_t problem;
        if (find_value(settings, plugin, field, &value, &problem) != UCC_OK) {
            return log_invalid("%s has a bad default for %s: %s",
                               plugin ? plugin->name : "the core", field->name, problem.text);
        }
        bool is_own = plugin && i >= settings_count_common(plugin);
        config_value_store(field, value, is_own ? resolved->component.values : resolved);
    }
    const char *prefix = settings->prefix ? settings->prefix : "";
    resolved->core.client = strcmp(prefix, "OMPI") == 0     ? CLIENT_OPEN_MPI
                            : strcmp(prefix, "OSHMEM") == 0 ? CLIENT_OPEN_SHMEM
                                                            : CLIENT_OTHER;
    resolved->core.coll_trace = size_min(resolved->core.coll_trace, TUTTI_LOG_LEVEL_TRACE);
    static const tutti_component_t ucp = {.name = "tl/ucp", .flags = TUTTI_COMPONENT_FLAG_MESSAGES};
    return resolve_tune(settings, plugin ? plugin->entry->component : &ucp,
                        &resolved->component.tune);
}

static void resolved_free(resolved_t *resolved)
{
    free(resolved->component.tune);
    free(resolved->component.values);
    free(resolved);
}

static ucc_status_t resolve_locked(settings_t *settings, const plugin_t *plugin,
                                   resolved_t **result)
{
    tutti_list_for_each(link, &settings->resolved) {
        *result = container_of(link, resolved_t, link);
        if ((*result)->plugin == plugin) {
            return UCC_OK;
        }
    }
    resolved_t *resolved = calloc(1, sizeof(*resolved));
    if (!resolved) {
        return UCC_ERR_NO_MEMORY;
    }
    resolved->plugin = plugin;
    resolved->component.values =
        calloc(1, 1 + (plugin ? plugin->entry->component->config.size : 0));
    ucc_status_t status =
        resolved->component.values ? resolve_fields(settings, resolved) : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK) {
        resolved_free(resolved);
        return status;
    }
    if (plugin) {
        log_set_level(plugin->entry->log_channel, resolved->log_level);
    }
    tutti_list_append(&settings->resolved, &resolved->link);
    *result = resolved;
    return UCC_OK;
}

static ucc_status_t resolve(settings_t *settings, const plugin_t *plugin, resolved_t **resolved)
{
    pthread_mutex_lock(&lock);
    ucc_status_t status = resolve_locked(settings, plugin, resolved);
    pthread_mutex_unlock(&lock);
    return status;
}

void settings_forget(settings_t *settings)
{
    tutti_list_for_each_safe(link, &settings->resolved) {
        resolved_free(container_of(link, resolved_t, link));
    }
    tutti_list_init(&settings->resolved);
}

ucc_status_t settings_core(settings_t *settings, const core_config_t **config)
{
    resolved_t *resolved;
    ucc_status_t status = resolve(settings, NULL, &resolved);
    *config = status == UCC_OK ? &resolved->core : NULL;
    return status;
}

ucc_status_t settings_component(settings_t *settings, const plugin_t *plugin,
                                const component_config_t **config)
{
    resolved_t *resolved;
    ucc_status_t status = resolve(settings, plugin, &resolved);
    *config = status == UCC_OK ? &resolved->component : NULL;
    return status;
}

bool settings_tunes(const settings_t *settings, const plugin_t *plugin)
{
    const entry_t *entry = find_entry(settings, plugin->name, settings_common_field("TUNE"));
    return entry && entry->value[0] && strcmp(entry->name, "TUNE") != 0;
}

bool tune_selects_one_sided(settings_t *settings, const tune_query_t *query)
{
    resolved_t *core;
    return resolve(settings, NULL, &core) == UCC_OK &&
           tune_evaluate(core->component.tune, query).one_sided;
}

void settings_visit_shared(settings_t *settings, const plugin_t *plugin, setting_visitor_t visitor,
                           void *visit)
{
    const tutti_config_field_t *field;
    for (unsigned i = 0; (field = settings_field(plugin, i)); i++) {
        if (!(field->flags & TUTTI_CONFIG_SHARED)) {
            continue;
        }
        char variable[sizeof("UCC_") + SETTING_NAME_BYTES] = "UCC_", buffer[CONFIG_FORMAT_BYTES];
        settings_full_name(plugin ? plugin->name : NULL, field->name, variable + strlen(variable));
        const char *value =
            config_value_format(field, settings_value(settings, plugin, field), buffer);
        uint64_t hash =
            field->flags & FIELD_LIST ? name_list_hash(value) : tutti_hash_text(0, value);
        const component_config_t *config;
        if ((field->flags & FIELD_TUNE) &&
            settings_component(settings, plugin, &config) == UCC_OK) {
            hash = tune_hash(config->tune);
        }
        visitor(visit, variable, value, hash);
    }
}
