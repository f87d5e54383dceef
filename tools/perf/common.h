/* What every part of ucc_perftest uses. A failure ends the program, and so the job. */
#ifndef TUTTI_PERF_COMMON_H
#define TUTTI_PERF_COMMON_H

#include <ucc/api/uccx.h>

#include <stdbool.h>
#include <time.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define ENV_PREFIX "PERFTEST"

#define FATAL_PRINTF __attribute__((noreturn, format(printf, 1, 2)))

FATAL_PRINTF void fail(const char *format, ...);
/* For bad input, which every rank finds alike: rank 0 prints it, and the exit status is 2. */
FATAL_PRINTF void refuse(const char *format, ...);
bool is_first_rank(void);

void require(ucc_status_t status, const char *what);
void *allocate(size_t count, size_t size); /* zeroed */
size_t multiply(size_t a, size_t b);

/* A whole number, with an optional K, M, G or T. `what` names it in the refusal. */
size_t parse_number(const char *what, const char *text, size_t least, size_t most);

uint64_t scramble(uint64_t seed, uint64_t value);
void sort_numbers(double *numbers, size_t count);

static inline double seconds_on(clockid_t source)
{
    struct timespec now;
    clock_gettime(source, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Sets one of the library's settings for later contexts, over the user's own. */
void override_setting(const char *name, const char *value);

/* The tool's own bookkeeping among the ranks. */
void team_barrier(ucc_team_h team);
void team_reduce(ucc_team_h team, double *values, size_t count, ucc_reduction_op_t op);
void team_allgather(ucc_team_h team, const void *own, void *all, size_t bytes);

#endif
