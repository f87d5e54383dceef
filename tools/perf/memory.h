/* Host and CUDA memory. The CUDA driver is loaded only if it is asked for. */
#ifndef TUTTI_PERF_MEMORY_H
#define TUTTI_PERF_MEMORY_H

#include "common.h"

/* Sets the type for all calls below. The ranks of a host take its GPUs in turn. */
void memory_choose(ucc_memory_type_t type, ucc_team_h team);

/* Collective. Fails if the ranks of a host need more than it has. */
void memory_require_room(double bytes, ucc_team_h team);

void *memory_allocate(size_t bytes);
void memory_free(void *memory, size_t bytes);

/* Both have finished when they return. Either side of a copy may be host memory. */
void memory_copy(void *dst, const void *src, size_t bytes);
void memory_set(void *dst, unsigned char byte, size_t bytes);

void *memory_stream(void);
void memory_wait_for_stream(void);

/* The most memory that the process has had resident since the reset; NAN if unknown. */
void memory_reset_peak(void);
double memory_peak_bytes(void);

#endif
