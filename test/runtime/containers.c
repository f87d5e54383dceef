/* Hosts that forbid or lack something, on one rank or on all. */
#include "harness/suite.h"
#include "runtime/calls.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

typedef struct {
    int forbidden_call; /* on rank 1, if non-zero */
    bool read_only_shm;
    const char *setting; /* on rank 1 */
} container_t;

static void forbid(int call)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {TEST_LENGTH(filter), filter};

    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static void run_confined(test_rank_t *self)
{
    const container_t *container = self->arg;
    test_suite_t suite = {.parts = SUITE_SIZES,
                          .collectives = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_ALLGATHER |
                                         UCC_COLL_TYPE_SCATTERV};

    if (self->rank == 1 && container->forbidden_call) {
        forbid(container->forbidden_call);
    }
    if (self->rank == 1 && container->setting) {
        setenv("UCC_MODULES", container->setting, 1);
    }
    if (container->read_only_shm) {
        CHECK(mount(NULL, "/dev/shm", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) == 0);
    }
    self->lib = test_lib_create(UCC_THREAD_SINGLE);
    self->context = test_context_create(self->lib, &self->oob);
    self->team = test_team_from_oob(self->context, self->oob);
    test_suite_on(&suite, self);
    CHECK_OK(ucc_team_destroy(self->team));
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
}

static void expect_transport(container_t container, const char *transport, int warnings)
{
    test_job_t job = {.ranks = 3,
                      .hosts = 1,
                      .shm_bytes = 4096,
                      .arg = &container,
                      .env = {"UCC_STATS=y", "UCC_TL_SHM_TUNE=allgather:@single_copy"}};
    const char *log = test_spawn(&job, run_confined);

    CHECK_EQ(test_count(log, test_format("%s allreduce ran", transport)), 3);
    CHECK_EQ(test_count(log, " warn"), warnings);
    CHECK_LACKS(log, " error");
}

TEST(container, with_a_tiny_read_only_dev_shm)
{
    expect_transport((container_t){.read_only_shm = true}, "tl/shm", 0);
}

TEST(container, that_forbids_process_vm_readv)
{
    expect_transport((container_t){.forbidden_call = SYS_process_vm_readv}, "tl/shm", 0);
}

TEST(container, without_a_layer_on_one_rank)
{
    expect_transport((container_t){.setting = "^cl_hier"}, "tl/shm", 0);
}

TEST(container, without_shared_memory_on_one_rank)
{
#ifndef HAVE_UCX
    test_skip("built without UCX");
#endif
    expect_transport((container_t){.forbidden_call = SYS_shmget}, "tl/tcp", 1);
    expect_transport((container_t){.setting = "^tl_shm"}, "tl/tcp", 1);
}

/* After the trial at start-up, as when only some memory is out of the kernel's reach. */
static void lose_single_copy(test_rank_t *self)
{
    forbid(SYS_process_vm_readv);
    for (unsigned round = 0; round < 600; round++) {
        CHECK_OK(run_one(self->team, UCC_COLL_TYPE_BCAST, 10000, (int)(round % 2), round));
    }
}

TEST(containers, an_optional_rendezvous_that_cannot_be_read_is_copied)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = 2}, lose_single_copy), "");
}

/* Rank 2 keeps its rights, so that one sender serves both kinds of receiver. */
static void lose_rights(test_rank_t *self)
{
    const ucc_coll_type_t *kind = self->arg;

    CHECK_OK(run_one(self->team, *kind, 1500000, 0, 1));
    if (self->rank != 2) {
        forbid(SYS_process_vm_readv);
    }
    for (unsigned round = 0; round < 3; round++) {
        CHECK_OK(run_one(self->team, *kind, 1500000, (int)round, round));
    }
}

TEST(containers, single_copy_that_is_forbidden_later_falls_back_to_two)
{
    static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_BCAST, UCC_COLL_TYPE_ALLGATHER,
                                            UCC_COLL_TYPE_ALLTOALL, UCC_COLL_TYPE_SCATTERV};

    for (unsigned i = 0; i <= TEST_LENGTH(kinds); i++) {
        bool native = i < TEST_LENGTH(kinds);
        test_job_t job = {
            .ranks = 3,
            .env = {native ? "UCC_TL_SHM_TUNE=@single_copy" : "UCC_TL_SHM_TUNE=bcast:@knomial",
                    "UCC_TL_SHM_LOG_LEVEL=info", "UCC_TL_SHM_SINGLE_COPY_MIN=64K"},
            .arg = (void *)&kinds[native ? i : 0]};
        const char *log = test_team(&job, lose_rights);
        CHECK_CONTAINS(log, "copied twice from now on");
        CHECK_LACKS(log, " error");
    }
}
