/*
 * A loop that loses a rank, and goes on at full size with the state that it had.
 * Run it with: ucc_run -n 4 --restart 1 ./replacement
 */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucc/api/uccx.h>

enum { RANKS = 4, STEPS = 6, FATAL_STEP = 3, DOOMED_RANK = 0, PATIENCE_SECONDS = 30 };

typedef struct {
    int64_t step, total;
} state_t;

static ucc_status_t allreduce(int64_t *values, size_t count, ucc_reduction_op_t op, ucc_team_h team)
{
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
        .coll_type = UCC_COLL_TYPE_ALLREDUCE,
        .dst.info = {values, count, UCC_DT_INT64, UCC_MEMORY_TYPE_HOST},
        .op = op,
    };
    return uccx_run(&args, team);
}

/* All take the state of the rank that is furthest on. A replacement starts with none. */
static ucc_status_t catch_up(state_t *state, ucc_team_h team)
{
    int64_t size = uccx_team_size(team), furthest = state->step * size + uccx_team_rank(team);
    state_t copy = *state;
    ucc_status_t status = allreduce(&furthest, 1, UCC_OP_MAX, team);
    ucc_coll_args_t args = {
        .coll_type = UCC_COLL_TYPE_BCAST,
        .src.info = {&copy, sizeof copy, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST},
        .root = furthest % size,
    };

    if (status == UCC_OK && (status = uccx_run(&args, team)) == UCC_OK) {
        *state = copy;
    }
    return status;
}

static ucc_status_t work(state_t *state, ucc_team_h team)
{
    ucc_status_t status = catch_up(state, team);
    bool saw_the_start = state->step == 0;

    while (status == UCC_OK && state->step < STEPS) {
        if (saw_the_start && state->step == FATAL_STEP && uccx_team_rank(team) == DOOMED_RANK) {
            raise(SIGKILL);
        }
        int64_t share = uccx_team_rank(team) + 1;
        if ((status = allreduce(&share, 1, UCC_OP_SUM, team)) == UCC_OK) {
            *state = (state_t){state->step + 1, state->total + share};
        }
        if (status == UCC_OK && uccx_team_rank(team) == DOOMED_RANK) {
            printf("step %d: %u ranks, total %d\n", (int)state->step, uccx_team_size(team),
                   (int)state->total);
            fflush(stdout);
        }
    }
    return status;
}

int main(void)
{
    state_t state = {0};
    ucc_team_h team, grown;

    if (uccx_init(&team) != UCC_OK) { /* in a replacement, this joins the others */
        return EXIT_FAILURE;
    }
    while (work(&state, team) != UCC_OK) {
        if (uccx_team_grow(team, RANKS, PATIENCE_SECONDS, NULL, &grown) != UCC_OK) {
            return EXIT_FAILURE;
        }
        ucc_team_destroy(team);
        team = grown;
    }
    return uccx_finalize(team) != UCC_OK;
}
