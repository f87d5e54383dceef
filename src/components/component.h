/* What every plug-in has, and the services that the core gives it. */
#ifndef TUTTI_COMPONENTS_COMPONENT_H
#define TUTTI_COMPONENTS_COMPONENT_H

#include "components/task.h"
#include "utils/config_table.h"
#include "utils/log.h"

#include <stdio.h>

#define COMPONENT_ABI 2
#define NOTICE_MAX_BYTES 480

typedef struct mc_iface mc_iface_t;

/* Later versions only add entries at the end. Call these from a component's own callbacks only. */
typedef struct {
    unsigned abi;

    /*
     * A part of a group, served by cl/basic. Purely local: every member calls it with the same
     * ranks (of the parent, own rank included) and the same label, which tells siblings apart.
     */
    ucc_status_t (*group_create)(const group_t *parent, const rank_t *ranks, rank_t size,
                                 uint64_t label, group_t **group);
    void (*group_destroy)(group_t *group);

    /*
     * Selects and prepares a task that does part of the parent's work. Give task_start() a
     * hash_mix() of the parent's operation. No heap allocation in a steady state. The blocks of
     * coll must outlive it.
     */
    ucc_status_t (*task_create)(const task_t *parent, const group_t *group, const coll_t *coll,
                                task_t **task);
    void (*task_destroy)(task_t *task);

    /* Records why a task fails, for the one line that the core logs, and returns status. */
    ucc_status_t (*task_fail)(const task_t *task, const peer_t *peer_or_null, ucc_status_t status,
                              const char *format, ...) PRINTF_LIKE(4);
    /* Likewise, for a message of the same operation with another signature or another length. */
    ucc_status_t (*task_mismatch)(const task_t *task, const peer_t *peer, uint64_t signature);
    ucc_status_t (*task_wrong_length)(const task_t *task, const peer_t *peer, size_t sent,
                                      size_t expected);

    /* Pooled memory, aligned to 64 bytes. Free it with the size that it was asked for. */
    ucc_status_t (*scratch_alloc)(ucc_context_h context, size_t bytes, void **buffer);
    void (*scratch_free)(ucc_context_h context, void *buffer, size_t bytes);

    /* The component for a memory type, or NULL. */
    const mc_iface_t *(*mc_find)(ucc_memory_type_t type);

    /* Hands over what a peer passed to tl_iface_t.notify. Only from tl_iface_t.poll_notices. */
    void (*notice_deliver)(ucc_context_h context, const void *notice, size_t bytes);

    /* The application's lock around device allocation and NCCL launches, if it gave one. */
    void (*device_lock)(void);
    void (*device_unlock)(void);

    /* What the application handed over for this component ("tl/mpi"), or NULL. */
    const void *(*attachment)(const char *component);

    /*
     * For a transport that does its own matching, and holds a message that nothing has asked for.
     * The core reports it if it betrays a mismatch, and returns true if it will never be received.
     */
    bool (*message_is_stale)(ucc_context_h context, const peer_t *peer, uint32_t team_mark,
                             uint64_t operation, uint64_t signature);
    /* For such a transport, when a receive has taken a message that is still arriving. */
    void (*task_matched)(const task_t *task);

    /* For a transport that uses the matcher: one of the task's transfers has ended. */
    void (*task_wake)(const task_t *task);
} services_t;

typedef enum { LAYER_CL, LAYER_TL, LAYER_MC } layer_t;

/* Attribute queries. The core zeroes everything but the mask and the inputs before it asks. */
enum {
    COMPONENT_ATTR_THREAD_MODE = 1,
    COMPONENT_ATTR_COLL_TYPES = 2,
    COMPONENT_ATTR_TEAM_SIZES = 4,
    COMPONENT_ATTR_ADDRESS = 8,
    COMPONENT_ATTR_ADDRESS_BYTES = 16,
};

enum {
    COMPONENT_FLAG_COLLECTIVES = 1, /* offers collectives of its own */
    COMPONENT_FLAG_MESSAGES = 2,    /* has send, recv, notify and check */
    COMPONENT_FLAG_NETWORK = 4,     /* reaches other hosts; opened only if a job needs it */
    COMPONENT_FLAG_OPT_IN = 8,      /* opened only if a TLS setting names it */
    COMPONENT_FLAG_OPENS_LATE = 16, /* has no effect */
};

typedef struct {
    uint64_t mask;
    uint64_t flags; /* set whatever the mask */
    ucc_thread_mode_t thread_mode;
    uint64_t coll_types;
    rank_t min_team_size, max_team_size;
} component_lib_attr_t;

typedef struct {
    uint64_t mask;
    uint64_t flags; /* set whatever the mask */
    void *address;  /* an input: room for address_bytes, which COMPONENT_ATTR_ADDRESS fills */
    size_t address_bytes;
} component_context_attr_t;

/* The first member of cl_iface_t, tl_iface_t and mc_iface_t. */
struct component {
    layer_t layer;
    const char *name; /* with its layer: "tl/shm" */
    unsigned score;   /* the highest wins */
    unsigned flags;   /* COMPONENT_FLAG_* */
    /* Its own settings. The core adds LOG_LEVEL, TUNE for a CL or TL, and TLS for a CL. */
    config_table_t config;
    /* Optional; its algorithms, from index 0 until NULL. */
    const method_t *(*method)(unsigned index);
    /* Optional; changes the defaults: any thread mode, collective and team size. */
    void (*lib_attr)(component_lib_attr_t *attr);
    /* Optional; writes lines that say what it finds on this machine, and whether it is usable. */
    ucc_status_t (*report)(const void *config, FILE *stream);
};

/* The one symbol that a plug-in exports. */
typedef struct {
    unsigned abi;
    const component_t *component;
    const services_t **services;
    log_channel_t *log_channel;
} component_entry_t;

extern HIDDEN const services_t *services;

/* Once in each plug-in, with its cl_iface_t, tl_iface_t or mc_iface_t. */
#define COMPONENT_EXPORT(iface)                                                                    \
    const services_t *services;                                                                    \
    log_channel_t log_channel;                                                                     \
    EXPORTED const component_entry_t tutti_component = {COMPONENT_ABI, &(iface).component,         \
                                                        &services, &log_channel}

#endif
