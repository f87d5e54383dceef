#include "net/wires.h"

#include <ucc/api/uccx.h>

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Its tcp provider loses a few bytes when two ranks connect to each other at once. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

__attribute__((visibility("default"))) const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

void unpin_interfaces(void)
{
    static const char *const variables[] = {"UCX_NET_DEVICES", "FI_TCP_IFACE", "GLOO_SOCKET_IFNAME",
                                            "NCCL_SOCKET_IFNAME"};
    for (size_t i = 0; i < TEST_LENGTH(variables); i++) {
        unsetenv(variables[i]);
    }
}

void join_from_environment(test_rank_t *self)
{
    setenv("UCC_RANK", test_format("%d", self->rank), 1);
    setenv("UCC_SIZE", test_format("%d", self->size), 1);
    CHECK_OK(uccx_init(&self->team));
    self->context = uccx_team_context(self->team);
}

ucc_coll_args_t sum_of(int32_t *buffer, size_t count)
{
    ucc_coll_buffer_info_t info = {buffer, count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    return (ucc_coll_args_t){.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                             .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
                             .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                             .op = UCC_OP_SUM,
                             .src.info = info,
                             .dst.info = info};
}

ucc_status_t checked_sum(const test_rank_t *self, size_t count)
{
    int32_t *buffer = test_alloc(count * sizeof *buffer);
    for (size_t i = 0; i < count; i++) {
        buffer[i] = (int32_t)i * 8 + self->rank;
    }
    ucc_coll_args_t args = sum_of(buffer, count);
    ucc_status_t status = test_collective(self, &args);
    for (size_t i = 0; status == UCC_OK && i < count; i++) {
        CHECK_EQ(buffer[i], (int32_t)i * 8 * self->size + self->size * (self->size - 1) / 2);
    }
    test_free(buffer);
    return status;
}

void wait_for_all(const test_rank_t *self)
{
    char all[TEST_MAX_RANKS];
    void *request;
    CHECK_OK(self->oob.allgather(&(char){0}, all, 1, self->oob.coll_info, &request));
    while (self->oob.req_test(request) == UCC_INPROGRESS) {
        for (int i = 0; i < 4096; i++) { /* few idle calls poll */
            ucc_context_progress(self->context);
        }
    }
    self->oob.req_free(request);
}

const char *shell(const char *format, ...)
{
    char command[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(command, sizeof command, format, args);
    va_end(args);
    test_output_t output = TEST_RUN("sh", "-ec", command);
    CHECKF(output.status == 0, "%s: %s", command, output.err);
    return output.out;
}

void require_gpu_with(const char *transport)
{
    const char *components[] = {"mc_cuda", test_format("tl_%s", transport)};

    for (size_t i = 0; i < TEST_LENGTH(components); i++) {
        if (access(test_build_path(test_format("lib/tutti/libtutti_%s.so", components[i])), F_OK)) {
            test_skip_gpu_without(test_format("%.2s/%s", components[i], components[i] + 3));
        }
    }
    require_gpu();
}
