/* What every plug-in has, and the services that the core gives it. */
#pragma once

#include "config.h"
#include "log.h"
#include "task.h"

#include <stdio.h>

#define TUTTI_COMPONENT_ABI 3
#define TUTTI_NOTICE_MAX_BYTES 480

typedef struct tutti_mc_iface tutti_mc_iface_t;
typedef void (*tutti_slice_work_t)(void *argument, size_t offset, size_t bytes);

/* Later versions only add entries at the end. Call these from a component's own callbacks only. */
typedef struct {
    unsigned abi;

    /*
     * A part of a group, served by cl/basic. Purely local: every member calls it with the same
     * ranks (of the parent, own rank included) and the same label, which tells siblings apart.
     */
    ucc_status_t (*group_create)(const tutti_group_t *parent, const tutti_rank_t *ranks,
                                 tutti_rank_t size, uint64_t label, tutti_group_t **group);
    void (*group_destroy)(tutti_group_t *group);

    /*
     * Selects and prepares a task that does part of the parent's work. Give tutti_task_start() a
     * tutti_hash_mix() of the parent's operation. No heap allocation in a steady state. The blocks
     * of coll must outlive it.
     */
    ucc_status_t (*task_create)(const tutti_task_t *parent, const tutti_group_t *group,
                                const tutti_coll_t *coll, tutti_task_t **task);
    void (*task_destroy)(tutti_task_t *task);

    /* Records why a task fails, for the one line that the core logs, and returns status. */
    ucc_status_t (*task_fail)(const tutti_task_t *task, const tutti_peer_t *peer_or_null,
                              ucc_status_t status, const char *format, ...) TUTTI_PRINTF_LIKE(4);
    /* Likewise, for a message of the same operation with another signature or another length. */
    ucc_status_t (*task_mismatch)(const tutti_task_t *task, const tutti_peer_t *peer,
                                  uint64_t signature);
    ucc_status_t (*task_wrong_length)(const tutti_task_t *task, const tutti_peer_t *peer,
                                      size_t sent, size_t expected);

    /* Pooled memory, aligned to 64 bytes. Free it with the size that it was asked for. */
    ucc_status_t (*scratch_alloc)(ucc_context_h context, size_t bytes, void **buffer);
    void (*scratch_free)(ucc_context_h context, void *buffer, size_t bytes);

    /* The component for a memory type, or NULL. */
    const tutti_mc_iface_t *(*mc_find)(ucc_memory_type_t type);

    /* Hands over what a peer passed to tutti_tl_iface_t.notify. Only from
     * tutti_tl_iface_t.poll_notices. */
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
    bool (*message_is_stale)(ucc_context_h context, const tutti_peer_t *peer, uint32_t team_mark,
                             uint64_t operation, uint64_t signature);
    /* For such a transport, when a receive has taken a message that is still arriving. */
    void (*task_matched)(const tutti_task_t *task);

    /* For a transport that uses the matcher: one of the task's transfers has ended. */
    void (*task_wake)(const tutti_task_t *task);

    /* For UCC_STATS: bytes of messages that a transport copied, and that it moved with no copy. */
    void (*count_bytes)(const tutti_component_t *component, size_t copied, size_t zero_copy);

    /* How many helper threads this process may use now. Ranks may differ in it. */
    unsigned (*count_helpers)(void);
    /*
     * Calls `work` once for each slice of `bytes`, on this thread and on any helpers at once, and
     * returns when all are done. Slices begin at multiples of 4096. `work` may use no service.
     */
    void (*share_work)(tutti_slice_work_t work, void *argument, size_t bytes);
} tutti_services_t;

typedef enum { TUTTI_LAYER_CL, TUTTI_LAYER_TL, TUTTI_LAYER_MC } tutti_layer_t;

/* Attribute queries. The core zeroes everything but the mask and the inputs before it asks. */
enum {
    TUTTI_COMPONENT_ATTR_THREAD_MODE = 1,
    TUTTI_COMPONENT_ATTR_COLL_TYPES = 2,
    TUTTI_COMPONENT_ATTR_TEAM_SIZES = 4,
    TUTTI_COMPONENT_ATTR_ADDRESS = 8,
    TUTTI_COMPONENT_ATTR_ADDRESS_BYTES = 16,
};

enum {
    TUTTI_COMPONENT_FLAG_COLLECTIVES = 1, /* offers collectives of its own */
    TUTTI_COMPONENT_FLAG_MESSAGES = 2,    /* has send, recv, notify and check */
    TUTTI_COMPONENT_FLAG_NETWORK = 4,     /* reaches other hosts; opened only if a job needs it */
    TUTTI_COMPONENT_FLAG_OPT_IN = 8,      /* opened only if a TLS setting names it */
    TUTTI_COMPONENT_FLAG_OPENS_LATE = 16, /* has no effect */
    TUTTI_COMPONENT_FLAG_SCANS = 32,      /* a layer that is asked to offer scans too */
};

typedef struct {
    uint64_t mask;
    uint64_t flags; /* set whatever the mask */
    ucc_thread_mode_t thread_mode;
    uint64_t coll_types;
    tutti_rank_t min_team_size, max_team_size;
} tutti_component_lib_attr_t;

typedef struct {
    uint64_t mask;
    uint64_t flags; /* set whatever the mask */
    void *address;  /* an input: room for address_bytes, which TUTTI_COMPONENT_ATTR_ADDRESS fills */
    size_t address_bytes;
} tutti_component_context_attr_t;

/* The first member of tutti_cl_iface_t, tutti_tl_iface_t and tutti_mc_iface_t. */
struct tutti_component_info {
    tutti_layer_t layer;
    const char *name; /* with its layer: "tl/shm" */
    unsigned score;   /* the highest wins */
    unsigned flags;   /* COMPONENT_FLAG_* */
    /* Its own settings. The core adds LOG_LEVEL, TUNE for a CL or TL, and TLS for a CL. */
    tutti_config_table_t config;
    /* Optional; its algorithms, from index 0 until NULL. */
    const tutti_method_t *(*method)(unsigned index);
    /* Optional; changes the defaults: any thread mode, collective and team size. */
    void (*lib_attr)(tutti_component_lib_attr_t *attr);
    /* Optional; writes lines that say what it finds on this machine, and whether it is usable. */
    ucc_status_t (*report)(const void *config, FILE *stream);
};

/* The one symbol that a plug-in exports. */
typedef struct {
    unsigned abi;
    const tutti_component_t *component;
    const tutti_services_t **services;
    tutti_log_channel_t *log_channel;
} tutti_component_entry_t;

extern TUTTI_HIDDEN const tutti_services_t *tutti_services;

/* Once in each plug-in, with its tutti_cl_iface_t, tutti_tl_iface_t or tutti_mc_iface_t. */
#define TUTTI_COMPONENT_EXPORT(iface)                                                              \
    const tutti_services_t *tutti_services;                                                        \
    tutti_log_channel_t tutti_log_channel;                                                         \
    TUTTI_EXPORTED const tutti_component_entry_t tutti_component = {                               \
        TUTTI_COMPONENT_ABI, &(iface).component, &tutti_services, &tutti_log_channel}
