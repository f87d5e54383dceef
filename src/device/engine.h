/* Execution engines, and the triggers that tie a posted request to one. */
#pragma once

#include "device/placement.h"

typedef struct ucc_ee {
    team_t *team;
    ucc_ee_params_t params;
    const tutti_mc_iface_t *mc; /* NULL for a CPU thread */
    tutti_list_t triggers;      /* oldest first */
    unsigned n_triggers;
    struct trigger *placing; /* whose work is being put on the stream; one at a time */
    staging_reuse_t reuse;
    tutti_list_t incoming, outgoing; /* events */
    unsigned n_incoming, n_outgoing;
    bool overflowed;
} engine_t;

/*
 * While it runs, a triggered request's task has the trigger's offer in front of its own. Until all
 * its work is on the stream, only the posting thread calls it, from outside any round of progress.
 */
typedef struct trigger {
    tutti_offer_t offer;
    const tutti_offer_t *wrapped;
    engine_t *engine;
    request_t *request; /* NULL once it has ended */
    tutti_list_t link;
    enum { TRIGGER_WAITING, TRIGGER_RUNNING, TRIGGER_FINISHING } stage;
    bool signalled; /* on a CPU thread: its event has come */

    placement_t *placement; /* NULL on a CPU thread */
    pthread_t poster;
    bool posting; /* the post has not returned */
    bool driving; /* and is calling the task */
} trigger_t;

/* Without the lock: waits for the team's collectives that streams are waiting for. */
void engines_drain(team_t *team);
/* Without the lock: for a callback that posts, while the thread is in an earlier post. */
void triggers_finish_placing(void);

/* The rest is under the lock. */
void engine_report(engine_t *engine, ucc_event_type_t type, request_t *request);
/* It takes over a hold on the stream, and even if it fails. */
trigger_t *trigger_new(engine_t *engine, request_t *request, tutti_mc_stream_t stream);
/* Gives the request its own offer back. */
void trigger_end(trigger_t *trigger);
/*
 * After the post: returns once the stream is ordered behind the request, and unlocks meanwhile.
 * Gives the reason why it could not be captured, or NULL.
 */
const char *trigger_place(trigger_t *trigger);
