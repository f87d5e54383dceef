/* Runs a problem on a team, once at a time. */
#ifndef TUTTI_PERF_RUNNER_H
#define TUTTI_PERF_RUNNER_H

#include "problem.h"

typedef struct {
    problem_t *problem;
    ucc_team_h team;
    ucc_ee_h engine;
    ucc_coll_req_h requests[2 * MAX_BUFFERS];
    unsigned n_requests;
} runner_t;

void runner_open(runner_t *runner, problem_t *problem, ucc_team_h team);
void runner_close(runner_t *runner);

void runner_start(runner_t *runner);
void runner_finish(runner_t *runner);

/* Runs it once, and gives the choice as "tl/shm @name", or "" if there was none to make. */
#define CHOICE_SIZE 96
void runner_find_choice(runner_t *runner, char choice[CHOICE_SIZE]);

#endif
