/* Adds up one number from each rank. Run it with: ucc_run -n 3 ./allreduce */
#include <stdio.h>
#include <ucc/api/uccx.h>

int main(void)
{
    ucc_team_h team;
    if (uccx_init(&team) != UCC_OK) {
        return 1;
    }

    int32_t own = (int32_t)uccx_team_rank(team) + 1, sum = 0;
    ucc_coll_args_t allreduce = {
        .coll_type = UCC_COLL_TYPE_ALLREDUCE,
        .src.info = {&own, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
        .dst.info = {&sum, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
        .op = UCC_OP_SUM,
    };
    ucc_status_t status = uccx_run(&allreduce, team);
    if (status == UCC_OK) {
        printf("rank %u of %u: the sum is %d\n", uccx_team_rank(team), uccx_team_size(team), sum);
    }

    uccx_finalize(team);
    return status != UCC_OK;
}
