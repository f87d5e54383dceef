/* The calls of uccx.h that only save the caller a few lines. */
#include "core/args.h"

ucc_status_t uccx_run(ucc_coll_args_t *args, ucc_team_h team)
{
    ucc_coll_req_h request;

    if (args && args->mask & UCC_COLL_ARGS_FIELD_CB) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "uccx_run takes no cb");
    }
    ucc_status_t status = ucc_collective_init(args, &request, team);
    if (status != UCC_OK) {
        return status;
    }
    request_of(request)->flags |= REQUEST_BLOCKING;
    status = ucc_collective_post(request);
    if (status == UCC_OK) {
        status = uccx_wait(request);
    }
    ucc_collective_finalize(request);
    return status;
}

uint32_t uccx_team_rank(ucc_team_h team)
{
    return team->rank;
}

uint32_t uccx_team_size(ucc_team_h team)
{
    return team->size;
}

ucc_context_h uccx_team_context(ucc_team_h team)
{
    return team->context;
}
