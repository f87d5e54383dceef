/* Decides where this process's helper threads may run, from all that its contexts know. */
#pragma once

#include "plugin/task.h"

/* While any library is live. `n_helpers` is the setting HELPER_THREADS. */
void own_cores_open(unsigned n_helpers);
void own_cores_close(void);

typedef struct {
    ucc_context_h context;
    const tutti_peer_t *self;
    tutti_peer_t *const *peers; /* on any machine, with `self` among them */
    tutti_rank_t n_peers;
    bool (*is_dead)(const tutti_peer_t *peer);
} acquaintance_t;

/* When a context has new peers. This replaces what it has told before. */
void own_cores_meet(const acquaintance_t *known);
/* Its ranks' processes may well live on, so that this alone frees no core. */
void own_cores_forget(ucc_context_h context);
