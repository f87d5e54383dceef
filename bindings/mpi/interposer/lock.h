/*
 * The lock between the program's threads and the helper thread. It guards the lists of pending
 * operations, and Tutti itself. Blocking calls skip it while nothing is outstanding: the helper
 * then touches nothing, and under MPI_THREAD_MULTIPLE Tutti has its own lock.
 */
#pragma once

#include "interposer.h"

#include <pthread.h>

extern HIDDEN pthread_mutex_t progress_mutex;

/* Teams that are forming, and started requests whose end MPI has not been told of. */
extern HIDDEN atomic_uint n_outstanding;

static ALWAYS_INLINE bool nothing_is_outstanding(void)
{
    return likely(atomic_load_explicit(&n_outstanding, memory_order_acquire) == 0);
}

static inline void progress_lock(void)
{
    pthread_mutex_lock(&progress_mutex);
}

/* A thread that only polls need not wait, since the holder is making progress. */
static inline bool progress_try_lock(void)
{
    return pthread_mutex_trylock(&progress_mutex) == 0;
}

static inline void progress_unlock(void)
{
    pthread_mutex_unlock(&progress_mutex);
}
