/* Whether another rank's process still runs. */
#pragma once

#include "utils/common.h"

/* Ranks exchange this as it is. */
typedef struct {
    uint64_t pid_space; /* equal where pids mean the same; 0 if that is not known */
    uint64_t started;   /* tells a process from a later one with its pid */
    int64_t born;       /* the same moment, in nanoseconds of the wall clock */
    int64_t pid;
    char host[64];
} process_t;

typedef enum { PROCESS_UNKNOWN, PROCESS_RUNS, PROCESS_GONE } process_state_t;

void process_identify(process_t *self);
process_state_t process_state(const process_t *self, const process_t *other);
uint64_t process_new_nonce(const process_t *process); /* random, and never 0 */
