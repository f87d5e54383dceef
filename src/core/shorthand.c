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

/* A message is a broadcast between two ranks, as PyTorch sends one. */
static ucc_status_t message_init(const ucc_coll_buffer_info_t *buffer, uint32_t peer, bool sends,
                                 ucc_coll_id_t tag, ucc_coll_req_h *request, ucc_team_h team)
{
    if (!buffer || !team) {
        return args_refuse(UCC_ERR_INVALID_PARAM, NULL, "%s is NULL", team ? "buffer" : "team");
    }
    if (peer >= team->size || peer == team->rank) {
        return args_refuse(UCC_ERR_INVALID_PARAM, NULL,
                           "peer %u is not another rank of this team of %u", peer, team->size);
    }
    int64_t from = sends ? team->rank : peer, to = sends ? peer : team->rank;
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_TAG | UCC_COLL_ARGS_FIELD_ACTIVE_SET,
        .coll_type = UCC_COLL_TYPE_BCAST,
        .src.info = *buffer,
        .root = (uint64_t)from,
        .tag = tag,
        .active_set = {(uint64_t)from, to - from, 2},
    };
    return ucc_collective_init(&args, request, team);
}

ucc_status_t uccx_send_init(const ucc_coll_buffer_info_t *buffer, uint32_t peer, ucc_coll_id_t tag,
                            ucc_coll_req_h *request, ucc_team_h team)
{
    return message_init(buffer, peer, true, tag, request, team);
}

ucc_status_t uccx_recv_init(const ucc_coll_buffer_info_t *buffer, uint32_t peer, ucc_coll_id_t tag,
                            ucc_coll_req_h *request, ucc_team_h team)
{
    return message_init(buffer, peer, false, tag, request, team);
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
