/* Finds the fields that an assignment is for, and says what is wrong with its name or its value. */
#include "settings/store.h"
#include "utils/ascii.h"

#include <stdlib.h>
#include <string.h>

/* Read where they are needed, before there are any settings. */
static const char *const environment_only[] = {"RANK", "SIZE",           "STORE",         "JOB_ID",
                                               "JOIN", "COMPONENT_PATH", "SYNTHETIC_CPUS"};

#define IGNORING_BYTES (PATH_MAX + SETTING_NAME_BYTES + 128)

/* The start of a warning, such as "ucc.conf:3: ignoring a name in UCC_TLS". */
static const char *ignoring(const settings_t *settings, const entry_t *entry, const char *part,
                            char text[IGNORING_BYTES])
{
    char place[PATH_MAX] = "";
    if (entry->origin.source == SOURCE_FILE) {
        snprintf(place, sizeof(place), "%s:%u: ", settings->file, entry->origin.line);
    }
    bool prefixed = entry->origin.prefixed;
    snprintf(text, IGNORING_BYTES, "%signoring %s%.64s%sUCC_%s", place, part,
             prefixed ? settings->prefix : "", prefixed ? "_" : "", entry->name);
    return text;
}

void settings_warn(const settings_t *settings, const entry_t *entry, const problem_t *problem)
{
    char text[IGNORING_BYTES];
    log_warn_once("%s=%.100s%s: %s", ignoring(settings, entry, "", text), entry->value,
                  strlen(entry->value) > 100 ? "..." : "", problem->text);
}

/* Lower case, and blanks only between words, so that equal lists and rules print alike. */
static void normalise(char *text)
{
    char *end = text;
    for (const char *next = text; *next; next++) {
        if (!ascii_is_space(*next) ||
            (end > text && ascii_is_alnum(end[-1]) && ascii_is_alnum(next[1]))) {
            *end++ = ascii_lower(*next);
        }
    }
    *end = '\0';
}

bool settings_load(const settings_t *settings, plugin_t *plugin)
{
    config_value_t modules = settings_value(settings, NULL, settings_find_field(NULL, "MODULES"));
    return module_list_allows(modules.text, plugin) && plugin_load(plugin);
}

/* Rules for no plug-in in particular may name the algorithms of any. */
static ucc_status_t check_tune(const settings_t *settings, const plugin_t *owner, const char *text,
                               problem_t *problem)
{
    tune_scope_t scope = {0};
    plugin_t *plugin;
    if (owner) {
        settings_tune_scope(owner->entry->component, &scope);
    }
    for (unsigned i = 0; !owner && (plugin = plugin_at(i)); i++) {
        if (plugin->layer != TUTTI_LAYER_MC && !plugin->heavy && settings_load(settings, plugin)) {
            scope.components[scope.count++] = plugin->entry->component;
        }
    }
    tune_t *tune = NULL;
    ucc_status_t status = tune_parse(text, &scope, &tune, problem);
    free(tune);
    return status;
}

static ucc_status_t check_value(const settings_t *settings, const plugin_t *plugin,
                                const tutti_config_field_t *field, entry_t *entry,
                                problem_t *problem)
{
    if (!entry->value[0]) {
        return UCC_OK;
    }
    if (field->flags & FIELD_LIST) {
        char text[IGNORING_BYTES];
        normalise(entry->value);
        return name_list_check(field, ignoring(settings, entry, "a name in ", text), entry->value,
                               problem);
    }
    if (field->flags & FIELD_TUNE) {
        normalise(entry->value);
        return check_tune(settings, plugin, entry->value, problem);
    }
    config_value_t value;
    return config_value_parse(field, entry->value, &value, problem);
}

/* The component whose name starts a variable's name, or NULL. "TL_X_Y" may be tl/x or tl/x_y. */
static const char *find_component(const char *name, const char **key)
{
    const char *found = NULL, *component;
    *key = name;
    for (unsigned i = 0; (component = known_component(i)); i++) {
        char start[SETTING_NAME_BYTES];
        size_t length = strlen(settings_full_name(component, "", start));
        if (strncmp(name, start, length) == 0 && name + length > *key) {
            found = component;
            *key = name + length;
        }
    }
    return found;
}

static ucc_status_t check_specific(settings_t *settings, entry_t *entry, const char *component,
                                   const char *key, problem_t *problem)
{
    plugin_t *plugin = plugin_find(component);
    bool present = plugin && settings_load(settings, plugin);
    const tutti_config_field_t *field = present ? settings_find_field(plugin, key) : NULL;
    if (field) {
        return check_value(settings, plugin, field, entry, problem);
    }
    ucc_status_t status = legacy_accept(settings, entry, component, key, problem);
    if (status == UCC_ERR_NOT_FOUND && !present) {
        log_info("UCC_%s has no effect: there is no %s here", entry->name, component);
        return UCC_OK;
    }
    return status;
}

static ucc_status_t check_spread(const settings_t *settings, entry_t *entry, bool heavy,
                                 problem_t *problem)
{
    ucc_status_t status = UCC_ERR_NOT_FOUND;
    plugin_t *plugin;
    for (unsigned i = 0; status != UCC_ERR_INVALID_PARAM && (plugin = plugin_at(i)); i++) {
        const tutti_config_field_t *field =
            plugin->heavy == heavy && settings_load(settings, plugin)
                ? settings_find_field(plugin, entry->name)
                : NULL;
        if (field) {
            status = check_value(settings, plugin, field, entry, problem);
        }
    }
    return status;
}

/* Tries what needs no plug-in first, and the plug-ins that are slow to load last. */
static ucc_status_t check_general(settings_t *settings, entry_t *entry, problem_t *problem)
{
    const origin_t *origin = &entry->origin;
    for (size_t i = 0; i < ARRAY_LENGTH(environment_only); i++) {
        if (strcmp(entry->name, environment_only[i]) == 0) {
            return origin->source == SOURCE_ENVIRONMENT && !origin->prefixed
                       ? UCC_OK
                       : problem_set(problem, "only the environment can set it, with no prefix");
        }
    }
    const tutti_config_field_t *field = settings_common_field(entry->name);
    field = field ? field : settings_find_field(NULL, entry->name);
    if (field && (field->flags & TUTTI_CONFIG_PROCESS) &&
        (origin->prefixed || origin->source == SOURCE_MODIFY)) {
        return problem_set(problem, "it holds for the whole process: set UCC_%s", entry->name);
    }
    if (field) {
        return check_value(settings, NULL, field, entry, problem);
    }
    ucc_status_t status = legacy_accept(settings, entry, "", entry->name, problem);
    if (status == UCC_ERR_NOT_FOUND) {
        status = check_spread(settings, entry, false, problem);
    }
    if (status == UCC_ERR_NOT_FOUND) {
        status = legacy_accept(settings, entry, NULL, entry->name, problem);
    }
    return status == UCC_ERR_NOT_FOUND ? check_spread(settings, entry, true, problem) : status;
}

void settings_suggest(nearest_t *nearest, const char *component, const char *key)
{
    char variable[sizeof("UCC_") + SETTING_NAME_BYTES] = "UCC_";
    settings_full_name(component, key, variable + strlen(variable));
    nearest_consider(nearest, variable);
}

static void explain_unknown(const settings_t *settings, const entry_t *entry, const char *component,
                            problem_t *problem)
{
    char variable[sizeof("UCC_") + SETTING_NAME_BYTES];
    snprintf(variable, sizeof(variable), "UCC_%s", entry->name);
    nearest_t nearest = {.word = variable};
    const tutti_config_field_t *field;
    for (unsigned i = 0; (field = settings_field(NULL, i)); i++) {
        settings_suggest(&nearest, NULL, field->name);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(environment_only); i++) {
        settings_suggest(&nearest, NULL, environment_only[i]);
    }
    plugin_t *plugin;
    for (unsigned i = 0; (plugin = plugin_at(i)); i++) {
        if ((component && strcmp(component, plugin->name) != 0) ||
            !settings_load(settings, plugin)) {
            continue;
        }
        for (unsigned j = 0; (field = settings_field(plugin, j)); j++) {
            settings_suggest(&nearest, plugin->name, field->name);
            settings_suggest(&nearest, NULL, field->name);
        }
    }
    legacy_suggest(&nearest);
    nearest_explain(&nearest, "variable", problem);
}

ucc_status_t settings_check(settings_t *settings, entry_t *entry, problem_t *problem)
{
    const char *key, *component = find_component(entry->name, &key);
    ucc_status_t status = component ? check_specific(settings, entry, component, key, problem)
                                    : check_general(settings, entry, problem);
    if (status == UCC_ERR_NOT_FOUND) {
        explain_unknown(settings, entry, component, problem);
    }
    return status;
}
