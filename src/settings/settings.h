/* Settings from the environment, the configuration file and the modify calls. */
#pragma once

#include "settings/log_writer.h"
#include "settings/plugins.h"

/* Both public configuration handles point to one of these. */
typedef struct ucc_lib_config settings_t;
typedef struct tune tune_t;

typedef enum { WAIT_POLL, WAIT_SLEEP } wait_mode_t;

/* The callers that have an implementation of their own to fall back on, and say who they are. */
typedef enum { CLIENT_OTHER, CLIENT_OPEN_MPI, CLIENT_OPEN_SHMEM } client_t;

/* The core's own settings. */
typedef struct {
    const char *cls;          /* CLS, "all": library scope, shared */
    const char *modules;      /* MODULES, "all": process scope */
    unsigned coll_trace;      /* COLL_TRACE, "warn": a tutti_log_level_t, process scope */
    bool stats;               /* STATS, "n": process scope */
    bool reproducible;        /* REPRODUCIBLE, "n": shared */
    bool check;               /* CHECK, "n", also set by CHECK_ASYMMETRIC_DT: shared */
    unsigned wait;            /* WAIT, "poll" or "sleep": a wait_mode_t */
    bool progress_thread;     /* PROGRESS_THREAD, "n" */
    unsigned helper_threads;  /* HELPER_THREADS, "auto": process scope */
    double stuck_warning;     /* STUCK_WARNING, "60s": a collective pending this long logs why */
    double gpu_message_wait;  /* GPU_MESSAGE_WAIT, "5ms" */
    double gpu_overtake_wait; /* GPU_OVERTAKE_WAIT, "10s" */
    double link_timeout;      /* LINK_TIMEOUT, "60s": a link silent this long counts as cut */
    double connect_timeout;   /* CONNECT_TIMEOUT, "10m": for making a context or a team */
    bool shrink_majority;     /* SHRINK_MAJORITY, "y": shared */
    const char *net_devices;  /* NET_DEVICES, "all" */
    bool mpi_derived_types;   /* MPI_DERIVED_TYPES, "y": shared */
    bool mpi_exact_counts;    /* MPI_EXACT_COUNTS, "n": shared */
    client_t client;          /* from the prefix, and no setting */
} core_config_t;

/* One component's settings. */
typedef struct {
    void *values;    /* the struct that its config table describes */
    const char *tls; /* a CL's TLS list */
    tune_t *tune;    /* its TUNE rules; NULL if there are none */
} component_config_t;

/*
 * `file` may be NULL; `base` gives a prefix, a file and modifications, or is NULL. Also applies the
 * process's log settings, and warns once about each misspelt name or value.
 */
ucc_status_t settings_read(const char *prefix, const char *file, const settings_t *base,
                           settings_t **settings);
ucc_status_t settings_clone(const settings_t *settings, settings_t **copy);
void settings_release(settings_t *settings);

/* plugin_load(), unless MODULES excludes the plug-in. */
bool settings_load(const settings_t *settings, plugin_t *plugin);

/* Results belong to `settings`, and stay valid until it is modified or released. */
ucc_status_t settings_core(settings_t *settings, const core_config_t **config);
/* The plug-in is loaded already. Also sets the level of its log channel. */
ucc_status_t settings_component(settings_t *settings, const plugin_t *plugin,
                                const component_config_t **config);

/* Whether the user gave TUNE rules under this plug-in's own name. Does not load it. */
bool settings_tunes(const settings_t *settings, const plugin_t *plugin);

/*
 * Visits, in a fixed order, the settings that ranks must agree on (TUTTI_CONFIG_SHARED, TLS and
 * TUNE) of a plug-in, or of the core for NULL. Values that mean the same have the same hash. The
 * two texts last only for the call.
 */
typedef void (*setting_visitor_t)(void *visit, const char *variable, const char *value,
                                  uint64_t hash);
void settings_visit_shared(settings_t *settings, const plugin_t *plugin, setting_visitor_t visitor,
                           void *visit);

/* Lists such as "all", "shm,self" and "^ucp". The name has no layer: "shm". All allow "self". */
bool name_list_allows(const char *list, const char *name);
/* Allowed, and by its own name. */
bool name_list_names(const char *list, const char *name);
/* The same for MODULES, with the plug-in's full name. */
bool module_list_allows(const char *list, const plugin_t *plugin);
