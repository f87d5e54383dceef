/* Which of a machine's cores are one rank's own. */
#pragma once

#include "utils/common.h"

#include <sched.h>

typedef struct {
    uint16_t core_of[CPU_SETSIZE]; /* each CPU's core, named by its lowest hardware thread */
    unsigned quota;                /* whole CPUs that this process's cgroup may keep busy */
} cores_machine_t;

typedef struct {
    uint64_t host; /* as in tutti_place_t: containers differ in it, and each has a quota */
    int32_t pid;
    unsigned thread; /* tells apart the ranks of one process */
    cpu_set_t cpus;
} cores_rank_t;

/* `root` is what comes before /proc and /sys. */
void cores_detect(const char *root, cores_machine_t *machine);

/*
 * Splits the own cores of ranks[self] into at most `limit` groups of whole cores, one for each
 * thread that the rank may keep busy, and returns how many. A core is its own if no other rank may
 * run on any of its hardware threads. Ranks with equal masks get equal shares of such cores.
 */
unsigned cores_divide(const cores_machine_t *machine, const cores_rank_t *ranks, unsigned n_ranks,
                      unsigned self, cpu_set_t *groups, unsigned limit);
