/* An MPI program that runs the collective suite over tl/mpi. Its argument says how. */
#include "net/wires.h"

#include <ucc/api/uccx.h>

#include <mpi.h>
#include <signal.h>
#include <unistd.h>

static ucc_status_t oob_allgather(void *mine, void *all, size_t bytes, void *unused, void **request)
{
    MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    *request = all;
    return UCC_OK;
}

static ucc_status_t oob_done(void *request)
{
    return UCC_OK;
}

/* Succeeds only if the library refuses; the caller reads why. */
static void expect_refusal(test_rank_t *self)
{
    ucc_context_params_t params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = self->oob};
    ucc_team_params_t members = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = self->oob};
    ucc_context_config_h config;
    CHECK_OK(ucc_context_config_read(self->lib, NULL, &config));
    ucc_status_t status = ucc_context_create(self->lib, &params, config, &self->context);
    if (status == UCC_OK) {
        status = ucc_team_create_post(&self->context, 1, &members, &self->team);
    }
    while (status >= 0 && (status = ucc_team_create_test(self->team)) == UCC_INPROGRESS) {
        ucc_context_progress(self->context);
    }
    CHECK(status < 0);
}

/* Two contexts share the communicator, and MPI's own collectives run in between. */
static void run_suite(test_rank_t *self, bool on_gpu)
{
    test_rank_t twins[] = {*self, *self};
    for (int i = 0; i < 2; i++) {
        twins[i].context = test_context_create(self->lib, &self->oob);
        twins[i].team = test_team_from_oob(twins[i].context, self->oob);
    }
    test_suite_t suite = {.max_bytes = test_is_long() ? 0 : 600 << 10,
                          .memory = on_gpu ? &gpu_memory : NULL};
    for (int i = 0; i < 2; i++) {
        suite.collectives = i ? UCC_COLL_TYPE_ALLREDUCE : 0;
        suite.parts = i || on_gpu ? SUITE_SIZES : 0;
        test_suite_on(&suite, &twins[i]);
        test_team_destroy(twins[i].context, twins[i].team);
        CHECK_OK(ucc_context_destroy(twins[i].context));
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* MPICH aborts if a communicator is freed with a message left in it. */
static void leave_in_every_order(test_rank_t *self)
{
    for (int i = 0; i < 12; i++) {
        self->context = test_context_create(self->lib, &self->oob);
        test_team_destroy(self->context, test_team_from_oob(self->context, self->oob));
        if (self->rank == i) {
            test_sleep(i == 0 ? 1.1 : 0.01); /* longer than the others wait, and shorter */
        }
        CHECK_OK(ucc_context_destroy(self->context));
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* MPI cannot be finalized without the dead rank, so the survivors just end. */
static void outlive_rank_1(test_rank_t *self)
{
    enum { COUNT = 1 << 18 };
    int32_t *values = test_alloc(COUNT * sizeof *values);
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .dst.info = {values, COUNT, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST}};
    suite_case_t sum = {UCC_COLL_TYPE_ALLREDUCE, UCC_DT_INT32, .count = COUNT};
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    self->context = test_context_create(self->lib, &self->oob);
    self->team = test_team_from_oob(self->context, self->oob);
    test_suite_case(NULL, self, &sum);
    if (self->rank == 1) {
        ucc_coll_req_h request;
        CHECK_OK(ucc_collective_init_and_post(&args, &request, self->team));
        raise(SIGKILL);
    }
    double start = test_now();
    CHECK_STATUS(test_collective(self, &args), UCC_ERR_NO_MESSAGE);
    CHECK(test_now() - start < 5);
    CHECK_CONTAINS(uccx_team_error(self->team), "rank 1 on");

    test_rank_t survivor = *self;
    CHECK_OK(uccx_team_shrink(self->team, &survivor.team));
    survivor.rank = (int)uccx_team_rank(survivor.team);
    survivor.size = (int)uccx_team_size(survivor.team);
    CHECK_EQ(survivor.size, self->size - 1);
    test_suite_case(NULL, &survivor, &sum);
    puts("all right");
    fflush(stdout);
    test_team_destroy(self->context, survivor.team);
    test_team_destroy(self->context, self->team);
    CHECK_OK(ucc_context_destroy(self->context));
    _exit(0);
}

int main(int argc, char **argv)
{
    const char *how = argv[1];
    test_rank_t self = {0};
    MPI_Comm comm;
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &self.rank);
    MPI_Comm_size(comm, &self.size);
    self.oob = (ucc_oob_coll_t){oob_allgather, oob_done, oob_done, NULL, self.size, self.rank};

    setenv("UCC_TLS", "mpi,self", 1);
    uccx_set_mpi_comm(strcmp(how, "without_comm") == 0 ? NULL : &comm);
    self.lib =
        test_lib_create(strcmp(how, "threads") == 0 ? UCC_THREAD_MULTIPLE : UCC_THREAD_SINGLE);
    if (strcmp(how, "suite") == 0 || strcmp(how, "gpu") == 0) {
        run_suite(&self, strcmp(how, "gpu") == 0);
        CHECK_OK(ucc_finalize(self.lib));
    } else if (strcmp(how, "leave") == 0) {
        leave_in_every_order(&self);
        CHECK_OK(ucc_finalize(self.lib));
    } else if (strcmp(how, "die") == 0) {
        outlive_rank_1(&self);
    } else {
        expect_refusal(&self);
    }
    uccx_set_mpi_comm(NULL);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    puts("all right");
    return 0;
}
