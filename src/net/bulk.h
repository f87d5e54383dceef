/*
 * Zero-copy messages. The sender registers its buffer and sends an offer in place of an RTS. The
 * receiver reads the buffer straight into its own, a few MiB at a time, and says so in its CTS. The
 * sender then confirms that it held the buffer throughout, and only that completes the receive.
 * If anything prevents the reads, the CTS asks for the data in packets, as it does after an RTS.
 *
 * Reads use an endpoint of their own, which carries nothing that cannot be sent again. When a
 * request fails, its receives start no more reads and its sends withdraw their offers. If the reads
 * do not drain or the peer does not answer in time, that endpoint is closed, which ends every
 * access to a caller's buffer whatever the peer does. Other transfers go on in packets.
 *
 * Registrations are cached by the network library, which must see all memory that is unmapped.
 * Nothing here depends on a registration really ending.
 */
#pragma once

#include "net/format.h"
#include "plugin/tl.h"

#define BULK_READ_BYTES (2 * MIB)
#define BULK_REGION_READS 2

typedef struct net_context net_context_t;
typedef struct net_link net_link_t;
typedef struct bulk_region bulk_region_t;

typedef struct {
    void *wire_state[8]; /* first, and large enough for libfabric's context */
    bulk_region_t *region;
    size_t offset, bytes; /* no bytes while it is idle */
} bulk_read_t;

/* A caller's buffer, while the network may use it. */
struct bulk_region {
    net_link_t *link;
    char *data;
    size_t bytes;
    tutti_memory_t memory;
    bool is_source;
    offer_t offer; /* of a destination, the key and address last only until `map` returns */
    void *registration, *key; /* the wire's */
    uint64_t key_number;      /* likewise */

    tutti_transfer_t *transfer;
    uint32_t sequence;
    size_t issued;
    unsigned n_reads;
    bool failed, stopping;
    uint64_t deadline; /* 0, or it is being given up and the endpoint closes at this time */
    tutti_list_t member;
    bulk_read_t reads[BULK_REGION_READS];
};

/* The bulk endpoint. Calls that fail return the reason, as a static string. */
typedef struct {
    /* The address lasts until close, which is also called if this fails. */
    const char *(*open)(net_context_t *context, const void **address, size_t *bytes);
    /* Afterwards no read touches any region. Calls bulk_unmap_all when its library allows it. */
    void (*close)(net_context_t *context);
    /* Sets link->bulk.handle. */
    const char *(*connect)(net_link_t *link, const void *address, size_t bytes);
    void (*disconnect)(net_link_t *link); /* once it has no reads */
    /* Registers it. For a source, sets the offer's key and source. Unmap follows even a failure. */
    const char *(*map)(bulk_region_t *region);
    void (*unmap)(bulk_region_t *region); /* may be repeated */
    /* Calls bulk_read_done, now or later. False if there is no room now. */
    bool (*read)(bulk_read_t *read);
    bool (*progress)(net_context_t *context);
} bulk_wire_t;

typedef struct {
    union {
        void *pointer;
        uint64_t number;
    } handle;
    uint32_t generation; /* of the peer's endpoint; 0 until its first offer */
    bool connected;
    bool failed; /* that endpoint cannot be read */
    unsigned n_destinations, n_reads;
    uint64_t moved_at;
    uint64_t withdrawn; /* offers up to this number must not be taken */
} bulk_link_t;

typedef struct {
    const void *address; /* NULL while the endpoint is closed */
    size_t address_bytes;
    uint32_t generation;
    uint64_t last_offer;
    uint64_t resume_at, pause; /* after trouble, messages go in packets for a while */
    tutti_list_t sources, destinations;
} bulk_t;

void bulk_read_done(bulk_read_t *read, const char *error);
void bulk_unmap_all(net_context_t *context);
/* For a wire whose library has registered these bytes: keeps them in a forked child. */
void bulk_keep_in_child(void *data, size_t bytes);
/* Whether a fork leaves registered pages with the parent, and copies them for the child. */
bool bulk_survives_fork(void);
