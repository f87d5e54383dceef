/* Ranks that disagree about a call, or about their settings. */
#include "runtime/calls.h"

typedef struct {
    ucc_coll_type_t kind;
    size_t count;
    int root;
    ucc_reduction_op_t op;
    bool floats;
} version_t;

/* The last rank makes the odd call. */
typedef struct {
    version_t usual, odd;
    const char *message;
    uint64_t may_pass; /* ranks that receive nothing from whom they disagree with */
} dispute_t;

#define ALLREDUCE UCC_COLL_TYPE_ALLREDUCE
#define BCAST UCC_COLL_TYPE_BCAST

static const dispute_t disputes[] = {
    {{ALLREDUCE, .count = 409600},
     {ALLREDUCE, .count = 409598},
     "passed 409600 int32, rank 2 passed 409598 int32",
     0},
    {{ALLREDUCE, .count = 2}, {ALLREDUCE, .count = 500000}, "the count differs", 0},
    {{ALLREDUCE, .count = 4}, {ALLREDUCE, .count = 0}, "rank 2 passed 0 int32", 4},
    {{ALLREDUCE, .count = 9}, {ALLREDUCE, 9, .op = UCC_OP_MAX}, "passed sum, rank 2 passed max", 0},
    {{ALLREDUCE, .count = 9},
     {ALLREDUCE, 9, .floats = true},
     "passed int32, rank 2 passed float32",
     0},
    {{ALLREDUCE, .count = 9},
     {.kind = UCC_COLL_TYPE_BARRIER},
     "passed allreduce, rank 2 passed barrier",
     0},
    {{BCAST, .count = 100000},
     {BCAST, .count = 10},
     "passed 400000 bytes, rank 2 passed 40 bytes",
     3},
    {{BCAST, .count = 7}, {BCAST, 7, .root = 1}, "the root differs", 3},
    /* Nobody sends anything. */
    {{BCAST, 7, .root = 2}, {BCAST, 7, .root = 0}, "passed 2, rank 2 passed 0", 0},
    {{UCC_COLL_TYPE_REDUCE, .count = 7},
     {UCC_COLL_TYPE_REDUCE, 7, .root = 1},
     "the root differs",
     6},
    {{UCC_COLL_TYPE_ALLGATHERV, .count = 5},
     {UCC_COLL_TYPE_ALLGATHERV, .count = 6},
     "the array of counts differs",
     0},
    {{UCC_COLL_TYPE_ALLTOALLV, .count = 200000},
     {UCC_COLL_TYPE_ALLTOALLV, .count = 5},
     " bytes, rank ",
     0},
    {{UCC_COLL_TYPE_GATHERV, .count = 3},
     {UCC_COLL_TYPE_GATHERV, .count = 0},
     "rank 2 sends 0 bytes, rank 0 expects 12",
     6},
    {{UCC_COLL_TYPE_SCATTERV, .count = 9000},
     {UCC_COLL_TYPE_SCATTERV, .count = 8999},
     "rank 0 sends 36000 bytes, rank 2 expects 35996",
     3},
};

typedef struct {
    bool strict; /* with UCC_CHECK, nobody passes a mismatch that the signature shows */
    atomic_int done[TEST_LENGTH(disputes)];
} court_t;

static void dispute_all(test_rank_t *self)
{
    court_t *court = self->arg;

    for (unsigned i = 0; i < TEST_LENGTH(disputes); i++) {
        const dispute_t *dispute = &disputes[i];
        const version_t *version = self->rank == 2 ? &dispute->odd : &dispute->usual;
        ucc_team_h team = test_team_from_oob(self->context, self->oob);
        call_t *call = call_new(team, version->kind, version->count, version->root, i);
        bool pairwise = version->kind & (UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_SCATTERV);

        test_note("dispute %u", i);
        call->args.op = version->op;
        if (version->floats) {
            call->args.src.info.datatype = call->args.dst.info.datatype = UCC_DT_FLOAT32;
        }
        test_barrier();
        ucc_status_t status = call_run(call, team);
        if (status != UCC_OK || !(dispute->may_pass >> self->rank & 1) ||
            (court->strict && !pairwise)) {
            CHECK_STATUS(status, UCC_ERR_INVALID_PARAM);
            CHECK_CONTAINS(uccx_team_error(team), dispute->message);
        }
        meet(self->context, &court->done[i], self->size);
        CHECK_OK(ucc_team_destroy(team));
        CHECK_OK(run_one(self->team, ALLREDUCE, 100000, 0, i));
    }
}

static void hold_court(const char *setting, bool strict)
{
    court_t *court = test_shared(sizeof *court);

    court->strict = strict;
    test_team(&(test_job_t){.ranks = 3, .arg = court, .env = {setting}}, dispute_all);
}

TEST(mismatch, names_both_ranks_and_the_field)
{
    hold_court(NULL, false);
}

TEST(mismatch, is_found_under_the_shared_algorithms)
{
    hold_court(
        "UCC_TL_SHM_TUNE=allreduce:0-4k:@knomial#allreduce:4k-inf:@ring#bcast,reduce:@knomial#"
        "alltoallv:@pairwise#gatherv,scatterv:@linear#allgatherv:@ring",
        false);
}

TEST(mismatch, fails_every_rank_with_ucc_check)
{
    hold_court("UCC_CHECK=y", true);
}

/* The root is gone before the receiver looks, so only its message can tell. */
static void outlive_the_root(test_rank_t *self)
{
    if (self->rank == 1) {
        test_sleep(0.3);
    }
    ucc_status_t status = run_one(self->team, BCAST, 10 + self->rank, 0, 0);
    CHECK_STATUS(status, self->rank ? UCC_ERR_INVALID_PARAM : UCC_OK);
}

TEST(mismatch, is_named_after_the_sender_has_left)
{
    CHECK_CONTAINS(
        test_team(&(test_job_t){.ranks = 2}, outlive_the_root),
        "bcast #0 on team 0: the count differs: rank 0 passed 40 bytes, rank 1 passed 44");
}

/* Neither receives, so both pass; the unclaimed messages give them away afterwards. */
static void both_be_root(test_rank_t *self)
{
    ucc_status_t status = run_one(self->team, BCAST, 4, self->rank, 0);

    for (int barriers = 0; status == UCC_OK && barriers < 2; barriers++) {
        status = run_one(self->team, UCC_COLL_TYPE_BARRIER, 0, 0, 0);
    }
    CHECK_STATUS(status, UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(uccx_team_error(self->team), "bcast #0 on team 0: the root differs");
}

TEST(mismatch, of_two_roots_comes_to_light)
{
    test_team(&(test_job_t){.ranks = 2}, both_be_root);
}

static void differ_in_a_setting(test_rank_t *self)
{
    const char *const *setting = self->arg;
    ucc_team_params_t params = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = self->oob};
    ucc_status_t status;

    setenv(setting[0], setting[self->rank == 3 ? 2 : 1], 1);
    self->lib = test_lib_create(UCC_THREAD_SINGLE);
    self->context = test_context_create(self->lib, &self->oob);
    CHECK_OK(ucc_team_create_post(&self->context, 1, &params, &self->team));
    while ((status = ucc_team_create_test(self->team)) == UCC_INPROGRESS) {
    }
    CHECK(status < 0);
    CHECK_CONTAINS(uccx_team_error(self->team), setting[3]);
    CHECK_OK(ucc_team_destroy(self->team));
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
}

TEST(mismatch, of_settings_is_named_at_team_creation)
{
    static const char *settings[][4] = {
        {"UCC_TL_SHM_TUNE", "allreduce:@ring", "allreduce:@sliced", "UCC_TL_SHM_TUNE"},
        {"UCC_CL_BASIC_KN_RADIX", "2", "3", "KN_RADIX"},
        {"UCC_CHECK", "n", "y", "UCC_CHECK"},
        {"UCC_TLS", "shm", "shm,ucp", "_TLS"},
        {"UCC_TLS", "shm", "self", "UCC_TLS"},
    };

    for (unsigned i = 0; i < TEST_LENGTH(settings); i++) {
        test_note("%s", settings[i][0]);
        test_spawn(&(test_job_t){.ranks = 5, .arg = settings[i]}, differ_in_a_setting);
    }
}
