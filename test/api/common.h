#ifndef TEST_API_COMMON_H
#define TEST_API_COMMON_H

#include "harness/suite.h"

#define ON_SHM "UCC_TLS=shm,self"

/* Runs `body` on a team, which must log nothing. */
static inline void run_quietly(int ranks, test_rank_fn *body)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = ranks, .env = {ON_SHM}}, body), "");
}

/* Checks that `team` works, and has this rank and size. */
static inline void check_team(ucc_context_h context, ucc_team_h team, int rank, int size)
{
    test_rank_t member = {.rank = rank, .size = size, .context = context, .team = team};
    test_suite_case(NULL, &member, &(suite_case_t){UCC_COLL_TYPE_ALLGATHER, .count = 5});
    test_suite_case(NULL, &member, &(suite_case_t){UCC_COLL_TYPE_ALLTOALLV, .count = 700});
    test_suite_case(NULL, &member,
                    &(suite_case_t){UCC_COLL_TYPE_ALLREDUCE, UCC_DT_INT32, .count = 9000});
}

/* As Open MPI describes a team: no OOB, and garbage outside the mask. */
static inline ucc_team_params_t params_from_map(int rank, ucc_ep_map_t map)
{
    ucc_team_params_t params;
    memset(&params, TEST_POISON, sizeof(params));
    params.mask =
        UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_EP_MAP;
    params.ep = rank;
    params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    params.ep_map = map;
    return params;
}

static inline ucc_team_params_t params_of_everyone(const test_rank_t *self)
{
    return params_from_map(self->rank, (ucc_ep_map_t){UCC_EP_MAP_FULL, .ep_num = self->size});
}

static inline ucc_coll_args_t sum_args(const int32_t *src, int32_t *dst, size_t count)
{
    return (ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                             .op = UCC_OP_SUM,
                             .src.info = {(void *)src, count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                             .dst.info = {dst, count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST}};
}

/* The sum over all ranks of `base + rank`. */
static inline int32_t sum_of_ranks(const test_rank_t *self, int base)
{
    return self->size * base + self->size * (self->size - 1) / 2;
}

#endif
