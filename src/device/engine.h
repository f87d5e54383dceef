/* Execution engines, and the triggers that tie a posted request to one. */
#pragma once

#include "core/request.h"
#include "device/staging.h"

#define TRIGGER_MAX_STAGINGS 3

typedef struct ucc_ee {
    team_t *team;
    ucc_ee_params_t params;
    const tutti_mc_iface_t *mc; /* NULL for a CPU thread */
    tutti_list_t triggers;      /* oldest first */
    tutti_list_t retired; /* those whose requests have ended while a stream may still use them */
    unsigned n_triggers;
    tutti_list_t incoming, outgoing; /* events */
    unsigned n_incoming, n_outgoing;
    bool overflowed;
} engine_t;

/*
 * While it runs, a triggered request's task has the trigger's offer in front of its own. The
 * posting thread puts everything on the stream, including a gate: a wait for a word of pinned
 * memory. Progress then lets the stream go on with one store, and never calls CUDA for it.
 */
typedef struct trigger {
    tutti_offer_t offer;
    const tutti_offer_t *wrapped;
    engine_t *engine;
    request_t *request; /* NULL once it has ended */
    tutti_list_t link;
    enum { TRIGGER_WAITING, TRIGGER_RUNNING, TRIGGER_FINISHING } stage;
    bool signalled; /* on a CPU thread: its event has come */

    tutti_mc_stream_t stream;
    pthread_t poster;
    bool posting;
    enum { PLACING_OPEN, PLACING_ASKED, PLACING_DONE } placing;
    ucc_status_t placing_status;
    bool gated;
    tutti_mc_fence_t *gate, *end;
    /* Emptied last to first, after the collective. The trigger frees them. */
    staging_t *stagings[TRIGGER_MAX_STAGINGS];
    unsigned n_stagings;
    const staging_t *before_gate; /* filled just before the gate */
} trigger_t;

/* Without the lock: waits for the team's collectives that streams are waiting for. */
void engines_drain(team_t *team);

/* The rest is under the lock. */
void engine_report(engine_t *engine, ucc_event_type_t type, request_t *request);
trigger_t *trigger_new(engine_t *engine, request_t *request);
/* Gives the request its own offer back. */
void trigger_end(trigger_t *trigger);
/* Frees the engine's retired triggers that their streams have passed. */
void triggers_collect(engine_t *engine);
/* After the post: returns once the stream is ordered behind the request. Unlocks meanwhile. */
void trigger_place(trigger_t *trigger);

/* For tasks on device memory, which find it in request_t.trigger if there is a stream. */
static inline void trigger_keep(trigger_t *trigger, staging_t *staging)
{
    trigger->stagings[trigger->n_stagings++] = staging;
}

/* The task has made the stream wait for it. */
void trigger_placed(trigger_t *trigger);
/* The task runs on the host: the stream is to fill `staging`, and wait at a gate. */
void trigger_ask_gate(trigger_t *trigger, staging_t *staging);
/* UCC_OK once the stream has come to that gate. */
ucc_status_t trigger_at_gate(trigger_t *trigger);
