/* Results do not depend on the caller's floating-point mode, and calls leave it as it was. */
#include "harness/harness.h"
#include "memory/noise.h"

#include <fenv.h>
#include <fpu_control.h>
#include <ucc/api/uccx.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { FLUSH, UPWARD, DOWNWARD, TOWARD_ZERO, TRAP, OTHER_FORMAT, DEFAULT, MODES };

static void enter_mode(int mode)
{
    static const int roundings[MODES] = {
        [UPWARD] = FE_UPWARD, [DOWNWARD] = FE_DOWNWARD, [TOWARD_ZERO] = FE_TOWARDZERO};
    fpu_control_t control = _FPU_DEFAULT;

    fesetenv(FE_DFL_ENV);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | (mode == FLUSH ? 0x8040 : 0));
    control &= mode == OTHER_FORMAT ? ~_FPU_EXTENDED : ~0;
#else
    enum { FZ16 = 1 << 19, FZ = 1 << 24, DEFAULT_NAN = 1 << 25, ALTERNATIVE_HALF = 1 << 26 };
    control |= mode == FLUSH ? FZ | FZ16 : 0;
    control |= mode == OTHER_FORMAT ? DEFAULT_NAN | ALTERNATIVE_HALF : 0;
#endif
    _FPU_SETCW(control);
    fesetround(roundings[mode]);
    feenableexcept(mode == TRAP ? FE_ALL_EXCEPT : 0);
}

static uint64_t read_mode(void)
{
    fpu_control_t control;

    _FPU_GETCW(control);
#ifdef __x86_64__
    return (uint64_t)(_mm_getcsr() & ~_MM_EXCEPT_MASK) << 32 | control;
#else
    return control;
#endif
}

/* Only the library runs in the mode, since the harness's own arithmetic would trap. */
static void allreduce_in_mode(const test_rank_t *self, int mode, ucc_coll_buffer_info_t src,
                              void *dst, ucc_reduction_op_t op)
{
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_TIMEOUT,
                            .timeout = 33.3,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .op = op,
                            .src.info = src,
                            .dst.info = {dst, src.count, src.datatype, src.mem_type}};

    enter_mode(mode);
    uint64_t before = read_mode();
    ucc_status_t status = uccx_run(&args, self->team);
    uint64_t after = read_mode();
    enter_mode(DEFAULT);
    CHECK_OK(status);
    CHECK_EQ(after, before);
}

static void compare_modes(const test_rank_t *self, ucc_datatype_t datatype, ucc_reduction_op_t op,
                          size_t count)
{
    size_t size = noise_element_size(datatype), bytes = count * size;
    unsigned char *src = test_alloc(bytes), *want = test_alloc(bytes), *got = test_alloc(bytes);
    ucc_coll_buffer_info_t info = {src, count, datatype, UCC_MEMORY_TYPE_HOST};

    noise_fill(self->rank + 1, bytes, src);
    for (size_t i = 0; i < count; i += 3) { /* subnormal in every format */
        memset(src + i * size, 0, size);
        src[i * size] = 1 << self->rank;
    }
    allreduce_in_mode(self, DEFAULT, info, want, op);
    for (int mode = 0; mode < MODES; mode++) {
        test_note("datatype %d, op %d, count %zu, mode %d", (int)(datatype >> UCC_DATATYPE_SHIFT),
                  op, count, mode);
        memset(got, TEST_POISON, bytes);
        allreduce_in_mode(self, (mode + self->rank) % MODES, info, got, op);
        CHECK(memcmp(got, want, bytes) == 0);
    }
    if (op == UCC_OP_MAX) {
        CHECK_EQ(want[0], 1 << (self->size - 1));
    }
    test_free(src);
    test_free(want);
    test_free(got);
}

static void compare_every_reduction(test_rank_t *self)
{
    for (unsigned index = UCC_DT_FLOAT16 >> UCC_DATATYPE_SHIFT; index < UCCX_DT_PREDEFINED_LAST;
         index++) {
        for (unsigned op = 0; op < UCC_OP_LAST; op++) {
            if (noise_suits(UCC_PREDEFINED_DT(index), op)) {
                compare_modes(self, UCC_PREDEFINED_DT(index), op, 2);
                compare_modes(self, UCC_PREDEFINED_DT(index), op, 203);
            }
        }
    }
    compare_modes(self, UCC_DT_FLOAT32, UCC_OP_SUM, 100003);
}

TEST(fp_mode, ranks_in_different_modes_get_the_default_result)
{
    static const char *const vectors[] = {VECTOR_SETS};

    for (size_t i = 0; i < TEST_LENGTH(vectors); i++) {
        test_job_t job = {.ranks = i ? 2 : 3,
                          .env = {test_format("UCC_MC_CPU_VECTORS=%s", vectors[i])}};
        CHECK_STREQ(test_team(&job, compare_every_reduction), "");
    }
}

static ucc_status_t add_floats(const ucc_reduce_cb_params_t *params)
{
    for (size_t i = 0; i < params->count; i++) {
        ((float *)params->dst)[i] = ((float *)params->src1)[i] + ((float *)params->src2)[i];
    }
    return UCC_OK;
}

static void reduce_by_callback(test_rank_t *self)
{
    ucc_generic_dt_ops_t ops = {.mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS,
                                .flags =
                                    UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE,
                                .contig_size = sizeof(float),
                                .reduce.cb = add_floats};
    float mine[] = {self->rank ? 0x1p-30f : 1, 0x1p-140f};
    ucc_coll_buffer_info_t info = {mine, 2, 0, UCC_MEMORY_TYPE_HOST};

    CHECK_OK(ucc_dt_create_generic(&ops, NULL, &info.datatype));
    for (int mode = 0; mode < MODES; mode++) {
        float sums[] = {-1, -1};
        allreduce_in_mode(self, mode, info, sums, UCC_OP_SUM);
        CHECK(sums[0] == 1 && sums[1] == 0x1p-139f);
    }
    ucc_dt_destroy(info.datatype);
}

TEST(fp_mode, callbacks_run_in_the_default_mode)
{
    test_team(&(test_job_t){.ranks = 2}, reduce_by_callback);
}

static void wait_for_a_late_rank(test_rank_t *self)
{
    float mine = 1, sum = 0;

    test_sleep(self->rank * 0.5);
    allreduce_in_mode(self, TRAP,
                      (ucc_coll_buffer_info_t){&mine, 1, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST},
                      &sum, UCC_OP_SUM);
    CHECK(sum == 2);
}

TEST(fp_mode, the_watchdog_does_not_trap)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_STUCK_WARNING=0.11"}}, wait_for_a_late_rank);
}
