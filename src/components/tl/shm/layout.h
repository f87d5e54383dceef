/*
 * What lies in shared memory. Each context owns one segment: a header, its bounce buffers, and a
 * pair of channels for each guest, which is a peer with a higher id. A busy team has a
 * segment too (slots.h).
 *
 * A channel is a ring of records. The sender fills a record and writes its stamp last; the receiver
 * polls the stamp, copies the data out, and counts the record as consumed. A tiny message lies in
 * the record or its tail, and a small one in an eager buffer of the pair. A large one goes in
 * pieces through the sender's bounce buffers, or by rendezvous, where the receiver reads the
 * sender's own buffer.
 *
 * Every word has one writer unless it says otherwise, and words with different writers are 128
 * bytes apart, since processors fetch cache lines in pairs.
 */
#pragma once

#include "plugin/component.h"
#include "utils/common.h"

#include <stdalign.h>
#include <stdatomic.h>

enum {
    SHM_LINE = 64,
    SHM_APART = 2 * SHM_LINE,
    SHM_PAGE = 4096,
    SHM_RECORDS = 64,
    SHM_SHORT_BYTES = 96,
    SHM_TAIL_BYTES = 384,
    SHM_RING_BYTES = 32 * 1024,
    SHM_RING_PIECE = 8 * 1024,
    SHM_EAGER_BUFFERS = 2, /* for each end of a pair to begin with */
    SHM_EAGER_BYTES = 64 * 1024,
    SHM_SMALL_PIECE = 16 * 1024,
    SHM_BOUNCE_BUFFERS = 64,
    SHM_SIZE_CLASSES = 6,
    SHM_NOTICES = 8,
    SHM_LED_RINGS = 16, /* segments are limited, by kernel.shmmni */
    SHM_MAX_PEERS = 2048,
};

/* Where a record's part of its message is. */
typedef enum {
    SHM_IN_RECORD, /* the whole message */
    /* Likewise. The reader knows that place beforehand, and fetches it together with the record. */
    SHM_IN_TAIL,
    /*
     * The reader keeps it, for a message in the other direction. Reading has just brought it into
     * that core's cache, so the lines cross between cores once for each use and not twice.
     */
    SHM_IN_EAGER,
    SHM_IN_RING,   /* the fallback: an unexpected message never keeps a part of the ring */
    SHM_ANNOUNCED, /* nowhere yet: its pieces follow, in the stream that `position` names */
    SHM_IN_BOUNCE, /* held until the reader returns it; several may read one */
    SHM_IN_SENDER, /* a rendezvous; it holds an empty bounce buffer, whose number names it */
} shm_where_t;

/*
 * In a rendezvous the sender offers its buffer, and the receiver reads it with a single copy, so
 * the sender has to wait. If the receiver has not taken an optional offer within 20 µs, the sender
 * withdraws it and copies through shared memory instead. It does the same when the receiver refuses
 * because it cannot read the buffer. A compare-and-swap settles which end came first.
 */
enum { SHM_RNDV_REQUIRED, SHM_RNDV_OPTIONAL, SHM_RNDV_TAKEN, SHM_RNDV_REFUSED, SHM_RNDV_WITHDRAWN };

typedef struct {
    _Atomic uint16_t stamp; /* its number in the channel, plus 1; written last */
    uint8_t where;
    uint8_t buffer; /* which eager or bounce buffer */
    uint32_t bytes; /* of the piece, unless it is SHM_IN_SENDER */
    uint32_t slot;
    uint32_t team_mark;
    uint64_t operation;
    uint64_t signature;
    union {
        char data[SHM_SHORT_BYTES];
        struct {
            uint64_t offset, total; /* of the piece in its message, and of that message */
            uint64_t position;      /* in the ring, or in the sender's memory */
            uint32_t stream;        /* the upper half of the slot */
        };
    };
} shm_record_t;

_Static_assert(sizeof(shm_record_t) == SHM_APART, "records are read while the next is written");

typedef struct {
    uint32_t bytes;
    char data[TUTTI_NOTICE_MAX_BYTES];
} shm_notice_t;

/* One direction between two contexts. */
typedef struct {
    alignas(SHM_PAGE) shm_record_t records[SHM_RECORDS];

    /* The reader's side. */
    alignas(SHM_APART) _Atomic uint32_t consumed;
    _Atomic uint64_t returned; /* a bounce buffer's bit flips each time it is returned */
    _Atomic uint32_t notices_read;

    /* Also the reader's, but seldom written. */
    alignas(SHM_APART) _Atomic bool can_pull; /* it is allowed to read the writer's memory */
    _Atomic bool advice[SHM_SIZE_CLASSES];    /* see advice.h */

    alignas(SHM_APART) _Atomic uint8_t
        rendezvous[SHM_BOUNCE_BUFFERS]; /* by bounce buffer; both ends write */

    alignas(SHM_APART) _Atomic uint32_t notices_written;
    shm_notice_t notices[SHM_NOTICES];
    alignas(SHM_PAGE) char ring[SHM_RING_BYTES];
    char tails[SHM_RECORDS][SHM_TAIL_BYTES]; /* by record */
} shm_channel_t;

typedef struct {
    shm_channel_t channels[2]; /* from the segment's owner, and to it */
    char eager_buffers[2 * SHM_EAGER_BUFFERS][SHM_EAGER_BYTES];
} shm_pair_t;

/* Where a group's members find its slot ring. */
typedef struct {
    _Atomic uint64_t group_key; /* 0 if the entry is free */
    _Atomic int segment_id;
} shm_listing_t;

typedef struct {
    alignas(SHM_PAGE) uint64_t owner_id;
    uint32_t bounce_bytes;
    uint32_t n_pairs;
    uint32_t numa_node; /* where it was made, as the kernel counts */
    _Atomic bool left;
    _Atomic int cpu;                               /* where the owner last waited, plus 1 */
    alignas(SHM_APART) _Atomic uint64_t cancelled; /* by bounce buffer: its rendezvous is void */
    alignas(SHM_APART) _Atomic uint32_t futex;     /* odd while the owner sleeps; any peer writes */
    alignas(SHM_APART) _Atomic uint32_t doorbell;  /* notices and first uses; any peer writes */
    alignas(SHM_APART) shm_listing_t led_rings[SHM_LED_RINGS]; /* of groups that it is rank 0 of */
    alignas(SHM_APART) _Atomic uint64_t guests[SHM_MAX_PEERS]; /* by pair; either end claims one */
    _Atomic bool in_use[SHM_MAX_PEERS]; /* by pair; set by the end that needs it first */
} shm_header_t;

static inline size_t shm_segment_bytes(size_t bounce_bytes, size_t n_pairs)
{
    return sizeof(shm_header_t) + SHM_BOUNCE_BUFFERS * bounce_bytes + n_pairs * sizeof(shm_pair_t);
}

static inline char *shm_bounce_buffers(shm_header_t *header)
{
    return (char *)(header + 1);
}
