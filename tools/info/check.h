/* ucc_info --check: a short job for each usable component, on this machine's loopback. */
#ifndef TUTTI_TOOLS_INFO_CHECK_H
#define TUTTI_TOOLS_INFO_CHECK_H

#include <stdbool.h>

/* Prints a line for each component. False if any failed. */
bool check_components(void);

typedef struct {
    const char *component;
    const char *transports; /* for UCC_TLS; NULL leaves the user's */
    unsigned ranks;
    bool on_device;
} check_job_t;

/* In a process of its own, with the job's variables set. Says on stderr why it fails. */
bool check_rank(const check_job_t *job, unsigned rank);

#endif
