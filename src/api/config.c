/* The public calls that read, modify and print configurations. */
#include "core/lib.h"
#include "settings/store.h"
#include "utils/ascii.h"

#include <string.h>

#define DOC_COLUMNS 78

static ucc_status_t null_argument(const char *function)
{
    return log_invalid("%s: an argument is NULL", function);
}

ucc_status_t ucc_lib_config_read(const char *env_prefix, const char *filename,
                                 ucc_lib_config_h *config)
{
    return config ? settings_read(env_prefix, filename, NULL, config) : null_argument(__func__);
}

/* The environment is read again, as in UCC: programs set variables between the two calls. */
ucc_status_t ucc_context_config_read(ucc_lib_h lib_handle, const char *filename,
                                     ucc_context_config_h *config)
{
    settings_t *settings;

    if (!lib_handle || !config) {
        return null_argument(__func__);
    }
    ucc_status_t status = settings_read(NULL, filename, lib_handle->settings, &settings);
    if (status == UCC_OK) {
        *config = (ucc_context_config_h)settings;
    }
    return status;
}

void ucc_lib_config_release(ucc_lib_config_h config)
{
    settings_release(config);
}

void ucc_context_config_release(ucc_context_config_h config)
{
    settings_release((settings_t *)config);
}

static ucc_status_t modify_one(settings_t *settings, const char *component, const char *key,
                               const char *value)
{
    char name[SETTING_NAME_BYTES];
    origin_t origin = {.source = SOURCE_MODIFY};
    ucc_status_t status =
        settings_add(settings, origin, settings_full_name(component, key, name), value);
    if (status != UCC_OK) {
        return status;
    }
    problem_t problem;
    status = settings_check(settings, entry_of(settings->entries.prev), &problem);
    if (status != UCC_OK && status != UCC_ERR_NO_MEMORY) {
        log_error("cannot set %s to '%.100s': %s", name, value, problem.text);
    }
    return status;
}

static ucc_status_t modify_named(settings_t *settings, const char *name, size_t length,
                                 const char *key, const char *value)
{
    char component[SETTING_NAME_BYTES];
    snprintf(component, sizeof(component), "%.*s", (int)length, name);
    bool all = ascii_case_equal(component, "all"), found = false;
    if (!all && (length < sizeof("tl/") || component[2] != '/')) {
        return log_invalid("'%s' is not a component: write all, cl/NAME or tl/NAME", component);
    }
    plugin_t *plugin;
    for (unsigned i = 0; (plugin = plugin_at(i)); i++) {
        if ((all ? plugin->layer == TUTTI_LAYER_CL : ascii_case_equal(component, plugin->name)) &&
            plugin_load(plugin)) {
            ucc_status_t status = modify_one(settings, plugin->name, key, value);
            if (status != UCC_OK) {
                return status;
            }
            found = true;
        }
    }
    if (!found) {
        log_info("cannot set %s: there is no %s here", key, component);
    }
    return found ? UCC_OK : UCC_ERR_NOT_FOUND;
}

static ucc_status_t modify_each(settings_t *settings, const char *components, const char *key,
                                const char *value)
{
    for (const char *name = components;; name++) {
        name += strspn(name, " ");
        size_t length = strcspn(name, ", ");
        ucc_status_t status = modify_named(settings, name, length, key, value);
        name += length + strspn(name + length, " ");
        if (status != UCC_OK || !*name) {
            return status;
        }
        if (*name != ',') {
            return log_invalid("'%.100s' lacks a comma between components", components);
        }
    }
}

/* So that a program may modify a setting any number of times. */
static void remove_superseded(settings_t *settings, const entry_t *latest)
{
    for (tutti_list_t *link = settings->entries.next; link != &latest->link;) {
        entry_t *entry = entry_of(link);
        link = link->next;
        if (entry->origin.source == SOURCE_MODIFY && strcmp(entry->name, latest->name) == 0) {
            settings_remove(settings, entry);
        }
    }
}

/* Changes all of the components, or none. */
static ucc_status_t modify(settings_t *settings, const char *components, const char *key,
                           const char *value)
{
    tutti_list_t *last = settings->entries.prev;
    ucc_status_t status = components ? modify_each(settings, components, key, value)
                                     : modify_one(settings, NULL, key, value);
    if (status != UCC_OK) {
        while (settings->entries.prev != last) {
            settings_remove(settings, entry_of(settings->entries.prev));
        }
        return status;
    }
    settings_forget(settings);
    for (tutti_list_t *link = last->next; link != &settings->entries; link = link->next) {
        remove_superseded(settings, entry_of(link));
    }
    return UCC_OK;
}

ucc_status_t ucc_lib_config_modify(ucc_lib_config_h config, const char *name, const char *value)
{
    return config && name && value ? modify(config, NULL, name, value) : null_argument(__func__);
}

ucc_status_t ucc_context_config_modify(ucc_context_config_h config, const char *component,
                                       const char *name, const char *value)
{
    return config && name && value ? modify((settings_t *)config, component, name, value)
                                   : null_argument(__func__);
}

static void print_comment(FILE *stream, const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        if (length > DOC_COLUMNS) {
            const char *blank = memrchr(text, ' ', DOC_COLUMNS + 1);
            length = blank ? (size_t)(blank - text) : length;
        }
        fprintf(stream, "# %.*s\n", (int)length, text);
        text += length + (text[length] != '\0');
    }
}

static void print_doc(FILE *stream, const tutti_config_field_t *field)
{
    char buffer[CONFIG_FORMAT_BYTES];
    const char *syntax = field->flags & FIELD_LIST
                             ? "all, a comma list, or ^ and a list to leave out"
                         : field->flags & FIELD_TUNE ? "rules such as allreduce:0-4k:@ring#bcast:0"
                                                     : config_value_syntax(field, buffer);
    fputs("#\n", stream);
    print_comment(stream, field->doc ? field->doc : "");
    fprintf(stream, "#\n# syntax:    %s\n", syntax);
    fprintf(stream, "# default:   %s\n", *field->fallback ? field->fallback : "(empty)");
    if (field->flags & (TUTTI_CONFIG_SHARED | TUTTI_CONFIG_PROCESS)) {
        fprintf(stream, "# scope:     %s\n",
                field->flags & TUTTI_CONFIG_SHARED ? "the same on all ranks" : "the whole process");
    }
    fputs("#\n", stream);
}

static void print_fields(const settings_t *settings, const plugin_t *plugin, bool of_library,
                         FILE *stream, ucc_config_print_flags_t flags)
{
    const tutti_config_field_t *field;
    for (unsigned i = 0; (flags & UCC_CONFIG_PRINT_CONFIG) && (field = settings_field(plugin, i));
         i++) {
        if (((field->flags & TUTTI_CONFIG_HIDDEN) && !(flags & UCC_CONFIG_PRINT_HIDDEN)) ||
            of_library != ((field->flags & (TUTTI_CONFIG_LIB | TUTTI_CONFIG_PROCESS)) != 0)) {
            continue;
        }
        if (flags & UCC_CONFIG_PRINT_DOC) {
            print_doc(stream, field);
        }
        char name[SETTING_NAME_BYTES], buffer[CONFIG_FORMAT_BYTES];
        fprintf(stream, "UCC_%s=%s\n%s",
                settings_full_name(plugin ? plugin->name : NULL, field->name, name),
                config_value_format(field, settings_value(settings, plugin, field), buffer),
                flags & UCC_CONFIG_PRINT_DOC ? "\n" : "");
    }
}

static void print_title(FILE *stream, const char *title, ucc_config_print_flags_t flags)
{
    if (title && (flags & UCC_CONFIG_PRINT_HEADER)) {
        fputs("#\n", stream);
        print_comment(stream, title);
        fputs("#\n\n", stream);
    }
}

void ucc_lib_config_print(const ucc_lib_config_h config, FILE *stream, const char *title,
                          ucc_config_print_flags_t print_flags)
{
    if (!config || !stream) {
        null_argument(__func__);
        return;
    }
    print_title(stream, title, print_flags);
    print_fields(config, NULL, true, stream, print_flags);
}

void ucc_context_config_print(const ucc_context_config_h config, FILE *stream, const char *title,
                              ucc_config_print_flags_t print_flags)
{
    if (!config || !stream) {
        null_argument(__func__);
        return;
    }
    print_title(stream, title, print_flags);
    print_fields((const settings_t *)config, NULL, false, stream, print_flags);
    plugin_t *plugin;
    for (unsigned i = 0; (print_flags & UCC_CONFIG_PRINT_CONFIG) && (plugin = plugin_at(i)); i++) {
        if (settings_load((const settings_t *)config, plugin)) {
            print_title(stream, plugin->name, print_flags);
            print_fields((const settings_t *)config, plugin, false, stream, print_flags);
        }
    }
}
