/* Who goes on when the network between simulated hosts is cut. */
#include "runtime/calls.h"

enum { COUNT = 3000 };

typedef struct {
    int cut_host;
    bool heals;
    atomic_int n_done;
    atomic_uint teams[TEST_MAX_RANKS]; /* by rank: the members that it ended with, or 0 */
} plot_t;

static unsigned list_members(const test_rank_t *self, ucc_team_h team)
{
    uint32_t own = 1u << self->rank, all = 0;
    ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .src.info = {&own, 1, UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST},
                            .dst.info = {&all, 1, UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST},
                            .op = UCC_OP_BOR};
    return uccx_run(&args, team) == UCC_OK ? all : 0;
}

static void cut_and_shrink(test_rank_t *self)
{
    plot_t *plot = self->arg;
    ucc_status_t status = UCC_OK;
    ucc_team_h next;

    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLTOALL, COUNT, 0, 0));
    test_barrier();
    if (self->rank == 0) {
        test_link_cut(plot->cut_host);
    }
    test_barrier();
    CHECK_STATUS(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, COUNT, 0, 1), UCC_ERR_NO_MESSAGE);
    if (plot->heals && self->rank == 0) {
        test_link_restore(plot->cut_host);
    }
    while (!plot->teams[self->rank] && (status = uccx_team_shrink(self->team, &next)) == UCC_OK) {
        CHECK_OK(ucc_team_destroy(self->team));
        self->team = next;
        if (run_one(next, UCC_COLL_TYPE_ALLTOALL, COUNT, 0, 2) == UCC_OK) {
            plot->teams[self->rank] = list_members(self, next);
        }
    }
    if (status != UCC_OK) {
        CHECK_STATUS(status, UCCX_ERR_LEFT_OUT);
        CHECK_STATUS(uccx_team_shrink(self->team, &next), UCCX_ERR_LEFT_OUT);
    }
    meet(self->context, &plot->n_done, self->size);
}

static const char *run_plot(plot_t *plot, int ranks, const int *host_of, const char *setting)
{
    test_job_t job = {.ranks = ranks,
                      .hosts = 2,
                      .host_of = host_of,
                      .arg = plot,
                      .env = {"UCC_LINK_TIMEOUT=2s", "UCC_WAIT=sleep", setting}};
    return test_team(&job, cut_and_shrink);
}

TEST(cut, leaves_the_majority_going_on_even_without_rank_0)
{
    plot_t *plot = test_shared(sizeof *plot);
    const char *log = run_plot(plot, 3, (int[]){0, 1, 1}, NULL);

    CHECK(plot->teams[0] == 0 && plot->teams[1] == 6 && plot->teams[2] == 6);
    CHECK_CONTAINS(log,
                   "leaves out rank 0, which is in no connected majority: it reaches 1 of the 3");
    CHECK_STREQ(ucc_status_string(UCCX_ERR_LEFT_OUT), "Left out of the team");
    if (test_is_long()) { /* of two halves, the one with the lowest rank */
        plot = test_shared(sizeof *plot);
        run_plot(plot, 4, (int[]){1, 0, 0, 1}, NULL);
        CHECK(plot->teams[0] == 9 && plot->teams[3] == 9 && !plot->teams[1] && !plot->teams[2]);
    }
}

TEST(cut, that_heals_once_it_is_noticed_leaves_one_team)
{
    plot_t *plot = test_shared(sizeof *plot);
    unsigned going_on = 0;

    plot->heals = true;
    run_plot(plot, 4, (int[]){0, 0, 1, 1}, NULL);
    for (int rank = 0; rank < 4; rank++) {
        going_on |= (unsigned)(plot->teams[rank] != 0) << rank;
    }
    CHECK(__builtin_popcount(going_on) >= 2);
    for (int rank = 0; rank < 4; rank++) {
        CHECK_EQ(plot->teams[rank], going_on >> rank & 1 ? going_on : 0);
    }
}

TEST(cut, leaves_both_sides_going_on_where_that_is_asked_for)
{
    plot_t *plot = test_shared(sizeof *plot);

    run_plot(plot, 3, (int[]){0, 1, 1}, "UCC_SHRINK_MAJORITY=n");
    CHECK(plot->teams[0] == 1 && plot->teams[1] == 6 && plot->teams[2] == 6);
}

static void shrink_with_one_late(test_rank_t *self)
{
    ucc_team_h next;

    if (self->rank != 2) {
        CHECK_STATUS(uccx_team_shrink(self->team, &next), UCC_ERR_TIMED_OUT);
    }
    test_barrier();
    CHECK_OK(uccx_team_shrink(self->team, &next));
    CHECK_EQ(list_members(self, next), 7);
    CHECK_OK(ucc_team_destroy(next));
}

TEST(shrink, that_timed_out_names_the_absent_rank_and_can_be_repeated)
{
    test_job_t job = {.ranks = 3, .env = {"UCC_CONNECT_TIMEOUT=2s"}};
    CHECK_CONTAINS(test_team(&job, shrink_with_one_late), "rank 0 has not heard from rank 2");
}
