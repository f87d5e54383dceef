/* uccx_neighbor_exchange_init, and receive counts that are upper bounds. */
#include "harness/harness.h"

#include <ucc/api/uccx.h>

enum { MOST_PARALLEL = 3, MOST_EDGES = MOST_PARALLEL * 5 };

static unsigned dice(int graph, int from, int to, int k)
{
    return (unsigned)(((graph * 8 + from) * 8 + to) * 8 + k + 1) * 2654435761u >> 12;
}

static unsigned char byte_of(int from, int to, int k, size_t index, int post)
{
    return dice(post, from, to, k) + index * 7 + index / 251;
}

/* Lists the edges by k and then by peer, so that those of a pair are apart. */
static uint32_t list_edges(const test_rank_t *self, int graph, bool sends, uccx_edge_t *edges,
                           int *ks)
{
    static const size_t lengths[] = {0, 1, 100, 5000, 700001};
    uint32_t count = 0;

    for (int k = 0; k < MOST_PARALLEL; k++) {
        for (int peer = 0; peer < self->size; peer++) {
            int from = sends ? self->rank : peer, to = sends ? peer : self->rank;
            if (k < (int)(dice(graph, from, to, 7) % (MOST_PARALLEL + 2)) - 1) {
                size_t bytes = lengths[dice(graph, from, to, k) % TEST_LENGTH(lengths)];
                ks[count] = k;
                edges[count++] = (uccx_edge_t){test_alloc(bytes), bytes, peer};
            }
        }
    }
    return count;
}

static void random_graphs(test_rank_t *self)
{
    for (int graph = 0; graph < 6; graph++) {
        uccx_edge_t sends[MOST_EDGES], recvs[MOST_EDGES];
        int send_ks[MOST_EDGES], recv_ks[MOST_EDGES];
        uccx_neighborhood_t edges = {sends, recvs, list_edges(self, graph, true, sends, send_ks),
                                     list_edges(self, graph, false, recvs, recv_ks)};
        ucc_coll_args_t options = {UCC_COLL_ARGS_FIELD_FLAGS,
                                   .flags = UCC_COLL_ARGS_FLAG_PERSISTENT};
        ucc_coll_req_h request;

        CHECK_OK(uccx_neighbor_exchange_init(&edges, &options, &request, self->team));
        for (int post = 0; post < 2; post++) {
            for (uint32_t i = 0; i < edges.n_sends; i++) {
                for (size_t at = 0; at < sends[i].bytes; at++) {
                    ((unsigned char *)sends[i].buffer)[at] =
                        byte_of(self->rank, sends[i].peer, send_ks[i], at, post);
                }
            }
            CHECK_OK(ucc_collective_post(request));
            CHECK_OK(uccx_wait(request));
            for (uint32_t i = 0; i < edges.n_recvs; i++) {
                for (size_t at = 0; at < recvs[i].bytes; at++) {
                    CHECK(((unsigned char *)recvs[i].buffer)[at] ==
                          byte_of(recvs[i].peer, self->rank, recv_ks[i], at, post));
                }
            }
        }
        CHECK_OK(ucc_collective_finalize(request));
        for (uint32_t i = 0; i < edges.n_sends + edges.n_recvs; i++) {
            test_free(i < edges.n_sends ? sends[i].buffer : recvs[i - edges.n_sends].buffer);
        }
    }
}

TEST(neighbors, random_graphs_with_parallel_edges_and_loops)
{
    test_team(&(test_job_t){.ranks = 1}, random_graphs);
    test_team(&(test_job_t){.ranks = 2}, random_graphs);
    test_team(&(test_job_t){.ranks = 5}, random_graphs);
    test_team(&(test_job_t){.ranks = 4, .hosts = 2}, random_graphs);
}

static ucc_status_t exchange(test_rank_t *self, uccx_neighborhood_t edges)
{
    ucc_coll_req_h request;
    ucc_status_t status = uccx_neighbor_exchange_init(&edges, NULL, &request, self->team);

    if (status == UCC_OK) {
        CHECK_OK(ucc_collective_post(request));
        status = uccx_wait(request);
        CHECK_OK(ucc_collective_finalize(request));
    }
    return status;
}

static void a_late_stranger(test_rank_t *self)
{
    int out = self->rank + 10, in = 0;
    uccx_edge_t send = {&out, sizeof out, 1 - self->rank}, recv = {&in, sizeof in, 1 - self->rank};

    if (self->rank < 2) {
        CHECK_OK(exchange(self, (uccx_neighborhood_t){&send, &recv, 1, 1}));
        CHECK_EQ(in, 11 - self->rank);
    }
    test_barrier();
    if (self->rank == 2) {
        CHECK_OK(exchange(self, (uccx_neighborhood_t){0}));
    }
}

TEST(neighbors, wait_for_nobody_else)
{
    test_team(&(test_job_t){.ranks = 3}, a_late_stranger);
}

static void expect_refusal(test_rank_t *self, uccx_neighborhood_t edges, const char *words)
{
    CHECK_STATUS(exchange(self, edges), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(uccx_last_error(), words);
}

static void refusals_and_a_mismatch(test_rank_t *self)
{
    char bytes[8] = {0};
    uccx_edge_t own = {bytes, 4, self->rank}, other = {bytes, 4 * self->rank, 1 - self->rank};

    expect_refusal(self, (uccx_neighborhood_t){NULL, &own, 1, 1}, "sends[0] is missing");
    expect_refusal(self, (uccx_neighborhood_t){&own, &(uccx_edge_t){bytes, 4, 2}, 1, 1},
                   "recvs[0] has a peer outside the team");
    expect_refusal(self, (uccx_neighborhood_t){&(uccx_edge_t){NULL, 4}, NULL, 1}, "has no buffer");
    expect_refusal(self, (uccx_neighborhood_t){&own, NULL, 1}, "sends itself is not what");
    test_barrier();
    ucc_status_t status =
        exchange(self, (uccx_neighborhood_t){&other, &other, self->rank == 0, self->rank == 1});
    CHECK(status == UCC_ERR_INVALID_PARAM || self->rank == 0);
}

TEST(neighbors, name_what_is_wrong)
{
    CHECK_CONTAINS(test_team(&(test_job_t){.ranks = 2}, refusals_and_a_mismatch),
                   "neighbor_exchange #0");
}

static void gather_into_room(test_rank_t *self)
{
    int32_t mine[2] = {self->rank, self->rank + 10}, all[9];
    uint32_t counts[] = {3, 3, 3}, places[] = {0, 3, 6};
    ucc_coll_args_t args = {
        UCC_COLL_ARGS_FIELD_FLAGS, UCC_COLL_TYPE_GATHERV, .src.info = {mine, 2, UCC_DT_INT32},
        .dst.info_v = {all, (ucc_count_t *)counts, (ucc_aint_t *)places, UCC_DT_INT32},
        .flags = UCCX_COLL_ARGS_FLAG_ROOMY_COUNTS};

    memset(all, -1, sizeof all);
    CHECK_OK(uccx_run(&args, self->team));
    for (int i = 0; self->rank == 0 && i < 9; i++) {
        CHECK_EQ(all[i], i % 3 == 2 ? -1 : i / 3 + i % 3 * 10);
    }
}

TEST(roomy_counts, leave_the_rest_of_a_block_alone)
{
    test_team(&(test_job_t){.ranks = 3}, gather_into_room);
}
