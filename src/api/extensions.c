/* The collectives that UCC lacks. */
#include "api/collective.h"

static ucc_status_t build_scan(request_t *request, ucc_coll_args_t *args, void *unused)
{
    request->flags |= REQUEST_OWN_KIND;
    return request_build(request, args);
}

static ucc_status_t scan_init(tutti_coll_kind_t kind, const ucc_coll_args_t *given,
                              ucc_coll_req_h *request, team_t *team)
{
    if (!given) {
        return request_create(team, NULL, build_scan, NULL, request);
    }
    ucc_coll_args_t args = *given;

    args.coll_type = (ucc_coll_type_t)(1 << kind);
    if (args_flags(&args) & UCC_COLL_ARGS_FLAG_IN_PLACE) { /* an exscan's rank 0 has only a src */
        args.flags &= ~UCC_COLL_ARGS_FLAG_IN_PLACE;
        args.src.info = args.dst.info;
    }
    return request_create(team, &args, build_scan, NULL, request);
}

ucc_status_t uccx_scan_init(const ucc_coll_args_t *args, ucc_coll_req_h *request, ucc_team_h team)
{
    return scan_init(TUTTI_COLL_SCAN, args, request, team);
}

ucc_status_t uccx_exscan_init(const ucc_coll_args_t *args, ucc_coll_req_h *request, ucc_team_h team)
{
    return scan_init(TUTTI_COLL_EXSCAN, args, request, team);
}

ucc_status_t uccx_neighbor_exchange_init(const uccx_neighborhood_t *neighborhood,
                                         const ucc_coll_args_t *options, ucc_coll_req_h *request,
                                         ucc_team_h team)
{
    ucc_coll_args_t args = options ? *options : (ucc_coll_args_t){0};

    args.coll_type = (ucc_coll_type_t)(1 << TUTTI_COLL_NEIGHBORS);
    args.mask &= UCC_COLL_ARGS_FIELD_FLAGS | UCC_COLL_ARGS_FIELD_TAG | UCC_COLL_ARGS_FIELD_CB;
    return neighborhood
               ? request_create(team, &args, neighbors_build, (void *)neighborhood, request)
               : args_refuse(UCC_ERR_INVALID_PARAM, &args, "the neighborhood is NULL");
}
