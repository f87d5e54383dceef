/* An out-of-band allgather through shared memory. It is as strict as Open MPI's: one may be
 * outstanding, and nothing moves outside its test call. */
#include "harness/internal.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

/* Channel 0 is the harness's own. Each set of members claims one of the others. */
enum { CHANNELS = 64, MESSAGE_BYTES = 64 * 1024 };

/* Two messages suffice: nobody starts round n + 2 before all have finished round n. */
typedef struct {
    atomic_ulong published;
    size_t bytes[2];
    char message[2][MESSAGE_BYTES];
} outbox_t;

typedef struct {
    _Atomic uint64_t members[CHANNELS];
    outbox_t outboxes[];
} board_t;

typedef struct {
    int channel, count, members[TEST_MAX_RANKS];
    bool outstanding;
    unsigned long round;
    const void *mine;
    void *all;
    size_t bytes;
} group_t;

static board_t *board;
static int world_rank, world_size;
static group_t own_group;

static size_t board_bytes(void)
{
    return sizeof(board_t) + sizeof(outbox_t) * CHANNELS * world_size;
}

static outbox_t *outbox(const group_t *group, int rank)
{
    return &board->outboxes[group->channel * world_size + rank];
}

void oob_create(int ranks)
{
    world_size = ranks;
    board = test_shared(board_bytes());
}

void oob_join(int rank)
{
    world_rank = rank;
    own_group.count = world_size;
    for (int i = 0; i < world_size; i++) {
        own_group.members[i] = i;
    }
}

void oob_destroy(void)
{
    munmap(board, board_bytes());
}

static ucc_status_t oob_start(void *mine, void *all, size_t bytes, void *info, void **request)
{
    group_t *group = info;
    CHECKF(!group->outstanding, "an out-of-band allgather began before the last one was freed");
    CHECKF(bytes <= MESSAGE_BYTES, "an out-of-band message of %zu bytes is too long", bytes);
    group->outstanding = true;
    group->round = outbox(group, world_rank)->published + 1;
    group->mine = mine;
    group->all = all;
    group->bytes = bytes;
    *request = group;
    return UCC_OK;
}

static ucc_status_t oob_test(void *request)
{
    group_t *group = request;
    outbox_t *own = outbox(group, world_rank);
    int half = group->round % 2;
    CHECK(group->outstanding);
    if (own->published < group->round) {
        own->bytes[half] = group->bytes;
        memcpy(own->message[half], group->mine, group->bytes);
        own->published = group->round;
    }
    for (int i = 0; i < group->count; i++) {
        if (outbox(group, group->members[i])->published < group->round) {
            sched_yield();
            return UCC_INPROGRESS;
        }
    }
    for (int i = 0; i < group->count; i++) {
        outbox_t *theirs = outbox(group, group->members[i]);
        CHECK_EQ(theirs->bytes[half], group->bytes);
        memcpy((char *)group->all + i * group->bytes, theirs->message[half], group->bytes);
    }
    return UCC_OK;
}

static ucc_status_t oob_free(void *request)
{
    ((group_t *)request)->outstanding = false;
    return UCC_OK;
}

ucc_oob_coll_t test_oob(const int *members, int count)
{
    group_t *group = keep(calloc(1, sizeof(*group)));
    ucc_oob_coll_t oob = {oob_start, oob_test, oob_free, group, count, 0};
    uint64_t set = 0;
    group->count = count;
    for (int i = 0; i < count; i++) {
        group->members[i] = members[i];
        set |= UCC_BIT(members[i]);
        oob.oob_ep = members[i] == world_rank ? (uint32_t)i : oob.oob_ep;
    }
    CHECK(set & UCC_BIT(world_rank));
    for (group->channel = 1; group->channel < CHANNELS; group->channel++) {
        uint64_t owner = 0;
        if (atomic_compare_exchange_strong(&board->members[group->channel], &owner, set) ||
            owner == set) {
            return oob;
        }
    }
    FAIL_TEST("more than %d different out-of-band groups", CHANNELS - 1);
}

void test_allgather(const void *mine, void *all, size_t bytes)
{
    void *request;
    oob_start((void *)mine, all, bytes, &own_group, &request);
    for (int tries = 0; oob_test(request) == UCC_INPROGRESS; tries++) {
        if (tries > 100) {
            test_sleep(0.0002);
        }
    }
    oob_free(request);
}

void test_barrier(void)
{
    static char nothing;
    test_allgather(&nothing, &nothing, 0);
}
