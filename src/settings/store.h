/* What the settings files share, and the rest of the core does not need. */
#pragma once

#include "settings/tune.h"
#include "utils/config_value.h"

#define SETTINGS_MAX 2048
#define SETTING_NAME_BYTES 96
#define SETTING_VALUE_MAX_BYTES (64 * KIB)
#define SETTINGS_FILE_MAX_BYTES MIB

typedef enum { SOURCE_FILE, SOURCE_ENVIRONMENT, SOURCE_MODIFY } source_t;

typedef struct {
    source_t source;
    unsigned line; /* in the file */
    bool prefixed; /* OMPI_UCC_X */
    bool derived;  /* stands in for one of UCC's variables */
} origin_t;

/* One assignment, as the user gave it. */
typedef struct {
    tutti_list_t link;
    origin_t origin;
    bool ignored;
    char name[SETTING_NAME_BYTES]; /* after "UCC_", in upper case */
    char value[];
} entry_t;

#define entry_of(link_pointer) container_of(link_pointer, entry_t, link)

/* The values of the core, or of one plug-in. */
typedef struct {
    const plugin_t *plugin;
    tutti_list_t link;
    core_config_t core;
    component_config_t component; /* the core has tl/ucp's rules, for tune_selects_one_sided() */
    unsigned log_level;
    const char *log_file, *config_file, *rules;
    const char *hints[3]; /* from clients; only ever printed */
} resolved_t;

struct ucc_lib_config {
    char *prefix;    /* the client's, or NULL */
    char *file;      /* the configuration file, or NULL */
    bool file_given; /* by the caller */
    tutti_list_t entries;
    unsigned n_entries;
    tutti_list_t resolved; /* on first use */
};

/* Kinds of TUTTI_CONFIG_TEXT that only the core's own fields have. */
enum {
    FIELD_CLS = 1 << 16,
    FIELD_TLS = 1 << 17,
    FIELD_MODULES = 1 << 18,
    FIELD_TUNE = 1 << 19,
    FIELD_LIST = FIELD_CLS | FIELD_TLS | FIELD_MODULES,
};

/* settings.c. Trims the value. Logs why it fails. */
ucc_status_t settings_add(settings_t *settings, origin_t origin, const char *name,
                          const char *value);
void settings_remove(settings_t *settings, entry_t *entry);
/* The part after "UCC_" of a variable that is meant for this client, or NULL. */
const char *settings_own_name(const settings_t *settings, const char *variable, bool *prefixed);

/* fields.c. Here and below, a NULL plug-in stands for the core. */
const tutti_config_field_t *settings_field(const plugin_t *plugin, unsigned index);
const tutti_config_field_t *settings_find_field(const plugin_t *plugin, const char *key);
/* TLS and TUNE, which need no plug-in to be understood. */
const tutti_config_field_t *settings_common_field(const char *key);
/* How many of a plug-in's fields, from the first on, are the core's additions. */
unsigned settings_count_common(const plugin_t *plugin);
/* "TL_SHM_BOUNCE_SIZE", of a component's name or NULL. Returns `name`. */
char *settings_full_name(const char *component, const char *key, char name[SETTING_NAME_BYTES]);

/* resolve.c */
config_value_t settings_value(const settings_t *settings, const plugin_t *plugin,
                              const tutti_config_field_t *field);
void settings_tune_scope(const tutti_component_t *own, tune_scope_t *scope);
void settings_forget(settings_t *settings);

/* check.c. UCC_ERR_NOT_FOUND means an unknown name. May add derived entries. */
ucc_status_t settings_check(settings_t *settings, entry_t *entry, problem_t *problem);
void settings_warn(const settings_t *settings, const entry_t *entry, const problem_t *problem);
void settings_suggest(nearest_t *nearest, const char *component, const char *key);

/* file.c */
ucc_status_t settings_read_file(settings_t *settings);

/* lists.c. Takes unknown names out of the list, and logs `warning` for each. Fails if all are. */
ucc_status_t name_list_check(const tutti_config_field_t *field, const char *warning, char *list,
                             problem_t *problem);
uint64_t name_list_hash(const char *list);
/* The components of this library, built or not. NULL past the last. */
const char *our_component(unsigned index);
/* Those, then the ones that only UCC has, then all plug-ins. */
const char *known_component(unsigned index);

/* legacy.c. UCC_ERR_NOT_FOUND unless the key is one of UCC's, or of a client's. */
ucc_status_t legacy_accept(settings_t *settings, const entry_t *entry, const char *component,
                           const char *key, problem_t *problem);
void legacy_suggest(nearest_t *nearest);
/* Replaces the earlier name of one of our own settings by its present one. */
void legacy_rename(char name[SETTING_NAME_BYTES]);
