/*
 * The control block is a team's shared, pinned memory. Each collective in flight has a slot in it,
 * where the ranks describe their buffers and where their streams signal each other. It starts as
 * all zeros.
 */
#pragma once

#include "plugin/device.h"
#include "utils/common.h"

#define CONTROL_MAX_RANKS 32
#define CONTROL_SLOTS 256
#define CONTROL_CELLS 8192 /* for each rank */
#define NO_CELL UINT32_MAX

enum { SIDE_SRC, SIDE_DST, SIDES };

typedef struct {
    /* Words that streams write. */
    _Alignas(64) atomic_uint ready; /* the rank's stream has done its earlier work */
    atomic_uint finished;           /* its share as a leader is done */
    atomic_uint passed;             /* its stream has gone on, and looks at the slot no more */

    _Alignas(64) bool deferred; /* see collective.c */
    bool captured;
    uint32_t cell; /* if it is */
    tutti_mc_share_t shares[SIDES];
    tutti_block_t blocks[]; /* by side, then by rank; the offsets are addresses in that process */
} member_t;

/* slot_t.state. Once all have arrived, the count and the candidates no longer change. */
#define STATE_ARRIVALS UINT64_C(0xff)
#define STATE_CANDIDATE(rank) (UINT64_C(1) << 32 << (rank)) /* is there to lead, if chosen */

typedef struct {
    _Alignas(128) _Atomic uint64_t state;
    uint64_t signature;
    atomic_uint arrived;  /* a bit for each rank */
    atomic_uint launched; /* 0, or one of the following */

    _Alignas(128) atomic_uint released; /* a bit for each rank that may go on */
    atomic_uint veto;                   /* the status of a failure: kernels must touch nothing */
} slot_t;

enum { LAUNCH_BEGUN = 1, LAUNCH_ENDED };

/* A word that streams set, wait for and clear again. After a failure, `stuck` ends every wait. */
typedef struct {
    _Alignas(8) atomic_uint set;
    atomic_uint stuck;
} flag_t;

/* One rank's flags for one captured collective. They are all clear between its replays. */
typedef struct {
    flag_t ready, finished, released;
} cell_t;

typedef struct {
    atomic_uint graph_veto; /* as a slot's, for all captured collectives */
    atomic_uint attached;   /* a bit for each rank of the team */
    _Alignas(128) atomic_bool locked;
    struct {
        uint64_t operation;
        atomic_uint users; /* the slot is free without any */
    } index[CONTROL_SLOTS];
} control_header_t;

typedef struct {
    control_header_t *header; /* NULL until it is attached */
    uint64_t key;
    tutti_rank_t rank, size;
    size_t bytes, slot_bytes, member_bytes;
    int file;
    const tutti_mc_stream_ops_t *streams;
    int device;
} control_t;

bool control_attach(control_t *control, const tutti_device_setup_t *setup);
/* Once all ranks have attached, or never will. */
void control_close_file(control_t *control);
void control_detach(control_t *control);

/* Finds or opens the task's slot. UCC_INPROGRESS while there is no room. */
ucc_status_t control_join(control_t *control, const tutti_task_t *task, slot_t **slot);
void control_leave(control_t *control, slot_t *slot);
cell_t *control_cell(const control_t *control, tutti_rank_t rank, uint32_t index);

static inline member_t *control_member(const control_t *control, const slot_t *slot,
                                       tutti_rank_t rank)
{
    return (member_t *)((char *)(slot + 1) + rank * control->member_bytes);
}
