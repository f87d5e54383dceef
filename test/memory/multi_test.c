#include "memory/multi.h"

#include "harness/reference.h"

#include <ucc/api/uccx.h>

static void host_copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

void multi_check(const test_suite_t *how, const test_rank_t *self, int n_buffers,
                 ucc_datatype_t datatype, ucc_reduction_op_t op, size_t count)
{
    static const suite_memory_t host = {UCC_MEMORY_TYPE_HOST, test_alloc, test_free, host_copy};
    const suite_memory_t *memory = how->memory ? how->memory : &host;
    size_t bytes = count * reference_size(datatype);
    void *buffers[64], *image = test_alloc(bytes);
    ucc_coll_req_h request;
    ucc_coll_args_t args;

    test_note("%d buffers of %zu %s, op %d", n_buffers, count, reference_name(datatype), op);
    memset(&args, TEST_POISON, sizeof args);
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = UCC_COLL_ARGS_FLAG_PERSISTENT;
    args.coll_type = UCC_COLL_TYPE_ALLREDUCE;
    args.op = op;
    args.dst.info = (ucc_coll_buffer_info_t){args.dst.info.buffer, count, datatype, memory->type};
    for (int i = 0; i < n_buffers; i++) {
        buffers[i] = memory->alloc(bytes);
    }
    CHECK_OK(uccx_allreduce_multi_init(&args, buffers, n_buffers, &request, self->team));
    for (int post = 0; post < 2; post++) {
        reference_t reference = {.datatype = datatype,
                                 .op = op,
                                 .ranks = self->size * n_buffers,
                                 .seed = post,
                                 .overflowing = datatype == UCC_DT_FLOAT16 || n_buffers == 1 ||
                                                self->size == 1};
        for (int i = 0; i < n_buffers; i++) {
            reference_input(&reference, self->rank * n_buffers + i, 0, count, image);
            memory->copy(buffers[i], image, bytes);
        }
        CHECK_OK(how->post ? how->post(self, request) : ucc_collective_post(request));
        CHECK_OK(test_wait(self->context, request));
        for (int i = 0; i < n_buffers; i++) {
            memory->copy(image, buffers[i], bytes);
            reference_check(&reference, 0, count, image);
        }
    }
    CHECK_OK(ucc_collective_finalize(request));
    for (int i = 0; i < n_buffers; i++) {
        memory->release(buffers[i]);
    }
    test_free(image);
}

static void reduce_several(test_rank_t *self)
{
    static const test_suite_t how;

    for (int n_buffers = 1; n_buffers <= 4; n_buffers++) {
        multi_check(&how, self, n_buffers, UCC_DT_FLOAT32, UCC_OP_SUM, 1001);
        multi_check(&how, self, n_buffers, UCC_DT_INT32, UCC_OP_AVG, 3);
        multi_check(&how, self, n_buffers, UCC_DT_FLOAT64, UCC_OP_AVG, 30000);
        multi_check(&how, self, n_buffers, UCC_DT_BFLOAT16, UCC_OP_MAX, 77);
        multi_check(&how, self, n_buffers, UCC_DT_INT8, UCC_OP_SUM, 0);
    }
    multi_check(&how, self, 4, UCC_DT_FLOAT16, UCC_OP_AVG, 1001);
    multi_check(&how, self, 64, UCC_DT_UINT64, UCC_OP_BXOR, 100);
}

TEST(several_buffers, all_receive_the_result)
{
    for (int ranks = 1; ranks <= 3; ranks++) {
        test_team(&(test_job_t){.ranks = ranks}, reduce_several);
    }
}

static void pass_bad_buffers(test_rank_t *self)
{
    int32_t value = 0;
    void *buffers[65] = {&value};
    ucc_coll_req_h request;
    ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .dst.info = {NULL, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST}};

    for (int n = 0; n <= 65; n += n ? 63 : 2) {
        CHECK_STATUS(uccx_allreduce_multi_init(&args, buffers, n, &request, self->team),
                     UCC_ERR_INVALID_PARAM);
        CHECK_CONTAINS(uccx_last_error(), n == 2 ? "is NULL" : "1 to 64 buffers");
    }
    args.coll_type = UCC_COLL_TYPE_BCAST;
    CHECK_STATUS(uccx_allreduce_multi_init(&args, buffers, 1, &request, self->team),
                 UCC_ERR_INVALID_PARAM);
    multi_check(&(test_suite_t){0}, self, 2, UCC_DT_INT32, UCC_OP_SUM, 5);
}

TEST(several_buffers, bad_arguments_leave_the_team_usable)
{
    test_team(&(test_job_t){.ranks = 2}, pass_bad_buffers);
}
