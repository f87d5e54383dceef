/* uccx_scan_init and uccx_exscan_init. */
#include "harness/harness.h"

#include <ucc/api/uccx.h>

/* The map x -> a x + b. Composing such maps does not commute. */
typedef struct {
    uint32_t a, b;
} map_t;

static map_t input(int rank, size_t index, int post)
{
    return (map_t){2 * (rank * 7919 + index) + 3, rank * 31 + index * 17 + post};
}

static map_t combine(map_t left, map_t right, bool composes)
{
    return composes ? (map_t){left.a * right.a, left.b * right.a + right.b}
                    : (map_t){left.a + right.a, left.b + right.b};
}

static ucc_status_t compose(const ucc_reduce_cb_params_t *params)
{
    for (size_t i = 0; i < params->count; i++) {
        ((map_t *)params->dst)[i] =
            combine(((map_t *)params->src1)[i], ((map_t *)params->src2)[i], true);
    }
    return UCC_OK;
}

static void check_scan(test_rank_t *self, size_t count, bool excludes, bool in_place,
                       ucc_datatype_t maps)
{
    map_t *src = test_alloc(count * sizeof *src), *dst = test_alloc(count * sizeof *dst), poison;
    ucc_coll_buffer_info_t info = {src, maps ? count : 2 * count, maps ? maps : UCC_DT_UINT32};
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_PERSISTENT |
                                     (in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0),
                            .src.info = in_place ? (ucc_coll_buffer_info_t){0} : info,
                            .dst.info = info,
                            .op = UCC_OP_SUM};
    int n_inputs = self->rank + !excludes;
    ucc_coll_req_h request;

    test_note("count %zu, excludes %d, in place %d, maps %d", count, excludes, in_place, !!maps);
    memset(&poison, TEST_POISON, sizeof poison);
    args.dst.info.buffer = dst;
    CHECK_OK((excludes ? uccx_exscan_init : uccx_scan_init)(&args, &request, self->team));
    for (int post = 0; post < 2; post++) {
        for (size_t i = 0; i < count; i++) {
            (in_place ? dst : src)[i] = input(self->rank, i, post);
        }
        CHECK_OK(ucc_collective_post(request));
        CHECK_OK(uccx_wait(request));
        for (size_t i = 0; i < count; i++) {
            map_t want = n_inputs || in_place ? input(0, i, post) : poison;
            for (int rank = 1; rank < n_inputs; rank++) {
                want = combine(want, input(rank, i, post), maps);
            }
            CHECKF(dst[i].a == want.a && dst[i].b == want.b, "element %zu is wrong", i);
        }
    }
    CHECK_OK(ucc_collective_finalize(request));
    test_free(src);
    test_free(dst);
}

static void all_forms(test_rank_t *self)
{
    static const size_t counts[] = {0, 1, 1001, 90001};
    ucc_generic_dt_ops_t ops = {.mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS,
                                .flags =
                                    UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE,
                                .contig_size = sizeof(map_t),
                                .reduce.cb = compose};
    ucc_datatype_t maps;

    CHECK_OK(ucc_dt_create_generic(&ops, NULL, &maps));
    for (unsigned form = 0; form < 8 * TEST_LENGTH(counts); form++) {
        check_scan(self, counts[form / 8], form & 1, (form / 2 + self->rank) & 1,
                   form & 4 ? maps : 0);
    }
    ucc_dt_destroy(maps);
}

TEST(scan, is_in_rank_order_with_each_algorithm)
{
    test_team(&(test_job_t){.ranks = 1}, all_forms);
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_CHECK=y"}}, all_forms);
    for (int chain = 0; chain < 2; chain++) {
        const char *name = chain ? "chain" : "doubling";
        test_job_t job = {
            .ranks = 5,
            .env = {test_format("UCC_TUNE=scan,exscan:@%s", name), "UCC_COLL_TRACE=info"}};
        const char *trace = test_team(&job, all_forms);
        CHECK_CONTAINS(trace, test_format("by tl/shm %s\n", name));
        CHECK_LACKS(trace, chain ? "doubling" : "chain");
    }
}

TEST(scan, across_hosts)
{
    test_team(&(test_job_t){.ranks = 4, .hosts = 2}, all_forms);
}

static void refusals_and_a_mismatch(test_rank_t *self)
{
    int32_t value = 1;
    ucc_coll_buffer_info_t info = {&value, 1, UCC_DT_INT32};
    ucc_coll_args_t args = {.src.info = info, .dst.info = info, .op = UCC_OP_AVG};
    ucc_coll_req_h request;

    CHECK_STATUS(uccx_scan_init(NULL, &request, self->team), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(uccx_exscan_init(&args, &request, self->team), UCC_ERR_NOT_SUPPORTED);
    CHECK_STREQ(uccx_last_error(), "exscan refused: a scan takes no average");
    args.op = UCC_OP_SUM;
    test_barrier();
    CHECK_OK((self->rank ? uccx_scan_init : uccx_exscan_init)(&args, &request, self->team));
    CHECK_OK(ucc_collective_post(request));
    CHECK(uccx_wait(request) == UCC_ERR_INVALID_PARAM || self->rank == 0);
    CHECK_OK(ucc_collective_finalize(request));
}

TEST(scan, names_what_is_wrong)
{
    CHECK_CONTAINS(test_team(&(test_job_t){.ranks = 2}, refusals_and_a_mismatch),
                   "rank 0 passed exscan, rank 1 passed scan");
}
