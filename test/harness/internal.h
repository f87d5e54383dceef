/* What the harness's files share among themselves. */
#ifndef TEST_HARNESS_INTERNAL_H
#define TEST_HARNESS_INTERNAL_H

#include "harness/harness.h"

#include <errno.h>

BEGIN_C_DECLS

#define CHECK_SYSCALL(call) CHECKF((call) >= 0, "%s: %s", #call, strerror(errno))

enum { NOTE_BYTES = 512, EXIT_SKIPPED = 77 };

typedef enum { CASE_PASSED, CASE_FAILED, CASE_SKIPPED } case_result_t;

/* Runs one test. `report` is its stderr or its reason to skip, for the caller to free. */
case_result_t case_run(void (*body)(void), char **report);

/* A forked process whose stderr and last note its parent can read. */
typedef struct {
    pid_t pid;
    bool on_its_host; /* a rank has entered the namespaces in which it stays */
    int stderr_fd;
    char note[NOTE_BYTES];
} child_t;

/* `child` lies in shared memory. Returns 0 in the new process, which dies with its parent. */
pid_t child_start(child_t *child);
const char *child_describe_end(int wait_status);
pid_t fork_tied(void);
double timeout_scaled(double seconds);
void sleep_growing(double *pause);

int capture_open(void);
char *capture_read(int fd, off_t from); /* For the caller to free. */
void *keep(void *allocation);           /* Takes it over until the process ends. */

void oob_create(int ranks);
void oob_join(int rank);
void oob_destroy(void);

void network_isolate(void);
void hosts_create(const test_job_t *job);
void hosts_enter(int host);

END_C_DECLS

#endif
