/* Counts the libfabric endpoints that are opened, by standing in front of fi_fabric(). */
#include "net/wires.h"

#if HAVE_OFI

#include <ucc/api/uccx.h>

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>

static int n_endpoints, n_fabrics;
static bool refuses_endpoints;
static struct fi_ops_fabric fabric_ops, real_fabric_ops;
static struct fi_ops_domain domain_ops, real_domain_ops;

static int count_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                          void *context)
{
    n_endpoints++;
    return refuses_endpoints ? -FI_ENOSPC
                             : real_domain_ops.endpoint(domain, info, endpoint, context);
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

#endif
