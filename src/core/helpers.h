/* Helper threads, which share a large copy or reduction with the thread that asks for it. */
#pragma once

#include "plugin/component.h"

#include <sched.h>

#define HELPERS_MAX_THREADS 32 /* with the caller */

/*
 * Gives the CPUs of each thread that may work at once. The caller of helpers_share stands in for
 * one of them. Ends the helpers that run, if this is a change; they start when there is work.
 */
void helpers_place(const cpu_set_t *cpus, unsigned n_threads);

/* As in tutti_services_t. */
unsigned helpers_count(void);
void helpers_share(tutti_slice_work_t work, void *argument, size_t bytes);
