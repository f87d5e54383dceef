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

enum { SIDE_SRC, SIDE_DST, SIDES };

typedef struct {
    /* Words that streams write. */
    _Alignas(64) atomic_uint ready; /* the rank's stream has done its earlier work */
    atomic_uint finished;           /* its share as a leader is done */
    atomic_uint passed;             /* its stream has gone on, and looks at the slot no more */

    _Alignas(64) bool triggered;
    bool may_pass;
    uint64_t process;
    tutti_mc_identity_t gpu;
    tutti_mc_share_t shares[SIDES];
    tutti_block_t blocks[]; /* by side, then by rank; the offsets are addresses in that process */
} member_t;

/* slot_t.state. Once all have arrived, the count and the candidates no longer change. */
#define STATE_ARRIVALS UINT64_C(0xff)
#define STATE_TO_HOST (UINT64_C(1) << 8)
#define STATE_PASS (UINT64_C(1) << 9)
#define STATE_CANDIDATE(rank) (UINT64_C(1) << 32 << (rank)) /* is there to lead, if chosen */

typedef struct {
    _Alignas(128) _Atomic uint64_t state;
    uint64_t signature;
    tutti_rank_t size;
    atomic_uint arrived; /* a bit for each rank */
    atomic_uint launched;

    _Alignas(128) atomic_uint released; /* a bit for each rank that may go on */
    atomic_uint veto;                   /* the status of a failure: kernels must touch nothing */
} slot_t;

/* What collectives have shown about the ranks' GPUs. */
enum { GPUS_SEVERAL = 1, GPUS_ONE_EACH = 2, GPUS_UNREACHABLE = 4 };

typedef struct {
    atomic_uint gpu_facts;
    atomic_uint attached; /* a bit for each rank of the team */
    _Alignas(128) atomic_bool locked;
    struct {
        uint64_t operation;
        atomic_uint users; /* the slot is free without any */
    } index[CONTROL_SLOTS];
} control_header_t;

typedef struct {
    control_header_t *header; /* NULL until it is attached */
    const tutti_group_t *group;
    size_t bytes, slot_bytes, member_bytes;
    int file;
    const tutti_mc_stream_ops_t *streams;
    int device;
} control_t;

ucc_status_t control_attach(control_t *control, const tutti_group_t *group,
                            const tutti_device_call_t *call);
void control_detach(control_t *control);

/* Finds or opens the task's slot. UCC_INPROGRESS while there is no room. */
ucc_status_t control_join(control_t *control, const tutti_task_t *task, bool may_pass,
                          slot_t **slot);
void control_leave(control_t *control, slot_t *slot);

static inline member_t *control_member(const control_t *control, const slot_t *slot,
                                       tutti_rank_t rank)
{
    return (member_t *)((char *)(slot + 1) + rank * control->member_bytes);
}
