/* Gathers assignments from the environment and the file. resolve.c makes values of them. */
#include "settings/store.h"
#include "utils/ascii.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ucc_status_t settings_add(settings_t *settings, origin_t origin, const char *name,
                          const char *value)
{
    int name_length = size_min(strcspn(name, "="), SETTING_NAME_BYTES - 1);
    value += strspn(value, " \t");
    size_t length = strnlen(value, SETTING_VALUE_MAX_BYTES + 1);
    if (length > SETTING_VALUE_MAX_BYTES) {
        return log_invalid("the value of UCC_%.*s is longer than the limit of %zu bytes",
                           name_length, name, SETTING_VALUE_MAX_BYTES);
    }
    if (settings->n_entries == SETTINGS_MAX) {
        return log_invalid("UCC_%.*s is beyond the limit of %d settings", name_length, name,
                           SETTINGS_MAX);
    }
    while (length > 0 && ascii_is_space(value[length - 1])) {
        length--;
    }
    entry_t *entry = calloc(1, sizeof(*entry) + length + 1);
    if (!entry) {
        return UCC_ERR_NO_MEMORY;
    }
    entry->origin = origin;
    for (int i = 0; i < name_length; i++) {
        entry->name[i] = ascii_upper(name[i]);
    }
    legacy_rename(entry->name);
    memcpy(entry->value, value, length);
    tutti_list_append(&settings->entries, &entry->link);
    settings->n_entries++;
    return UCC_OK;
}

void settings_remove(settings_t *settings, entry_t *entry)
{
    tutti_list_remove(&entry->link);
    settings->n_entries--;
    free(entry);
}

const char *settings_own_name(const settings_t *settings, const char *variable, bool *prefixed)
{
    size_t skip = settings->prefix ? strlen(settings->prefix) : 0;
    *prefixed = skip > 0 && strncmp(variable, settings->prefix, skip) == 0 &&
                strncmp(variable + skip, "_UCC_", 5) == 0;
    if (*prefixed) {
        return variable + skip + 5;
    }
    return strncmp(variable, "UCC_", 4) == 0 ? variable + 4 : NULL;
}

static ucc_status_t read_environment(settings_t *settings)
{
    ucc_status_t status = UCC_OK;
    for (char **variable = environ; status == UCC_OK && variable && *variable; variable++) {
        origin_t origin = {.source = SOURCE_ENVIRONMENT};
        const char *name = settings_own_name(settings, *variable, &origin.prefixed);
        const char *equals = name ? strchr(name, '=') : NULL;
        if (equals) {
            status = settings_add(settings, origin, name, equals + 1);
        }
    }
    return status;
}

static ucc_status_t copy_entries(settings_t *settings, const settings_t *from, source_t least)
{
    tutti_list_for_each(link, &from->entries) {
        const entry_t *entry = entry_of(link);
        if (entry->origin.source >= least && !entry->ignored) {
            ucc_status_t status = settings_add(settings, entry->origin, entry->name, entry->value);
            if (status != UCC_OK) {
                return status;
            }
        }
    }
    return UCC_OK;
}

static config_value_t core_value(const settings_t *settings, const char *key)
{
    return settings_value(settings, NULL, settings_find_field(NULL, key));
}

static void apply_log_settings(const settings_t *settings)
{
    log_set_file(core_value(settings, "LOG_FILE").text);
    log_set_level(&tutti_log_channel, core_value(settings, "LOG_LEVEL").number);
}

static ucc_status_t check_entries(settings_t *settings)
{
    tutti_list_for_each(link, &settings->entries) {
        entry_t *entry = entry_of(link);
        problem_t problem;
        ucc_status_t status =
            entry->origin.derived ? UCC_OK : settings_check(settings, entry, &problem);
        if (status == UCC_ERR_NO_MEMORY) {
            return status;
        }
        if (status != UCC_OK) {
            settings_warn(settings, entry, &problem);
            entry->ignored = true;
        }
    }
    return UCC_OK;
}

static settings_t *settings_create(const char *prefix, const char *file, bool file_given)
{
    settings_t *settings = calloc(1, sizeof(*settings));
    if (!settings) {
        return NULL;
    }
    settings->file_given = file_given;
    tutti_list_init(&settings->entries);
    tutti_list_init(&settings->resolved);
    if ((prefix && !(settings->prefix = strdup(prefix))) ||
        (file && !(settings->file = strdup(file)))) {
        settings_release(settings);
        return NULL;
    }
    return settings;
}

static ucc_status_t gather_into(settings_t *settings)
{
    static atomic_flag applied = ATOMIC_FLAG_INIT;
    ucc_status_t status = read_environment(settings);
    /* For what is logged about the file. Later, the file's own log settings must stay in force. */
    if (status == UCC_OK && !atomic_flag_test_and_set(&applied)) {
        apply_log_settings(settings);
    }
    if (status == UCC_OK) {
        status = plugin_scan();
    }
    if (status == UCC_OK) {
        status = settings_read_file(settings);
    }
    if (status != UCC_OK) {
        return status;
    }
    apply_log_settings(settings);
    return check_entries(settings);
}

static ucc_status_t hand_over(settings_t *made, ucc_status_t status, settings_t **settings)
{
    if (status == UCC_OK) {
        *settings = made;
        return UCC_OK;
    }
    if (status == UCC_ERR_NO_MEMORY) {
        log_error("out of memory for the settings");
    }
    settings_release(made);
    return status;
}

ucc_status_t settings_read(const char *prefix, const char *file, const settings_t *base,
                           settings_t **settings)
{
    if (base && base->file_given && !file) {
        file = base->file;
    }
    settings_t *made = settings_create(base ? base->prefix : prefix, file, file != NULL);
    ucc_status_t status = made ? gather_into(made) : UCC_ERR_NO_MEMORY;
    if (status == UCC_OK && base) {
        status = copy_entries(made, base, SOURCE_MODIFY);
    }
    return hand_over(made, status, settings);
}

ucc_status_t settings_clone(const settings_t *settings, settings_t **copy)
{
    settings_t *made = settings_create(settings->prefix, settings->file, settings->file_given);
    return hand_over(made, made ? copy_entries(made, settings, SOURCE_FILE) : UCC_ERR_NO_MEMORY,
                     copy);
}

void settings_release(settings_t *settings)
{
    if (!settings) {
        return;
    }
    settings_forget(settings);
    tutti_list_for_each_safe(link, &settings->entries) {
        free(entry_of(link));
    }
    free(settings->file);
    free(settings->prefix);
    free(settings);
}
