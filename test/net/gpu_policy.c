/* Every combination of evidence, for each decision about GPU memory. */
#include "net/gpu_policy.h"
#include "harness/harness.h"

/* s: staged, r: direct by GPUDirect RDMA, d: direct by dma-buf, !: the demand cannot be met. */
static char letter_of(gpu_decision_t decision)
{
    CHECK(decision.evidence && *decision.evidence);
    CHECK(decision.direct ? !decision.unmet : !decision.dmabuf);
    return decision.unmet ? '!' : !decision.direct ? 's' : decision.dmabuf ? 'd' : 'r';
}

TEST(gpu_policy, direct)
{
    /* Columns count in binary: network takes GPU memory, GPU present, dma-buf, GPUDirect RDMA. */
    static const char *const rows[] = {[GPU_DIRECT_AUTO] = "sssssssssssssrdd",
                                       [GPU_DIRECT_YES] = "!!!!!!!!!!!!!rdd",
                                       [GPU_DIRECT_NO] = "ssssssssssssssss"};
    for (unsigned setting = 0; setting < TEST_LENGTH(rows); setting++) {
        char got[17] = "";
        for (unsigned i = 0; i < 16; i++) {
            gpu_abilities_t gpu = {.present = i & 4, .dmabuf = i & 2, .rdma = i & 1};
            got[i] = letter_of(gpu_direct_decide(setting, i & 8, gpu));
        }
        CHECK_STREQ(got, rows[setting]);
    }
}

TEST(gpu_policy, an_endpoint_that_refuses_stages_unless_that_is_forbidden)
{
    gpu_abilities_t gpu = {.present = true, .dmabuf = true};
    gpu_decision_t direct = gpu_direct_decide(GPU_DIRECT_AUTO, true, gpu);
    CHECK_EQ(letter_of(gpu_direct_confirm(GPU_DIRECT_AUTO, direct, true)), 'd');
    CHECK_EQ(letter_of(gpu_direct_confirm(GPU_DIRECT_AUTO, direct, false)), 's');
    CHECK_EQ(letter_of(gpu_direct_confirm(GPU_DIRECT_YES, direct, false)), '!');
}

TEST(gpu_policy, aware)
{
    static const char *const values[] = {NULL, "", "0", "00", "yes", "1x", "1", "2", " 1\r\n"};
    /* Rows count in binary: compiled with support, the query says yes. Columns are the values. */
    static const char *const rows[][4] = {
        [GPU_DIRECT_AUTO] = {"ssssssrrr", "ssssssrrr", "ssssssrrr", "rrrrrrrrr"},
        [GPU_DIRECT_YES] = {"!!!!!!rrr", "!!!!!!rrr", "!!!!!!rrr", "rrrrrrrrr"},
        [GPU_DIRECT_NO] = {"sssssssss", "sssssssss", "sssssssss", "sssssssss"}};
    for (unsigned setting = 0; setting < TEST_LENGTH(rows); setting++) {
        for (unsigned row = 0; row < 4; row++) {
            char got[TEST_LENGTH(values) + 1] = "";
            for (size_t i = 0; i < TEST_LENGTH(values); i++) {
                mpi_evidence_t evidence = {row & 2, row & 1, values[i]};
                got[i] = letter_of(gpu_aware_decide(setting, evidence));
            }
            CHECK_STREQ(got, rows[setting][row]);
        }
    }
}

TEST(gpu_policy, flush)
{
    /* In binary: the card writes GPU memory, the GPU orders writes, the host can flush. */
    static const gpu_flush_t want[] = {GPU_FLUSH_NONE, GPU_FLUSH_NONE,    GPU_FLUSH_NONE,
                                       GPU_FLUSH_NONE, GPU_FLUSH_BY_COPY, GPU_FLUSH_HOST,
                                       GPU_FLUSH_NONE, GPU_FLUSH_NONE};
    for (unsigned i = 0; i < TEST_LENGTH(want); i++) {
        gpu_abilities_t gpu = {.present = true, .orders_writes = i & 2, .flush_from_host = i & 1};
        CHECK_EQ(gpu_flush_decide(i & 4, gpu), want[i]);
    }
}
