/* Ranks that die, leave, stop or come late. */
#include "runtime/calls.h"

#include <signal.h>
#include <unistd.h>

#define NOTICE_WITHIN 2.0
#define LARGE 300000

typedef struct {
    ucc_coll_type_t kind;
    size_t count;
    int victim;
    _Atomic double died_at;
    atomic_int survivors;
} plot_t;

static void expect_loss(test_rank_t *self, plot_t *plot, ucc_team_h team, ucc_status_t status)
{
    CHECK_STATUS(status, UCC_ERR_NO_MESSAGE);
    CHECKF(test_now() - plot->died_at < NOTICE_WITHIN, "noticed after %.1f s",
           test_now() - plot->died_at);
    CHECK_CONTAINS(uccx_team_error(team), test_format("rank %d on ", plot->victim));
    CHECK_CONTAINS(uccx_team_error(team), "has died");
    meet(self->context, &plot->survivors, self->size - 1);
}

static TEST_NORETURN void die_now(plot_t *plot)
{
    plot->died_at = test_now();
    die();
}

/* Roots move, so that every survivor soon depends on the victim. */
static void loop_until_loss(test_rank_t *self)
{
    plot_t *plot = self->arg;
    ucc_status_t status = UCC_OK;
    uint32_t ranks[2], count;

    for (int round = 0; status == UCC_OK; round++) {
        call_t *call = call_new(self->team, plot->kind, plot->count, round % self->size, round);
        if (self->rank == plot->victim && round == 4) {
            call_post(call, self->team); /* a large one is left half done */
            die_now(plot);
        }
        status = call_run(call, self->team);
    }
    CHECK_OK(uccx_team_failed_ranks(self->team, ranks, 2, &count));
    CHECK_EQ(count, 1);
    CHECK_EQ(ranks[0], plot->victim);
    expect_loss(self, plot, self->team, status);
    CHECK_STATUS(run_one(self->team, UCC_COLL_TYPE_BARRIER, 0, 0, 0), UCC_ERR_NO_MESSAGE);
}

static const char *run_plot(plot_t wanted, int ranks, const char *setting, test_rank_fn *body)
{
    plot_t *plot = test_shared(sizeof *plot);

    *plot = wanted;
    test_job_t job = {
        .ranks = ranks, .arg = plot, .killed = UCC_BIT(plot->victim), .env = {setting}};
    const char *log = test_team(&job, body);
    CHECK_EQ(plot->survivors, ranks - 1);
    return log;
}

TEST(dead_rank, in_every_collective)
{
    for (int bit = 0; bit < 16; bit++) {
        test_note("collective %d", bit);
        plot_t plot = {UCC_BIT(bit), bit % 2 ? LARGE : 3, bit % 3, 0, 0};
        const char *log = run_plot(plot, 3, NULL, loop_until_loss);
        CHECK_CONTAINS(log, " on team 0: rank ");
        CHECK_CONTAINS(log, "last posted here: ");
    }
}

TEST(dead_rank, reaches_those_who_wait_only_for_survivors)
{
    plot_t plot = {UCC_COLL_TYPE_ALLREDUCE, LARGE, 2, 0, 0};
    run_plot(plot, 8, "UCC_TL_SHM_TUNE=allreduce:@ring", loop_until_loss);
}

TEST(dead_rank, at_any_link_of_a_chain)
{
    for (int victim = 0; victim < 4; victim++) {
        plot_t plot = {victim % 2 ? UCC_COLL_TYPE_REDUCE : UCC_COLL_TYPE_ALLREDUCE, LARGE, victim};
        run_plot(plot, 4, "UCC_TL_SHM_TUNE=@chain", loop_until_loss);
    }
}

TEST(dead_rank, between_the_halves_of_a_sum)
{
    for (int victim = 0; victim < 2; victim++) {
        plot_t plot = {UCC_COLL_TYPE_ALLREDUCE, LARGE, victim};
        run_plot(plot, 2, "UCC_TL_SHM_TUNE=@halves", loop_until_loss);
    }
}

TEST(dead_rank, wakes_sleepers)
{
    plot_t plot = {UCC_COLL_TYPE_ALLGATHER, LARGE, 0, 0, 0};
    run_plot(plot, 3, "UCC_WAIT=sleep", loop_until_loss);
}

static ucc_status_t start_nothing(void *mine, void *all, size_t bytes, void *info, void **request)
{
    return UCC_OK;
}

static ucc_status_t never_end(void *request)
{
    return UCC_INPROGRESS;
}

static void make_team_without_victim(test_rank_t *self)
{
    plot_t *plot = self->arg;
    ucc_oob_coll_t silent = {start_nothing, never_end, never_end, NULL, self->size, self->rank};
    ucc_team_params_t params = {.mask = plot->count ? UCC_TEAM_PARAM_FIELD_OOB : 0, .oob = silent};
    ucc_team_h team;
    ucc_status_t status;

    if (self->rank == plot->victim) {
        die_now(plot);
    }
    CHECK_OK(ucc_team_create_post(&self->context, 1, &params, &team));
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
    }
    expect_loss(self, plot, team, status);
    CHECK_CONTAINS(uccx_team_error(team), "creation of team 1");
    CHECK_OK(ucc_team_destroy(team));
}

TEST(dead_rank, while_a_team_is_made)
{
    run_plot((plot_t){.victim = 1}, 4, NULL, make_team_without_victim);
    run_plot((plot_t){.victim = 3, .count = 1}, 4, NULL, make_team_without_victim);
}

/* Rank 0 hears everyone's choice, but rank 1 fails the parent before it has heard rank 0's. */
static void split_a_failing_team(test_rank_t *self)
{
    ucc_team_h child;
    ucc_status_t status;

    test_barrier();
    if (self->rank == 0) {
        test_barrier();
    }
    CHECK_OK(ucc_team_create_from_parent(self->rank, 1, self->team, &child));
    if (self->rank == 1) {
        CHECK_OK(uccx_team_abort(self->team, NULL));
        test_barrier();
    }
    while ((status = ucc_team_create_test(child)) == UCC_INPROGRESS) {
    }
    CHECK_STATUS(status, UCC_ERR_NO_MESSAGE);
    CHECK_CONTAINS(uccx_team_error(child), "its parent failed");
    test_barrier();
    CHECK_OK(ucc_team_destroy(child));
}

TEST(absent_rank, whose_part_of_a_split_failed)
{
    test_team(&(test_job_t){.ranks = 2}, split_a_failing_team);
}

/* The victim's parent never reaps it, and its child outlives it. */
static void lose_a_zombie(test_rank_t *self)
{
    plot_t *plot = self->arg;
    pid_t zombie = self->rank == plot->victim ? fork() : 0;

    if (zombie) {
        pause();
    }
    self->lib = test_lib_create(UCC_THREAD_SINGLE);
    self->context = test_context_create(self->lib, &self->oob);
    self->team = test_team_from_oob(self->context, self->oob);
    if (self->rank == plot->victim) {
        if (fork() == 0) {
            for (int i = 0; i < 1000 && plot->survivors == 0; i++) {
                test_sleep(0.01);
            }
            _exit(0);
        }
        die_now(plot);
    }
    expect_loss(self, plot, self->team, run_one(self->team, UCC_COLL_TYPE_BARRIER, 0, 0, 0));
    CHECK_OK(ucc_team_destroy(self->team));
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
}

TEST(dead_rank, that_is_still_a_zombie_and_has_a_child)
{
    plot_t *plot = test_shared(sizeof *plot);

    plot->victim = 1;
    test_spawn(&(test_job_t){.ranks = 2, .arg = plot, .killed = UCC_BIT(1)}, lose_a_zombie);
    CHECK_EQ(plot->survivors, 1);
}

static void wait_for_a_stopped_rank(test_rank_t *self)
{
    call_t *call = call_new(self->team, UCC_COLL_TYPE_ALLREDUCE, LARGE, 0, 1);

    if (self->rank == 1) {
        raise(SIGSTOP);
        CHECK_OK(call_run(call, self->team));
        return;
    }
    ucc_coll_req_h request = call_post(call, self->team);
    progress_for(self->context, 2.5);
    CHECK_STATUS(ucc_collective_test(request), UCC_INPROGRESS);
    uccx_context_dump(self->context, stderr);
    kill(test_rank_pid(1), SIGCONT);
    CHECK_OK(call_finish(call, request));
}

TEST(slow_rank, is_reported_once_and_not_called_dead)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_STUCK_WARNING=500ms"}};
    const char *log = test_team(&job, wait_for_a_stopped_rank);

    CHECK_EQ(test_count(log, "allreduce #0 on team 0: rank 0 has been waiting for rank 1 on "), 1);
    CHECK_CONTAINS(log,
                   "pending: allreduce of 300000 int32 (sum) #0 on team 0, waiting for rank 1");
    CHECK_LACKS(log, "error");
}

/* Rank 0 does its part and is gone, while rank 1 still waits for rank 2. */
static void leave_early(test_rank_t *self)
{
    if (self->rank == 2) {
        test_sleep(1);
    }
    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_REDUCE, 9000, 1, 2));
}

TEST(slow_rank, does_not_get_a_finished_one_blamed)
{
    CHECK_LACKS(test_team(&(test_job_t){.ranks = 3}, leave_early), "error");
}

static void desert(test_rank_t *self)
{
    plot_t *plot = self->arg;

    if (self->rank == 0) {
        CHECK_STATUS(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, 5, 0, 0), UCC_ERR_NO_MESSAGE);
    } else {
        CHECK_OK(ucc_team_destroy(self->team));
        self->team = NULL;
    }
    if (plot->count) {
        meet(self->context, &plot->survivors, 2);
    }
}

TEST(absent_rank, that_destroys_its_team_or_context)
{
    plot_t *plot = test_shared(sizeof *plot);
    test_job_t job = {.ranks = 2, .arg = plot};

    CHECK_CONTAINS(test_team(&job, desert), "has destroyed its context");
    plot->count = 1;
    CHECK_CONTAINS(test_team(&job, desert), "has destroyed the team without taking part");
}

/* ---- Carrying on ---- */

static void carry_on(test_rank_t *self)
{
    plot_t *plot = self->arg;
    ucc_team_h team = self->team, survivors;

    for (unsigned round = 0; uccx_team_size(team) > 3 || round % 8; round++) {
        if ((self->rank == 0 && round == 3) || (self->rank == 3 && uccx_team_size(team) == 4)) {
            die();
        }
        if (run_one(team, UCC_COLL_TYPE_ALLREDUCE, 20000, 0, round) == UCC_OK) {
            continue;
        }
        if (self->rank == 3 && plot->count) {
            die(); /* while the others shrink */
        }
        CHECK_OK(uccx_team_shrink(team, &survivors));
        CHECK_OK(ucc_team_destroy(team));
        self->team = team = survivors;
        round = 8;
    }
    CHECK_EQ(uccx_team_rank(team), self->rank == 4 ? 2 : self->rank - 1);
    plot->survivors++;
}

TEST(shrink, survives_one_loss_after_another_and_a_loss_during_it)
{
    for (size_t during = 0; during < 2; during++) {
        plot_t *plot = test_shared(sizeof *plot);
        plot->count = during;
        test_team(&(test_job_t){.ranks = 5, .arg = plot, .killed = UCC_BIT(0) | UCC_BIT(3)},
                  carry_on);
        CHECK_EQ(plot->survivors, 3);
    }
}

static void abort_and_start_again(test_rank_t *self)
{
    ucc_team_h fresh;
    uint32_t count = 9;

    for (int round = 0; round < 2; round++) {
        CHECK(uccx_team_error(self->team) == NULL);
        test_barrier();
        if (self->rank == 1) {
            CHECK_OK(uccx_team_abort(self->team, "100% %s broken"));
        }
        CHECK_STATUS(run_one(self->team, UCC_COLL_TYPE_ALLTOALL, LARGE, 0, 0), UCC_ERR_NO_MESSAGE);
        CHECK_CONTAINS(uccx_team_error(self->team), ": 100% %s broken");
        CHECK_OK(uccx_team_failed_ranks(self->team, NULL, 0, &count));
        CHECK_EQ(count, 0);
        CHECK_OK(uccx_team_shrink(self->team, &fresh));
        CHECK_STATUS(uccx_team_shrink(self->team, &fresh), UCC_ERR_INVALID_PARAM);
        CHECK_OK(ucc_team_destroy(self->team));
        self->team = fresh;
        CHECK_EQ(uccx_team_size(fresh), 3);
        CHECK_OK(run_one(fresh, UCC_COLL_TYPE_ALLTOALL, LARGE, 0, 1));
    }
}

TEST(shrink, after_an_abort_keeps_everyone)
{
    test_team(&(test_job_t){.ranks = 3}, abort_and_start_again);
}
