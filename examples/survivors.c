/* A loop that loses a rank and carries on. Run it with: ucc_run -n 4 --keep-going ./survivors */
#include <signal.h>
#include <stdio.h>
#include <ucc/api/uccx.h>

enum { STEPS = 6, FATAL_STEP = 3, DOOMED_RANK = 1 };

static ucc_status_t allreduce(int32_t *value, ucc_reduction_op_t op, ucc_team_h team)
{
    int32_t own = *value, result = 0;
    ucc_coll_args_t args = {
        .coll_type = UCC_COLL_TYPE_ALLREDUCE,
        .src.info = {&own, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
        .dst.info = {&result, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
        .op = op,
    };
    ucc_status_t status = uccx_run(&args, team);
    if (status == UCC_OK) {
        *value = result;
    }
    return status;
}

/* Some ranks may have finished the step that failed on others, so all resume at the earliest. */
static ucc_status_t recover(ucc_team_h world, ucc_team_h *team, int32_t *step)
{
    do {
        ucc_team_h survivors;
        ucc_status_t status = uccx_team_shrink(*team, &survivors);
        if (status != UCC_OK) {
            return status;
        }
        if (*team != world) {
            ucc_team_destroy(*team);
        }
        *team = survivors;
    } while (allreduce(step, UCC_OP_MIN, *team) != UCC_OK);
    return UCC_OK;
}

int main(void)
{
    ucc_team_h world;
    if (uccx_init(&world) != UCC_OK) {
        return 1;
    }

    ucc_team_h team = world;
    ucc_status_t status = UCC_OK;
    for (int32_t step = 0; step < STEPS && status == UCC_OK;) {
        if (step == FATAL_STEP && uccx_team_rank(world) == DOOMED_RANK) {
            raise(SIGKILL);
        }
        int32_t workers = 1;
        if (allreduce(&workers, UCC_OP_SUM, team) != UCC_OK) {
            status = recover(world, &team, &step);
            continue;
        }
        if (uccx_team_rank(team) == 0) {
            printf("step %d: %d ranks\n", step, workers);
        }
        step++;
    }

    if (team != world) {
        ucc_team_destroy(team);
    }
    uccx_finalize(world);
    return status != UCC_OK;
}
