/* What an idle team and a small collective may cost. A sanitizer has its own allocator and makes
 * its own system calls, so these are only for plain builds. */
#include "api/common.h"

#ifndef TUTTI_SANITIZED

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The heap in use, and the pages of shared memory that this rank has touched. */
static long footprint(void)
{
    struct mallinfo2 heap = mallinfo2();
    const char *status = test_read_file("/proc/self/status");
    long shared = strtol(strstr(status, "RssShmem:") + strlen("RssShmem:"), NULL, 10) * 1024;
    return (long)(heap.uordblks + heap.hblkhd) + shared;
}

static void idle_teams(test_rank_t *self)
{
    enum { TEAMS = 300 };
    static ucc_team_h teams[TEAMS];
    check_team(self->context, self->team, self->rank, self->size);
    long before = footprint();
    for (int i = 0; i < TEAMS; i++) {
        ucc_team_params_t params = params_of_everyone(self);
        test_rank_t member = *self;
        teams[i] = member.team = test_team_create(self->context, &params);
        test_suite_case(NULL, &member, &(suite_case_t){UCC_COLL_TYPE_ALLREDUCE, .count = 8});
    }
    long each = (footprint() - before) / TEAMS;
    if (self->rank == 0) {
        printf("an idle team of %d costs %ld bytes a rank\n", self->size, each);
    }
    CHECKF(each > 0 && each < 12 * 1024, "%ld bytes a team", each);
    for (int i = 0; i < TEAMS; i++) {
        test_team_destroy(self->context, teams[i]);
    }
}

TEST(budget, idle_team_is_under_12_kib)
{
    run_quietly(4, idle_teams);
}

/* Counting allocations: the program's definitions take the place of the C library's. */

static _Thread_local long allocations;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

#pragma GCC visibility push(default)

void *malloc(size_t size)
{
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    allocations++;
    return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    allocations++;
    return __libc_realloc(ptr, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    allocations++;
    return __libc_memalign(alignment, size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
    *memptr = aligned_alloc(alignment, size);
    return *memptr ? 0 : 1;
}

#pragma GCC visibility pop

/* Catching system calls: a filter on one thread lets through only those that carry this mark. */

enum { MARK = 0x7e57 };

static volatile sig_atomic_t caught = -1;

static void on_system_call(int signal, siginfo_t *info, void *context)
{
    caught = info->si_syscall;
}

static void catch_system_calls(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 3, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {TEST_LENGTH(filter), filter};
    struct sigaction action = {.sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO};
    CHECK_EQ(sigaction(SIGSYS, &action, NULL), 0);
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

typedef struct {
    atomic_long arrivals, completions;
} lockstep_t;

typedef struct {
    const test_rank_t *self;
    long steps, rounds, allocations;
    int system_call;
    bool wrong;
} loop_t;

/* The ranks move in step, so that neither waits in the library, which may then give up its CPU. */
static void step(loop_t *loop)
{
    lockstep_t *lockstep = loop->self->arg;
    loop->steps += loop->self->size;
    lockstep->arrivals++;
    while (lockstep->arrivals < loop->steps) {
        syscall(SYS_sched_yield, MARK);
    }
}

static void run_rounds(loop_t *loop, int rounds)
{
    static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_BARRIER,
                                            UCC_COLL_TYPE_BCAST,     UCC_COLL_TYPE_REDUCE,
                                            UCC_COLL_TYPE_ALLTOALL,  UCC_COLL_TYPE_ALLGATHER,
                                            UCC_COLL_TYPE_ALLGATHERV};
    static int32_t src[512], dst[512];
    const test_rank_t *self = loop->self;
    lockstep_t *lockstep = self->arg;
    for (int round = 0; round < rounds; round++) {
        uint32_t half = round % 2 ? 1 : 256, counts[] = {half, half}, places[] = {0, half};
        ucc_coll_args_t args = sum_args(src, dst, 2 * half);
        args.coll_type = kinds[round % TEST_LENGTH(kinds)];
        args.src.info.mem_type = args.dst.info.mem_type = UCC_MEMORY_TYPE_UNKNOWN;
        if (args.coll_type & (UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV)) {
            args.src.info.count = half;
        }
        if (args.coll_type == UCC_COLL_TYPE_ALLGATHERV) {
            args.dst.info_v =
                (ucc_coll_buffer_info_v_t){dst, (ucc_count_t *)counts, (ucc_aint_t *)places,
                                           UCC_DT_INT32, UCC_MEMORY_TYPE_UNKNOWN};
        }
        src[0] = round + self->rank;
        ucc_coll_req_h request;
        loop->wrong |= ucc_collective_init_and_post(&args, &request, self->team) != UCC_OK;
        loop->rounds += self->size;
        for (bool mine = false, all = false; !all;) {
            step(loop);
            ucc_context_progress(self->context);
            if (!mine && ucc_collective_test(request) != UCC_INPROGRESS) {
                mine = true;
                lockstep->completions++;
            }
            step(loop);
            all = lockstep->completions == loop->rounds;
        }
        loop->wrong |=
            ucc_collective_test(request) != UCC_OK || ucc_collective_finalize(request) != UCC_OK ||
            (args.coll_type == UCC_COLL_TYPE_ALLREDUCE && dst[0] != sum_of_ranks(self, round));
    }
}

static void *measure(void *data)
{
    loop_t *loop = data;
    run_rounds(loop, 70);
    catch_system_calls();
    allocations = 0;
    run_rounds(loop, test_is_long() ? 100000 : 700);
    loop->allocations = allocations;
    loop->system_call = caught;
    syscall(SYS_getppid, 0);
    syscall(SYS_exit, MARK);
    return NULL;
}

static void steady_loop(test_rank_t *self)
{
    loop_t loop = {.self = self};
    pthread_t thread;
    allocations = 0;
    CHECK_OK(ucc_finalize(test_lib_create(UCC_THREAD_SINGLE)));
    CHECKF(allocations > 0, "the library's allocations are not being counted");
    CHECK_EQ(pthread_create(&thread, NULL, measure, &loop), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECKF(caught == SYS_getppid, "system calls are not being caught");
    CHECKF(loop.system_call == -1, "the loop made system call %d", loop.system_call);
    CHECK_EQ(loop.allocations, 0);
    CHECK(!loop.wrong);
}

TEST(budget, steady_loop_makes_no_allocation_or_system_call)
{
    test_team(&(test_job_t){.ranks = 2, .env = {ON_SHM}, .arg = test_shared(sizeof(lockstep_t))},
              steady_loop);
}

#endif
