/* Adds TUNE rules to a ucc.conf. Only the blocks of earlier runs for the same job are replaced. */
#ifndef TUTTI_PERF_TUNE_FILE_H
#define TUTTI_PERF_TUNE_FILE_H

#include "common.h"

typedef struct tune_file tune_file_t;

/* Fails now, before any time is spent, if the file could not be replaced. */
tune_file_t *tune_file_open(const char *path, ucc_memory_type_t memory, uint32_t ranks);

void tune_file_start_collective(tune_file_t *file, const char *collective);
void tune_file_add_rule(tune_file_t *file, const char *component, const char *algorithm,
                        size_t first_bytes, size_t last_bytes);

/* Replaces the file in one step, frees `file`, and returns the number of new rules. */
unsigned tune_file_commit(tune_file_t *file);

/* "tl/shm" has TL_SHM_TUNE. */
void tune_variable(const char *component, char *variable, size_t capacity);
const char *tune_memory_name(ucc_memory_type_t memory);

#endif
