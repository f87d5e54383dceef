/*
 * tl/shm's memory ordering. x86 forgives a missing acquire or release, and so does an emulator on
 * it, but ThreadSanitizer does not. It sees only one process, and tells memory by its address. So
 * here ranks are threads, each segment is mapped once, and a single copy is a memcpy.
 */
#include "runtime/calls.h"

#include <dlfcn.h>
#include <linux/shm.h>
#include <pthread.h>
#include <sys/uio.h>

#define REPLACES(name) __asm__(#name) __attribute__((visibility("default")))
#define NEXT(name, replacement) ((__typeof__(replacement) *)dlsym(RTLD_NEXT, #name))

enum { MOST_RANKS = 4, SLOT_RING_RANKS = 4 };

static bool ranks_are_threads;
static atomic_uint shared_mappings, single_copies;

void *attach_once(int id, const void *address, int flags) REPLACES(shmat);
void *attach_once(int id, const void *address, int flags)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        int id;
        void *base;
    } segments[4 * MOST_RANKS];
    size_t i = 0;

    /* A slow peer's status board is read in no order, and only for the text of a report. */
    if (!ranks_are_threads || flags & SHM_RDONLY) {
        return NEXT(shmat, attach_once)(id, address, flags);
    }
    pthread_mutex_lock(&lock);
    while (segments[i].base && segments[i].id != id) {
        CHECK(++i < TEST_LENGTH(segments));
    }
    if (segments[i].base) {
        shared_mappings++;
    } else {
        segments[i].id = id;
        segments[i].base = NEXT(shmat, attach_once)(id, address, flags);
    }
    pthread_mutex_unlock(&lock);
    return segments[i].base;
}

int stay_attached(const void *base) REPLACES(shmdt);
int stay_attached(const void *base)
{
    return ranks_are_threads ? 0 : NEXT(shmdt, stay_attached)(base);
}

int stay_mapped(void *base, size_t bytes) REPLACES(munmap);
int stay_mapped(void *base, size_t bytes)
{
    return ranks_are_threads ? 0 : NEXT(munmap, stay_mapped)(base, bytes);
}

/* As nothing was unmapped, there is nothing to grow. */
void *stay_put(void *base, size_t bytes, size_t more, int flags, void *to) REPLACES(mremap);
void *stay_put(void *base, size_t bytes, size_t more, int flags, void *to)
{
    return ranks_are_threads ? base : NEXT(mremap, stay_put)(base, bytes, more, flags, to);
}

ssize_t copy_in_sight(pid_t pid, const struct iovec *to, size_t n_to, const struct iovec *from,
                      size_t n_from, size_t flags) REPLACES(process_vm_readv);
ssize_t copy_in_sight(pid_t pid, const struct iovec *to, size_t n_to, const struct iovec *from,
                      size_t n_from, size_t flags)
{
    if (!ranks_are_threads) {
        return NEXT(process_vm_readv, copy_in_sight)(pid, to, n_to, from, n_from, flags);
    }
    CHECK(n_to == 1 && n_from == 1 && to->iov_len == from->iov_len);
    memcpy(to->iov_base, from->iov_base, to->iov_len);
    /* Relaxed, since any other order would itself order the ranks. */
    atomic_fetch_add_explicit(&single_copies, to->iov_len > 8, memory_order_relaxed);
    return (ssize_t)to->iov_len;
}

typedef struct {
    pthread_t thread;
    uint32_t rank, size;
    const void *offered;
} member_t;

static member_t members[MOST_RANKS];
static pthread_barrier_t everyone;

static ucc_status_t gather_now(void *mine, void *all, size_t bytes, void *info, void **request)
{
    member_t *self = *request = info;

    self->offered = mine;
    pthread_barrier_wait(&everyone);
    for (uint32_t rank = 0; rank < self->size; rank++) {
        memcpy((char *)all + rank * bytes, members[rank].offered, bytes);
    }
    pthread_barrier_wait(&everyone);
    return UCC_OK;
}

static ucc_status_t gathered(void *request)
{
    return UCC_OK;
}

/* In a record, the ring or an eager buffer, bounce buffers, and the sender's own buffer. */
static const size_t counts[] = {3, 100, 1500, 9000, 40000};

/* A reply would order everything before it, so buffers must also be reused without one. */
static void send_one_way(ucc_team_h team)
{
    for (size_t size = 0; size < TEST_LENGTH(counts); size++) {
        for (unsigned i = 0; i < (counts[size] < 2000 ? 300 : 24); i++) {
            CHECK_OK(run_one(team, UCC_COLL_TYPE_BCAST, counts[size], 0, i));
        }
    }
    for (unsigned i = 0; i < 4; i++) {
        CHECK_OK(run_one(team, UCC_COLL_TYPE_SCATTERV, 40000, 0, i));
    }
}

/* Ranks post in different orders, which takes records through the unexpected queue. */
static void overlap_every_kind(ucc_team_h team, const member_t *self)
{
    for (int kind = 0; kind < 16; kind++) {
        call_t *calls[TEST_LENGTH(counts)];
        ucc_coll_req_h requests[TEST_LENGTH(counts)];
        for (size_t i = 0; i < TEST_LENGTH(counts); i++) {
            calls[i] = call_new(team, UCC_BIT(kind), counts[i], (int)(i % self->size), kind);
            CHECK_OK(ucc_collective_init(&calls[i]->args, &requests[i], team));
        }
        for (size_t i = 0; i < TEST_LENGTH(counts); i++) {
            CHECK_OK(ucc_collective_post(requests[(i + self->rank) % TEST_LENGTH(counts)]));
        }
        for (size_t i = 0; i < TEST_LENGTH(counts); i++) {
            CHECK_OK(call_finish(calls[i], requests[i]));
        }
    }
}

static void *be_rank(void *argument)
{
    member_t *self = argument;
    ucc_oob_coll_t oob = {gather_now, gathered, gathered, self, self->size, self->rank};
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_h context = test_context_create(lib, &oob);
    ucc_team_h team = test_team_from_oob(context, oob);

    send_one_way(team);
    overlap_every_kind(team, self);
    test_team_destroy(context, team);
    CHECK_OK(ucc_context_destroy(context));
    CHECK_OK(ucc_finalize(lib));
    return NULL;
}

static void run_threads(test_rank_t *process)
{
    uint32_t size = *(uint32_t *)process->arg;

    ranks_are_threads = true;
    pthread_barrier_init(&everyone, NULL, size);
    for (uint32_t rank = 0; rank < size; rank++) {
        members[rank] = (member_t){.rank = rank, .size = size};
        CHECK_EQ(pthread_create(&members[rank].thread, NULL, be_rank, &members[rank]), 0);
    }
    for (uint32_t rank = 0; rank < size; rank++) {
        pthread_join(members[rank].thread, NULL);
    }
    CHECK_EQ(shared_mappings, (size + (size >= SLOT_RING_RANKS)) * (size - 1));
    CHECK(single_copies > 0);
}

static void check_ordering(uint32_t ranks, const char *setting)
{
    test_job_t job = {.ranks = 1,
                      .arg = &ranks,
                      .env = {"UCC_TLS=shm,self", "UCC_TL_SHM_SINGLE_COPY_MIN=64K", setting}};
    CHECK_STREQ(test_spawn(&job, run_threads), "");
}

TEST(shm_ordering, two_threads_as_ranks)
{
    check_ordering(2, NULL);
}

TEST(shm_ordering, three_threads_that_sleep)
{
    check_ordering(3, "UCC_WAIT=sleep");
}

TEST(shm_ordering, threads_that_exchange_tagged_messages)
{
    check_ordering(3, "UCC_CL_BASIC_TUNE=inf");
}

TEST(shm_ordering, four_threads_with_a_slot_ring_and_a_chain)
{
    check_ordering(SLOT_RING_RANKS, "UCC_TL_SHM_TUNE=allreduce,reduce:16K-inf:@chain");
}
