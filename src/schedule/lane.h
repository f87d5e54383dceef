/* A lane takes one fragment at a time through an algorithm's rounds. */
#pragma once

#include "schedule/executor.h"
#include "schedule/mover.h"

typedef struct {
    tutti_transfer_t transfer;
    const step_t *step;
    bool bounced; /* owns its buffer, which holds the span packed on the host */
} message_t;

typedef enum {
    LANE_IDLE,
    LANE_READY,      /* for the next steps */
    LANE_ALLOCATING, /* the next step waits for its bounce buffer */
    LANE_PACKING,    /* some sends wait for copies from a device */
    LANE_IN_FLIGHT,  /* waits for messages, and for work on a device */
} lane_state_t;

/* One buffer, as a fragment sees it. */
typedef struct {
    uintptr_t base;
    size_t stride; /* from one block to the next */
} view_t;

typedef struct lane {
    const executor_t *run;
    lane_state_t state;
    unsigned round, cursor;
    unsigned n_messages, n_complete;
    size_t fragment;
    size_t offset; /* of the fragment, in the vector or in each block */
    size_t pitch;  /* bytes of a full block */
    bool even;     /* no list of blocks applies */
    size_t extent; /* if even: bytes of all blocks together, so that the last may be short */
    view_t views[BUFFER_KINDS];
    steps_t steps;
    message_t *messages;
    char *scratch;
    mover_t mover;
} lane_t;

void lane_begin(lane_t *lane, size_t fragment);
/* UCC_OK once the fragment is done. */
ucc_status_t lane_advance(lane_t *lane, shape_t *shape);
void lane_cancel(lane_t *lane);
