/* The ways in which the tests cross between simulated hosts. */
#ifndef TEST_NET_WIRES_H
#define TEST_NET_WIRES_H

#include "harness/suite.h"

typedef enum { WIRE_ALWAYS, WIRE_IF_LONG, WIRE_IN_GUEST } wire_when_t;

static inline bool wire_is_due(wire_when_t when)
{
    return when == WIRE_ALWAYS || (when == WIRE_IF_LONG ? test_is_long() : test_in_guest());
}

#define TEST_ON_WIRE(group, name, wire, when)                                                      \
    static void group##_##name##_##wire(void)                                                      \
    {                                                                                              \
        name(#wire);                                                                               \
    }                                                                                              \
    __attribute__((constructor)) static void register_##group##_##name##_##wire(void)              \
    {                                                                                              \
        if (WIRE_IS_BUILT_##wire && wire_is_due(when)) {                                           \
            test_register(#group "_" #wire, #name, __FILE__, __LINE__, group##_##name##_##wire);   \
        }                                                                                          \
    }

#define WIRE_IS_BUILT_tcp true
#if HAVE_UCX
#define WIRE_IS_BUILT_ucp true
#else
#define WIRE_IS_BUILT_ucp false
#endif
#if HAVE_OFI
#define WIRE_IS_BUILT_ofi true
#else
#define WIRE_IS_BUILT_ofi false
#endif

/* Makes two tests, which call name("ucp") and name("ofi"). */
#define TEST_EACH_LIBRARY(group, name)                                                             \
    TEST_ON_WIRE(group, name, ucp, WIRE_ALWAYS) TEST_ON_WIRE(group, name, ofi, WIRE_ALWAYS)

/* And name("tcp"). */
#define TEST_EACH_WIRE(group, name)                                                                \
    TEST_ON_WIRE(group, name, tcp, WIRE_ALWAYS) TEST_EACH_LIBRARY(group, name)

/* For a slow test of code that the libraries share: ofi runs only among the long tests. */
#define TEST_ANY_WIRE(group, name)                                                                 \
    TEST_ON_WIRE(group, name, tcp, WIRE_ALWAYS)                                                    \
    TEST_ON_WIRE(group, name, ucp, WIRE_ALWAYS) TEST_ON_WIRE(group, name, ofi, WIRE_IF_LONG)

/* The harness names eth0 in these variables; a job must then find its interfaces itself. */
void unpin_interfaces(void);
/* Runs a shell command of the test's own, such as ip or nft, which has to succeed. */
TEST_PRINTF(1) const char *shell(const char *format, ...);
/* In a rank, as uccx_init does it. The job needs UCC_STORE. */
void join_from_environment(test_rank_t *self);
/* An allreduce in which either an error comes, or the right sums. */
ucc_status_t checked_sum(const test_rank_t *self, size_t count);
/* A barrier around the library, which progresses meanwhile. */
void wait_for_all(const test_rank_t *self);
ucc_coll_args_t sum_of(int32_t *buffer, size_t count);

/* CUDA memory for the collective suite, and a skip where there is none. */
extern const suite_memory_t gpu_memory;
void require_gpu(void);
/* Also where the build lacks mc/cuda or this transport. */
void require_gpu_with(const char *transport);

#endif
