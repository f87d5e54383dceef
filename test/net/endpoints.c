/* Counts libfabric's endpoints and gives them other providers' habits, by standing in front of
 * fi_fabric(). */
#include "net/wires.h"

#if HAVE_OFI

#include <ucc/api/uccx.h>

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/resource.h>

static int n_endpoints, n_fabrics;
static bool refuses_endpoints;
static struct fi_ops_fabric fabric_ops, real_fabric_ops;
static struct fi_ops_domain domain_ops, real_domain_ops;

static struct {
    bool on, has_event_queue;
    int n_closes, n_cancels;
    struct fi_ops ops, real_ops;
    struct fi_ops_ep endpoint_ops, real_endpoint_ops;
} fussy;

static int note_binding(struct fid *endpoint, struct fid *object, uint64_t flags)
{
    fussy.has_event_queue |= object->fclass == FI_CLASS_EQ;
    return fussy.real_ops.bind(endpoint, object, flags);
}

static int close_at_second_try(struct fid *endpoint)
{
    return fussy.n_closes++ == 0 ? -FI_EBUSY : fussy.real_ops.close(endpoint);
}

static ssize_t cancel_at_second_try(fid_t endpoint, void *operation)
{
    return fussy.n_cancels++ == 0 ? -FI_EAGAIN
                                  : fussy.real_endpoint_ops.cancel(endpoint, operation);
}

static int count_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                          void *context)
{
    n_endpoints++;
    int result =
        refuses_endpoints ? -FI_ENOSPC : real_domain_ops.endpoint(domain, info, endpoint, context);
    if (result == 0 && fussy.on) {
        fussy.ops = fussy.real_ops = *(*endpoint)->fid.ops;
        fussy.endpoint_ops = fussy.real_endpoint_ops = *(*endpoint)->ops;
        fussy.ops.bind = note_binding;
        fussy.ops.close = close_at_second_try;
        fussy.endpoint_ops.cancel = cancel_at_second_try;
        (*endpoint)->fid.ops = &fussy.ops;
        (*endpoint)->ops = &fussy.endpoint_ops;
    }
    return result;
}

static int watch_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                        void *context)
{
    int result = real_fabric_ops.domain(fabric, info, domain, context);
    if (result == 0) {
        domain_ops = real_domain_ops = *(*domain)->ops;
        domain_ops.endpoint = count_endpoint;
        (*domain)->ops = &domain_ops;
    }
    return result;
}

/* A layered provider calls this too, for the one beneath it. */
__attribute__((visibility("default"))) int fi_fabric(struct fi_fabric_attr *attr,
                                                     struct fid_fabric **fabric, void *context)
{
    static _Thread_local int depth;
    void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
    __typeof__(fi_fabric) *real = dlsym(library, "fi_fabric");
    depth++;
    int result = real(attr, fabric, context);
    if (--depth == 0 && result == 0 && getenv("COUNT_ENDPOINTS")) {
        n_fabrics++;
        fabric_ops = real_fabric_ops = *(*fabric)->ops;
        fabric_ops.domain = watch_domain;
        (*fabric)->ops = &fabric_ops;
    }
    return result;
}

/* A context without a channel meets its peers with each team. */
static void meet_step_by_step(test_rank_t *self)
{
    int neighbours[] = {2 * self->host, 2 * self->host + 1};
    char *report;
    self->lib = test_lib_create(UCC_THREAD_SINGLE);
    self->context = test_context_create(self->lib, NULL);
    CHECK_OK(uccx_report(UCCX_REPORT_ENVIRONMENT, &report));
    CHECK_CONTAINS(report, "provider tcp");
    free(report);
    test_team_destroy(self->context, test_team_from_oob(self->context, test_oob(neighbours, 2)));
    CHECK_EQ(n_fabrics, 0);
    for (int i = 0; i < 3; i++) {
        self->team = test_team_from_oob(self->context, self->oob);
        test_suite_case(NULL, self, &(suite_case_t){UCC_COLL_TYPE_ALLTOALLV, .count = 3000});
        test_team_destroy(self->context, self->team);
        CHECK_EQ(n_endpoints, 1);
    }
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
}

TEST(hosts_ofi, one_endpoint_is_opened_when_ranks_of_other_hosts_are_met)
{
    test_job_t job = {.ranks = 4,
                      .hosts = 2,
                      .env = {"UCC_TLS=ofi,shm,self", "COUNT_ENDPOINTS=y", "UCC_MODULES=^tl_ucp"}};
    CHECK_STREQ(test_spawn(&job, meet_step_by_step), "");
}

static void fail_to_make_a_team(test_rank_t *self)
{
    ucc_team_params_t params = {0};
    ucc_status_t status;
    refuses_endpoints = self->rank == 1;
    self->lib = test_lib_create(UCC_THREAD_SINGLE);
    self->context = test_context_create(self->lib, &self->oob);
    CHECK_OK(ucc_team_create_post(&self->context, 1, &params, &self->team));
    while ((status = ucc_team_create_test(self->team)) == UCC_INPROGRESS) {
    }
    CHECK_STATUS(status, UCC_ERR_NO_RESOURCE);
    CHECK_CONTAINS(uccx_team_error(self->team), "no transport joins");
    test_team_destroy(self->context, self->team);
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
}

TEST(hosts_ofi, an_endpoint_that_cannot_open_fails_the_team_on_every_rank)
{
    test_job_t job = {.ranks = 3,
                      .hosts = 3,
                      .env = {"UCC_TLS=ofi,self", "COUNT_ENDPOINTS=y", "UCC_LOG_LEVEL=info"}};
    const char *log = test_spawn(&job, fail_to_make_a_team);
    CHECK_CONTAINS(log, "fi_endpoint failed: No space left");
    CHECK_CONTAINS(log, "tl/ofi is not available on rank 1");
}

/* Rank 0 announces a message and stalls, so rank 1 has a piece's receive to cancel. */
static void cancel_a_piece(test_rank_t *self)
{
    static char buffer[1 << 16];
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .flags = UCC_COLL_ARGS_FLAG_TIMEOUT,
        .timeout = 0.5,
        .coll_type = UCC_COLL_TYPE_BCAST,
        .src.info = {buffer, sizeof buffer, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST}};
    ucc_coll_req_h request;
    CHECK_OK(checked_sum(self, 1));
    wait_for_all(self);
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    CHECK_OK(ucc_collective_post(request));
    if (self->rank == 0) {
        test_barrier();
    }
    CHECK(test_wait(self->context, request) < 0 || self->rank == 0);
    CHECK_OK(ucc_collective_finalize(request));
    if (self->rank == 1) {
        test_barrier();
    }
    test_team_destroy(self->context, self->team);
    CHECK_OK(ucc_context_destroy(self->context));
    self->team = NULL;
    self->context = NULL;
    CHECK(fussy.has_event_queue);
    CHECK_EQ(fussy.n_closes, 2);
    CHECK(self->rank == 0 || fussy.n_cancels >= 2);
}

TEST(hosts_ofi, a_provider_that_says_try_again_is_asked_again)
{
    test_job_t job = {.ranks = 2,
                      .env = {"UCC_TLS=ofi,self", "COUNT_ENDPOINTS=y", "UCC_HOST_PIECES=y"}};
    fussy.on = true;
    CHECK_LACKS(test_team(&job, cancel_a_piece), "cannot close");
}

static void measure_memory(test_rank_t *self)
{
    struct rusage usage;
    CHECK_OK(checked_sum(self, 1 << 16));
    getrusage(RUSAGE_SELF, &usage);
    CHECKF(usage.ru_maxrss < 64 << 10 || test_is_sanitized(), "%ld KiB", usage.ru_maxrss);
}

TEST(hosts_ofi, a_small_job_takes_little_memory)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TLS=ofi,self"}}, measure_memory);
}

#endif
