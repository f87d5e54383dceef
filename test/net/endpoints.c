/* Counts the libfabric endpoints that are opened, by standing in front of fi_fabric(). */
#include "net/wires.h"

#if HAVE_OFI

#include <ucc/api/uccx.h>

#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>

static int n_endpoints, n_fabrics;
static pthread_t opener;
static bool refuses_endpoints;
static struct fi_ops_fabric fabric_ops, real_fabric_ops;
static struct fi_ops_domain domain_ops, real_domain_ops;

static int count_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                          void *context)
{
    n_endpoints++;
    opener = pthread_self();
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

/* As Open MPI makes them: without a channel of their own. */
static ucc_team_params_t params_of(const test_rank_t *self, int first, int size)
{
    return (ucc_team_params_t){
        .mask =
            UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_EP_MAP,
        .ep = (uint64_t)(self->rank - first),
        .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
        .ep_map = {.type = UCC_EP_MAP_STRIDED, .ep_num = (uint64_t)size, .strided = {first, 1}}};
}

static void use_team(const test_rank_t *self, int first, int size)
{
    ucc_team_params_t params = params_of(self, first, size);
    test_rank_t member = *self;
    member.rank -= first;
    member.size = size;
    member.team = test_team_create(self->context, &params);
    test_suite_case(NULL, &member, &(suite_case_t){UCC_COLL_TYPE_ALLTOALLV, .count = 3000});
    test_team_destroy(self->context, member.team);
}

static void *use_whole_teams(void *data)
{
    const test_rank_t *self = data;
    for (int i = 0; i < 3; i++) {
        use_team(self, 0, self->size);
        CHECK_EQ(n_endpoints, 1);
    }
    CHECK(pthread_equal(opener, pthread_self()));
    return NULL;
}

static void start(test_rank_t *self)
{
    self->lib = test_lib_create(UCC_THREAD_MULTIPLE);
    self->context = test_context_create(self->lib, &self->oob);
}

static void finish(const test_rank_t *self)
{
    CHECK_OK(ucc_context_destroy(self->context));
    CHECK_OK(ucc_finalize(self->lib));
}

static void start_step_by_step(test_rank_t *self)
{
    char *report;
    pthread_t thread;
    start(self);
    CHECK_OK(uccx_report(UCCX_REPORT_ENVIRONMENT, &report));
    CHECK_CONTAINS(report, "provider tcp");
    free(report);
    CHECK_OK(ucc_context_destroy(test_context_create(self->lib, NULL)));
    use_team(self, 2 * self->host, 2);
    CHECK_EQ(n_fabrics, 0);
    CHECK_EQ(n_endpoints, 0);

    CHECK_EQ(pthread_create(&thread, NULL, use_whole_teams, self), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    finish(self);
}

static const char *count_in(test_job_t job, test_rank_fn *body)
{
    job.env[2] = job.env[0];
    job.env[0] = "UCC_TLS=ofi,shm,self";
    job.env[1] = "COUNT_ENDPOINTS=y";
    return test_spawn(&job, body);
}

TEST(hosts_ofi, the_first_team_that_spans_hosts_opens_the_endpoint_on_its_thread)
{
    /* The report would load UCX, whose hook on madvise crashes ThreadSanitizer as a thread ends. */
    test_job_t job = {.ranks = 4, .hosts = 2, .env = {"UCC_MODULES=^tl_ucp"}};
    CHECK_STREQ(count_in(job, start_step_by_step), "");
}

static void start_and_use(test_rank_t *self)
{
    bool has_lifeline = !self->arg || self->rank == 0;
    setenv("UCC_LIFELINE", has_lifeline ? "y" : "n", 1);
    start(self);
    CHECK_EQ(n_endpoints, !has_lifeline);
    use_team(self, 0, self->size);
    finish(self);
}

TEST(hosts_ofi, without_a_lifeline_the_context_opens_the_endpoint)
{
    count_in((test_job_t){.ranks = 3, .hosts = 3, .arg = "only on rank 0"}, start_and_use);
}

/* Of its 11 peers, each rank has 6 as neighbours in the rounds of making a team. */
TEST(hosts_ofi, only_neighbours_are_asked_for_their_address)
{
    test_job_t job = {.ranks = 12, .hosts = 12, .env = {"UCC_TL_OFI_LOG_LEVEL=debug"}};
    int lookups = test_count(count_in(job, start_and_use), "gave its address");
    CHECKF(lookups >= 12 * 4 && lookups <= 12 * 6, "%d lookups", lookups);
}

static void fail_to_make_a_team(test_rank_t *self)
{
    ucc_team_params_t params = params_of(self, 0, self->size);
    ucc_status_t status;
    refuses_endpoints = self->rank == 1 && !self->arg;
    start(self);
    if (self->rank == 1 && self->arg) {
        test_link_cut(1);
    }
    test_barrier();
    CHECK_OK(ucc_team_create_post(&self->context, 1, &params, &self->team));
    while ((status = ucc_team_create_test(self->team)) == UCC_INPROGRESS) {
    }
    CHECK(status < 0);
    CHECK_CONTAINS(uccx_team_error(self->team), "rank");
    /* Its context lives on, so that the others cannot learn of the failure from its end. */
    for (double until = test_now() + 1.5; refuses_endpoints && test_now() < until;) {
        ucc_context_progress(self->context);
    }
    test_team_destroy(self->context, self->team);
    finish(self);
}

TEST(hosts_ofi, an_endpoint_that_cannot_open_fails_the_team_on_every_rank)
{
    const char *log = count_in((test_job_t){.ranks = 3, .hosts = 3}, fail_to_make_a_team);
    CHECK_CONTAINS(log, "fi_endpoint failed: No space left");
    CHECK_CONTAINS(log, "rank 1 cannot open tl/ofi");
    CHECK_CONTAINS(log, "it cannot open its network endpoint");
}

TEST(hosts_ofi, a_blocked_lifeline_is_named)
{
    test_job_t job = {.ranks = 2, .hosts = 2, .env = {"UCC_LINK_TIMEOUT=2s"}, .arg = "blocked"};
    CHECK_EQ(test_count(count_in(job, fail_to_make_a_team), "set UCC_LIFELINE=n"), 2);
}

#endif
