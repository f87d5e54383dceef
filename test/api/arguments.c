/* An invalid call gets an error and one line that names the argument, and the team goes on. */
#include "api/common.h"

static int32_t src[48], dst[48];
static uint32_t counts[] = {16, 16, 16}, places[] = {0, 16, 32};

static ucc_coll_args_t valid(ucc_coll_type_t kind)
{
    ucc_coll_args_t args = sum_args(src, dst, 48);
    args.coll_type = kind;
    if (kind == UCC_COLL_TYPE_ALLGATHER || kind == UCC_COLL_TYPE_ALLGATHERV) {
        args.src.info.count = 16;
    }
    if (kind == UCC_COLL_TYPE_REDUCE_SCATTER) {
        args.dst.info.count = 16;
    }
    if (kind == UCC_COLL_TYPE_ALLGATHERV) {
        args.dst.info_v = (ucc_coll_buffer_info_v_t){
            dst, (ucc_count_t *)counts, (ucc_aint_t *)places, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    }
    return args;
}

static void expect_refusal(const test_rank_t *self, ucc_coll_args_t *args, const char *word)
{
    ucc_coll_req_h request;
    /* A refusal on one rank alone must not move that rank's sequence. */
    if (self->rank == 1) {
        ucc_status_t status = ucc_collective_init(args, &request, self->team);
        CHECKF(status == UCC_ERR_INVALID_PARAM || status == UCC_ERR_NOT_SUPPORTED, "status %d",
               status);
        const char *log = test_stderr();
        CHECK_CONTAINS(log, word);
        CHECK_EQ(test_count(log, "\n"), 1);
    }
}

/* The call works as it is, and is refused after the change. */
#define SPOIL(kind, word, ...)                                                                     \
    do {                                                                                           \
        ucc_coll_args_t args = valid(UCC_COLL_TYPE_##kind);                                        \
        test_note("%s with %s", #kind, #__VA_ARGS__);                                              \
        CHECK_OK(test_collective(self, &args));                                                    \
        __VA_ARGS__;                                                                               \
        expect_refusal(self, &args, word);                                                         \
    } while (0)

static void bad_buffers(test_rank_t *self)
{
    SPOIL(ALLREDUCE, "src", args.src.info.buffer = NULL);
    SPOIL(ALLREDUCE, "dst", args.dst.info.buffer = NULL);
    SPOIL(BCAST, "src", args.src.info.buffer = NULL);
    SPOIL(ALLREDUCE, "mem_type", args.src.info.mem_type = 77);
    SPOIL(ALLREDUCE, "count", args.src.info.count = 47);
    SPOIL(ALLREDUCE, "count", args.src.info.count = args.dst.info.count = UINT64_MAX / 2);
    SPOIL(ALLGATHER, "count", args.src.info.count = 17);
    SPOIL(ALLGATHER, "count", args.dst.info.count = 47);
    SPOIL(ALLTOALL, "count", args.src.info.count = args.dst.info.count = 47);
    SPOIL(REDUCE_SCATTER, "count", args.dst.info.count = 17);
    SPOIL(ALLGATHERV, "counts", args.dst.info_v.counts = NULL);
    SPOIL(ALLGATHERV, "displacements", args.dst.info_v.displacements = NULL);
    SPOIL(ALLGATHERV, "count", args.src.info.count = 17);
    check_team(self->context, self->team, self->rank, self->size);
}

static void bad_options(test_rank_t *self)
{
    SPOIL(ALLREDUCE, "coll_type", args.coll_type = 0);
    SPOIL(ALLREDUCE, "coll_type", args.coll_type |= UCC_COLL_TYPE_BCAST);
    SPOIL(ALLREDUCE, "coll_type", args.coll_type = UCC_BIT(16));
    SPOIL(BCAST, "root", args.root = 3);
    SPOIL(FANIN, "root", args.root = UINT64_MAX);
    SPOIL(REDUCE, "root", args.root = UCC_BIT(32));
    SPOIL(BCAST, "datatype", args.src.info.datatype = UCC_PREDEFINED_DT(100));
    SPOIL(BCAST, "datatype", args.src.info.datatype = (ucc_datatype_t)-1);
    SPOIL(ALLREDUCE, "datatype", args.src.info.datatype = UCC_DT_FLOAT32);
    SPOIL(ALLREDUCE, "op", args.op = UCC_OP_LAST);
    SPOIL(ALLREDUCE, "op", args.op = (ucc_reduction_op_t)-1);
    SPOIL(ALLREDUCE, "minloc", args.op = UCC_OP_MINLOC);
    SPOIL(ALLREDUCE, "bxor", args.op = UCC_OP_BXOR,
          args.src.info.datatype = args.dst.info.datatype = UCC_DT_FLOAT32);
    SPOIL(BCAST, "active_set", args.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET,
          args.active_set.stride = 1, args.active_set.size = 4);
    SPOIL(BCAST, "active_set", args.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET,
          args.active_set.stride = 2, args.active_set.size = 2);
    SPOIL(BCAST, "active_set", args.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET,
          args.active_set.size = 2);
    check_team(self->context, self->team, self->rank, self->size);
}

TEST(arguments, bad_buffers)
{
    test_team(&(test_job_t){.ranks = 3, .env = {ON_SHM}}, bad_buffers);
}

TEST(arguments, bad_options)
{
    test_team(&(test_job_t){.ranks = 3, .env = {ON_SHM}}, bad_options);
}

static void null_handles(test_rank_t *self)
{
    ucc_coll_args_t args = valid(UCC_COLL_TYPE_BARRIER);
    ucc_coll_req_h request;
    ucc_team_h team;
    const ucc_status_t statuses[] = {
        ucc_collective_init(NULL, &request, self->team),
        ucc_collective_init(&args, NULL, self->team),
        ucc_collective_init(&args, &request, NULL),
        ucc_collective_post(NULL),
        ucc_collective_finalize(NULL),
        ucc_team_create_post(&self->context, 1, NULL, &team),
        ucc_team_create_test(NULL),
        ucc_team_get_attr(self->team, NULL),
        ucc_team_destroy(NULL),
        ucc_context_get_attr(self->context, NULL),
        ucc_context_destroy(NULL),
        ucc_lib_get_attr(self->lib, NULL),
        ucc_finalize(NULL),
    };
    for (size_t i = 0; i < TEST_LENGTH(statuses); i++) {
        CHECKF(statuses[i] == UCC_ERR_INVALID_PARAM, "call %zu gave status %d", i, statuses[i]);
    }
    check_team(self->context, self->team, self->rank, self->size);
}

TEST(arguments, null_handles)
{
    test_team(&(test_job_t){.ranks = 2, .env = {ON_SHM}}, null_handles);
}
