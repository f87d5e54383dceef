/* Tutti's library and context, for the world model or for sessions. */
#pragma once

#include "interposer.h"

typedef struct {
    ucc_lib_h lib;
    _Atomic(ucc_context_h) context;
    /* From the user's settings. */
    bool wants_stats, is_reproducible, has_progress_thread, transports_are_chosen, names_tl_mpi;
} library_t;

/* Both are local, but for making a context with a channel. `transports` is UCC_TLS, or NULL. */
bool library_open(library_t *library, ucc_thread_mode_t thread_mode);
ucc_context_h library_new_context(const library_t *library, const ucc_oob_coll_t *channel,
                                  const char *transports);

/* Equal on the ranks of one host. */
uint64_t library_host_id(void);
