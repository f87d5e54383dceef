/* A request's life, and its callback. */
#include "api/common.h"

static void life_cycle(test_rank_t *self)
{
    int32_t src = self->rank, dst = -1;
    ucc_coll_args_t args = sum_args(&src, &dst, 1);
    ucc_coll_req_h request;
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    CHECK_STATUS(ucc_collective_test(request), UCC_OPERATION_INITIALIZED);
    if (self->rank == 0) {
        CHECK_OK(ucc_collective_post(request));
        CHECK_OK(ucc_context_progress(self->context));
        CHECK_STATUS(ucc_collective_test(request), UCC_INPROGRESS);
        CHECK_STATUS(ucc_collective_post(request), UCC_ERR_INVALID_PARAM);
        CHECK_STATUS(ucc_collective_finalize(request), UCC_ERR_INVALID_PARAM);
    }
    test_barrier();
    if (self->rank != 0) {
        CHECK_OK(ucc_collective_post(request));
    }
    CHECK_OK(test_wait(self->context, request));
    CHECK_EQ(dst, sum_of_ranks(self, 0));
    test_stderr();
    CHECK_STATUS(ucc_collective_post(request), UCC_ERR_INVALID_PARAM);
    CHECK(strcasestr(test_stderr(), "persistent"));
    CHECK_OK(ucc_collective_test(request));
    CHECK_OK(ucc_collective_finalize(request));

    /* One that is never posted holds up nothing. */
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    check_team(self->context, self->team, self->rank, self->size);
    CHECK_OK(ucc_collective_finalize(request));
    check_team(self->context, self->team, self->rank, self->size);
}

TEST(requests, life_cycle)
{
    test_team(&(test_job_t){.ranks = 2, .env = {ON_SHM}}, life_cycle);
}

/* Plain requests are matched by the order of their inits, whatever that of their posts. */
static void unordered_posts(test_rank_t *self)
{
    enum { REQUESTS = 41, LARGE = 20000 };
    int32_t *src[REQUESTS], *dst[REQUESTS];
    ucc_coll_req_h requests[REQUESTS];
    ucc_team_params_t params = params_of_everyone(self);
    params.mask |= UCC_TEAM_PARAM_FIELD_ORDERING;
    params.ordering = UCC_COLLECTIVE_POST_UNORDERED;
    ucc_team_h team = test_team_create(self->context, &params);
    for (int i = 0; i < REQUESTS; i++) {
        int count = i % 3 ? 2 : LARGE;
        src[i] = test_alloc(count * sizeof(int32_t));
        dst[i] = test_alloc(count * sizeof(int32_t));
        for (int j = 0; j < count; j++) {
            src[i][j] = LARGE * i + j + self->rank;
        }
        ucc_coll_args_t args = sum_args(src[i], dst[i], count);
        CHECK_OK(ucc_collective_init(&args, &requests[i], team));
    }
    for (int step = 0; step < REQUESTS; step++) {
        CHECK_OK(ucc_collective_post(requests[(step + 1) * (1 + 13 * self->rank) % REQUESTS]));
        CHECK_OK(ucc_context_progress(self->context));
    }
    for (int i = 0; i < REQUESTS; i++) {
        CHECK_OK(test_wait(self->context, requests[i]));
        CHECK_OK(ucc_collective_finalize(requests[i]));
        for (int j = 0; j < (i % 3 ? 2 : LARGE); j++) {
            CHECK_EQ(dst[i][j], sum_of_ranks(self, LARGE * i + j));
        }
        test_free(src[i]);
        test_free(dst[i]);
    }
    test_team_destroy(self->context, team);
}

TEST(requests, unordered_posts)
{
    run_quietly(3, unordered_posts);
}

typedef struct {
    const test_rank_t *self;
    ucc_coll_req_h request;
    int32_t src, dst;
    int done;
} chain_t;

enum { LINKS = 200 };

static void chain_extend(chain_t *chain);

static size_t link_count(int link)
{
    return link % 5 ? 1 : 0;
}

/* Open MPI finalizes in the callback; others start their next collective there. */
static void link_done(void *data, ucc_status_t status)
{
    chain_t *chain = data;
    CHECK_OK(status);
    CHECK_OK(ucc_collective_test(chain->request));
    CHECK_EQ(chain->dst, link_count(chain->done) ? sum_of_ranks(chain->self, chain->done) : -1);
    CHECK_OK(ucc_collective_finalize(chain->request));
    if (++chain->done < LINKS) {
        chain_extend(chain);
    }
}

static void chain_extend(chain_t *chain)
{
    chain->src = chain->done + chain->self->rank;
    chain->dst = -1;
    ucc_coll_args_t args = sum_args(&chain->src, &chain->dst, link_count(chain->done));
    args.mask = UCC_COLL_ARGS_FIELD_CB;
    args.cb = (ucc_coll_callback_t){link_done, chain};
    CHECK_OK(ucc_collective_init_and_post(&args, &chain->request, chain->self->team));
}

static void callback_chain(test_rank_t *self)
{
    chain_t chain = {.self = self};
    chain_extend(&chain);
    while (chain.done < LINKS) {
        CHECK_OK(ucc_context_progress(self->context));
    }
    check_team(self->context, self->team, self->rank, self->size);
    CHECK_EQ(chain.done, LINKS);
}

TEST(requests, callbacks_may_finalize_and_post)
{
    run_quietly(1, callback_chain);
    run_quietly(3, callback_chain);
    test_team(&(test_job_t){.ranks = 2, .env = {ON_SHM}, .thread_mode = UCC_THREAD_MULTIPLE},
              callback_chain);
}

/* As PyTorch sends and receives: only the two ends call, and equal tags keep their order. */
static void messages_between_two(test_rank_t *self)
{
    enum { MESSAGES = 30 };
    int32_t values[MESSAGES];
    ucc_coll_req_h requests[MESSAGES];
    for (int i = 0; self->rank != 1 && i < MESSAGES; i++) {
        /* The receiver asks for all of tag 1 before any of tag 0. */
        int half = MESSAGES / 2, message = self->rank == 2 ? i
                                           : i < half      ? 2 * i + 1
                                                           : 2 * (i - half);
        values[message] = self->rank == 2 ? 1000 + message : -1;
        ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG,
                                .coll_type = UCC_COLL_TYPE_BCAST,
                                .src.info = {&values[message], 1, UCC_DT_INT32},
                                .root = 2,
                                .tag = message % 2,
                                .active_set = {2, -2, 2}};
        CHECK_OK(ucc_collective_init_and_post(&args, &requests[message], self->team));
    }
    check_team(self->context, self->team, self->rank, self->size);
    for (int i = 0; self->rank != 1 && i < MESSAGES; i++) {
        CHECK_OK(test_wait(self->context, requests[i]));
        CHECK_OK(ucc_collective_finalize(requests[i]));
        CHECK_EQ(values[i], 1000 + i);
    }
}

TEST(requests, active_sets_match_by_pair_and_tag)
{
    run_quietly(3, messages_between_two);
}

static void uneven_reduce_scatter(test_rank_t *self)
{
    static const int starts[] = {0, 3, 6, 8};
    int32_t data[8];
    for (int i = 0; i < 8; i++) {
        data[i] = 10 * i + self->rank;
    }
    ucc_coll_args_t args = sum_args(NULL, data, 8);
    args.coll_type = UCC_COLL_TYPE_REDUCE_SCATTER;
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
    CHECK_OK(test_collective(self, &args));
    for (int i = starts[self->rank]; i < starts[self->rank + 1]; i++) {
        CHECK_EQ(data[i], sum_of_ranks(self, 10 * i));
    }
}

TEST(requests, in_place_reduce_scatter_gives_the_first_ranks_more)
{
    run_quietly(3, uneven_reduce_scatter);
}
