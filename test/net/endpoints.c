/* Counts the libfabric endpoints that are opened, by standing in front of fi_fabric(). */
#include "net/wires.h"

#if HAVE_OFI

#include <ucc/api/uccx.h>

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

static int n_endpoints, n_fabrics;
static struct fi_ops_fabric fabric_ops, real_fabric_ops;
static struct fi_ops_domain domain_ops, real_domain_ops;

static int count_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                          void *context)
{
    n_endpoints++;
    return real_domain_ops.endpoint(domain, info, endpoint, context);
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

static void start_step_by_step(test_rank_t *self)
{
    char *report;
    self->lib = test_lib_create(UCC_THREAD_SINGLE);
    CHECK_OK(uccx_report(UCCX_REPORT_ENVIRONMENT, &report));
    CHECK_CONTAINS(report, "provider tcp");
    free(report);
    CHECK_OK(ucc_context_destroy(test_context_create(self->lib, NULL)));
    CHECK_EQ(n_fabrics, 0);
    CHECK_EQ(n_endpoints, 0);

    self->context = test_context_create(self->lib, &self->oob);
    for (int i = 0; i < 3; i++) {
        test_team_destroy(self->context, test_team_from_oob(self->context, self->oob));
    }
    CHECK_EQ(n_endpoints, *(const int *)self->arg);
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
}

TEST(hosts_ofi, only_a_job_that_spans_hosts_opens_an_endpoint)
{
    for (int wanted = 0; wanted < 2; wanted++) {
        test_job_t job = {.ranks = 2,
                          .hosts = 1 + wanted,
                          .arg = &wanted,
                          .env = {"UCC_TLS=ofi,shm,self", "COUNT_ENDPOINTS=y"}};
        test_spawn(&job, start_step_by_step);
    }
}

#endif
