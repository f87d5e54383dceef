/* The ways to make a team, and its attributes. */
#include "api/common.h"

#include <ucc/api/uccx.h>
#include <unistd.h>

/* Checks that the team's members are these ranks of the job, in this order, and destroys it. */
static void check_members(const test_rank_t *self, ucc_team_h team, const int *members, int size)
{
    int got[TEST_MAX_RANKS], mine = self->rank;
    memset(got, TEST_POISON, sizeof(got));
    test_rank_t member = {.context = self->context, .team = team};
    ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_ALLGATHER,
                            .src.info = {&mine, 1, UCC_DT_INT32},
                            .dst.info = {got, size, UCC_DT_INT32}};
    CHECK_OK(test_collective(&member, &args));
    for (int i = 0; i < size; i++) {
        CHECK_EQ(got[i], members[i]);
        member.rank = members[i] == self->rank ? i : member.rank;
    }
    check_team(self->context, team, member.rank, size);
    test_team_destroy(self->context, team);
}

static int index_of(int rank, const int *members, int size)
{
    int index = size - 1;
    while (index >= 0 && members[index] != rank) {
        index--;
    }
    return index;
}

static void check_map(const test_rank_t *self, ucc_ep_map_t map, const int *members)
{
    int rank = index_of(self->rank, members, (int)map.ep_num);
    for (int with_id = 0; rank >= 0 && with_id < 2; with_id++) {
        ucc_team_params_t params = params_from_map(rank, map);
        params.mask |= with_id ? UCC_TEAM_PARAM_FIELD_ID : 0;
        params.id = 7;
        check_members(self, test_team_create(self->context, &params), members, (int)map.ep_num);
    }
}

static uint64_t look_up(uint64_t ep, void *members)
{
    return ((int *)members)[ep];
}

static void endpoint_maps(test_rank_t *self)
{
    int odd[] = {1, 3}, even_down[] = {4, 2, 0}, mixed[] = {3, 0, 4, 1}, alone[] = {self->rank};
    uint64_t wide[] = {3, 0, 4, 1};
    check_map(self, (ucc_ep_map_t){UCC_EP_MAP_FULL, .ep_num = 5}, (int[]){0, 1, 2, 3, 4});
    /* These two exist at once, with the same id. */
    check_map(self, (ucc_ep_map_t){UCC_EP_MAP_STRIDED, 2, .strided = {1, 2}}, odd);
    check_map(self, (ucc_ep_map_t){UCC_EP_MAP_STRIDED, 3, .strided = {4, -2}}, even_down);
    check_map(self, (ucc_ep_map_t){UCC_EP_MAP_ARRAY, 4, .array = {mixed, 4}}, mixed);
    check_map(self, (ucc_ep_map_t){UCC_EP_MAP_ARRAY, 4, .array = {wide, 8}}, mixed);
    check_map(self, (ucc_ep_map_t){UCC_EP_MAP_CB, 4, .cb = {look_up, mixed}}, mixed);
    check_map(self, (ucc_ep_map_t){UCC_EP_MAP_CB, 1, .cb = {look_up, alone}}, alone);
}

TEST(teams, from_each_kind_of_endpoint_map)
{
    run_quietly(5, endpoint_maps);
}

static void oob_subsets(test_rank_t *self)
{
    static const int sets[][3] = {{3, 1, 0}, {1, 2, 3}, {0, 1, 3}};
    for (size_t i = 0; i < TEST_LENGTH(sets); i++) {
        if (index_of(self->rank, sets[i], 3) >= 0) {
            check_members(self, test_team_from_oob(self->context, test_oob(sets[i], 3)), sets[i],
                          3);
        }
    }
}

TEST(teams, from_an_oob_among_some_ranks)
{
    run_quietly(4, oob_subsets);
}

static void without_context_oob(test_rank_t *self)
{
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    self->context = test_context_create(lib, NULL);
    oob_subsets(self);
    check_members(self, test_team_from_oob(self->context, self->oob), (int[]){0, 1, 2, 3}, 4);
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(lib));
}

TEST(teams, on_contexts_without_oob)
{
    CHECK_STREQ(test_spawn(&(test_job_t){.ranks = 4, .env = {ON_SHM}}, without_context_oob), "");
}

/* Teams of the same members must not be confused, in whatever order they are finished. */
static void many_at_once(test_rank_t *self)
{
    enum { TEAMS = 7 };
    ucc_team_h teams[TEAMS];
    int32_t src[TEAMS], dst[TEAMS];
    ucc_coll_req_h requests[TEAMS];
    for (int i = 0; i < TEAMS; i++) {
        ucc_team_params_t params = params_of_everyone(self);
        CHECK_OK(ucc_team_create_post(&self->context, 1, &params, &teams[i]));
    }
    for (int ready = 0; ready < TEAMS;) {
        CHECK_OK(ucc_context_progress(self->context));
        ready = 0;
        for (int i = 0; i < TEAMS; i++) {
            ucc_status_t status = ucc_team_create_test(teams[(i + self->rank) % TEAMS]);
            CHECK(status >= 0);
            ready += status == UCC_OK;
        }
    }
    for (int step = 0; step < TEAMS; step++) {
        int i = (step + 1) * (self->rank + 1) % TEAMS;
        src[i] = 100 * i + self->rank;
        ucc_coll_args_t args = sum_args(&src[i], &dst[i], 1);
        CHECK_OK(ucc_collective_init_and_post(&args, &requests[i], teams[i]));
    }
    for (int i = 0; i < TEAMS; i++) {
        CHECK_OK(test_wait(self->context, requests[i]));
        CHECK_EQ(dst[i], sum_of_ranks(self, 100 * i));
        CHECK_OK(ucc_collective_finalize(requests[i]));
        test_team_destroy(self->context, teams[i]);
    }
}

TEST(teams, made_and_used_at_once)
{
    run_quietly(3, many_at_once);
}

/* The two ids share a counter, and rank 1 comes after the others' timeout. */
static void make_on_demand(test_rank_t *self)
{
    ucc_team_h teams[2];
    usleep(self->rank == 1 ? 2300000 : 0);
    for (int n = 0, i = self->rank % 2; n < 2; n++, i = 1 - i) {
        ucc_team_params_t params = params_of_everyone(self);
        params.mask |= UCC_TEAM_PARAM_FIELD_ID | UCC_TEAM_PARAM_FIELD_FLAGS;
        params.id = 5 + 4093 * i;
        params.flags = UCCX_TEAM_FLAG_ON_DEMAND;
        CHECK_OK(ucc_team_create_post(&self->context, 1, &params, &teams[i]));
    }
    for (int i = 0; i < 2; i++) {
        ucc_status_t status;
        while ((status = ucc_team_create_test(teams[i])) == UCC_INPROGRESS) {
            usleep(1000);
        }
        CHECK_OK(status);
        check_members(self, teams[i], (int[]){0, 1, 2}, 3);
    }
}

TEST(teams, on_demand_come_in_any_order_and_at_any_time)
{
    test_team(&(test_job_t){.ranks = 3, .env = {"UCC_CONNECT_TIMEOUT=2s"}}, make_on_demand);
}

/* MPI reuses an id as soon as a communicator is freed, and nobody waits for the others. */
static void reuse_one_id(test_rank_t *self)
{
    for (int round = 0; round < 100; round++) {
        ucc_team_params_t params = params_of_everyone(self);
        params.mask |= UCC_TEAM_PARAM_FIELD_ID;
        params.id = 3;
        test_rank_t member = *self;
        member.team = test_team_create(self->context, &params);
        suite_case_t spec = {UCC_COLL_TYPE_BCAST, .count = round % 2 ? 8 : 9000, .seed = round};
        test_suite_case(NULL, &member, &spec);
        test_team_destroy(self->context, member.team);
    }
}

TEST(teams, reuse_an_id)
{
    run_quietly(3, reuse_one_id);
}

static ucc_team_h split(const test_rank_t *self, ucc_team_h parent, int ep, bool included)
{
    ucc_team_h team;
    ucc_status_t status;
    CHECK_OK(ucc_team_create_from_parent(ep, included, parent, &team));
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
        CHECK_OK(ucc_context_progress(self->context));
    }
    CHECK_OK(status);
    if (!included) {
        test_team_destroy(self->context, team);
    }
    return team;
}

static void from_parent(test_rank_t *self)
{
    ucc_team_h child = split(self, self->team, self->rank, self->rank != 1);
    check_team(self->context, self->team, self->rank, self->size);
    if (self->rank != 1) {
        ucc_team_h grandchild = split(self, child, self->rank - (self->rank > 1), self->rank >= 3);
        check_members(self, child, (int[]){0, 2, 3, 4}, 4);
        if (self->rank >= 3) {
            check_members(self, grandchild, (int[]){3, 4}, 2);
        }
    }
    split(self, self->team, self->rank, false);
}

TEST(teams, from_a_parent)
{
    run_quietly(5, from_parent);
}

static void attributes(test_rank_t *self)
{
    ucc_team_params_t params = params_of_everyone(self);
    params.mask |= UCC_TEAM_PARAM_FIELD_ORDERING | UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS;
    params.ordering = UCC_COLLECTIVE_POST_UNORDERED;
    params.outstanding_colls = 64;
    ucc_team_h team = test_team_create(self->context, &params);
    for (uint64_t mask = 0; mask < (uint64_t)UCC_TEAM_ATTR_FIELD_EPS << 1; mask++) {
        ucc_team_attr_t attr;
        memset(&attr, TEST_POISON, sizeof(attr));
        attr.mask = mask;
        CHECK_OK(ucc_team_get_attr(team, &attr));
        CHECK_EQ(attr.mask, mask);
#define CHECK_FIELD(bit, condition) CHECK(!(mask & UCC_TEAM_ATTR_FIELD_##bit) || (condition))
        CHECK_FIELD(POST_ORDERING, attr.ordering == UCC_COLLECTIVE_POST_UNORDERED);
        CHECK_FIELD(OUTSTANDING_CALLS,
                    attr.outstanding_colls >= 64 && attr.outstanding_colls >> 56 != TEST_POISON);
        CHECK_FIELD(EP, attr.ep == (uint64_t)self->rank);
        CHECK_FIELD(EP_RANGE, attr.ep_range == UCC_COLLECTIVE_EP_RANGE_CONTIG);
        CHECK_FIELD(SYNC_TYPE, attr.sync_type <= UCC_SYNC_COLLECTIVES);
        CHECK_FIELD(MEM_PARAMS, attr.mem_params.n_segments == 0);
        CHECK_FIELD(SIZE, attr.size == 3);
        CHECK_FIELD(EPS, attr.eps[0] == 0 && attr.eps[1] == 1 && attr.eps[2] == 2);
    }
    test_team_destroy(self->context, team);
}

TEST(teams, attributes)
{
    run_quietly(3, attributes);
}

static void expect_refusal(const test_rank_t *self, ucc_team_params_t params, const char *word)
{
    ucc_context_h context = self->context;
    ucc_team_h team;
    test_note("team parameters with a bad %s", word);
    CHECK_STATUS(ucc_team_create_post(&context, 1, &params, &team), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), word);
}

static void invalid_parameters(test_rank_t *self)
{
    int rank = self->rank, beyond[] = {0, 1, 3}, twice[] = {rank, (rank + 1) % 3, (rank + 1) % 3};
    ucc_team_params_t params = params_of_everyone(self);
    params.ep = 3;
    expect_refusal(self, params, "ep");
    params = params_of_everyone(self);
    params.mask |= UCC_TEAM_PARAM_FIELD_TEAM_SIZE;
    params.team_size = 2;
    expect_refusal(self, params, "size");
    params.mask &= ~UCC_TEAM_PARAM_FIELD_EP_MAP;
    params.ep = 0;
    expect_refusal(self, params, "map");
    expect_refusal(self, params_from_map(rank, (ucc_ep_map_t){9, .ep_num = 3}), "map");
    expect_refusal(self,
                   params_from_map(rank, (ucc_ep_map_t){UCC_EP_MAP_ARRAY, 3, .array = {beyond, 4}}),
                   "map");
    expect_refusal(
        self, params_from_map(0, (ucc_ep_map_t){UCC_EP_MAP_ARRAY, 3, .array = {twice, 4}}), "map");
    expect_refusal(self,
                   params_from_map(rank, (ucc_ep_map_t){UCC_EP_MAP_ARRAY, 3, .array = {beyond, 3}}),
                   "map");
    expect_refusal(
        self, params_from_map(rank, (ucc_ep_map_t){UCC_EP_MAP_CB, 3, .cb = {NULL, NULL}}), "map");
    params = params_of_everyone(self);
    check_members(self, test_team_create(self->context, &params), (int[]){0, 1, 2}, 3);
}

TEST(teams, invalid_parameters)
{
    test_team(&(test_job_t){.ranks = 3, .env = {ON_SHM}}, invalid_parameters);
}
