/* Counts, for UCC_STATS, the calls that Tutti served and those left to the MPI. */
#pragma once

#include "interposer.h"

extern HIDDEN bool stats_enabled;
extern HIDDEN atomic_ullong stats_calls[N_ENTRY_POINTS][N_REASONS];

void stats_enable(int rank);

static inline void stats_count(entry_point_t entry, reason_t reason)
{
    if (unlikely(stats_enabled)) {
        stats_calls[entry][reason]++;
    }
}
