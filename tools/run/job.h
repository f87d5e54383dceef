/* Starts local ranks and watches over them. */
#ifndef TUTTI_RUN_JOB_H
#define TUTTI_RUN_JOB_H

#include <stdbool.h>

#define JOB_MAX_RANKS 4096

typedef struct {
    unsigned size;
    unsigned kill_after; /* seconds from asking the ranks to end to killing them */
    unsigned restarts;   /* how many failed ranks are replaced, in all */
    bool bind, keep_going;
    char **command;
} job_options_t;

/* Returns the exit status of the whole job. */
int job_run(const job_options_t *options);

#endif
