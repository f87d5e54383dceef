/*
 * The wire over the application's MPI. It makes only local and point-to-point calls, so an MPI
 * whose collectives run on this library never comes back here. The calls that the interposer takes
 * go by their PMPI_ names, for the same reason.
 */
#include "net/net.h"
#include "utils/clock.h"

#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#define BUILT_FOR_OPEN_MPI true
#else
#define BUILT_FOR_OPEN_MPI false
#endif

#define N_RECEIVES 16
#define LEAST_TAG_BOUND 32767
#define CLOSE_NS (200 * NS_PER_MS)

typedef struct {
    int rank; /* in the communicator */
    int tag;  /* of the packets for this context */
} mpi_address_t;

typedef struct {
    net_context_t net;
    MPI_Comm comm;
    int size, tag_bound;
    mpi_address_t address;
    /* The operations in progress, and room for MPI_Testsome's answer. */
    int count, capacity;
    net_op_t **ops;
    MPI_Request *requests;
    MPI_Status *statuses;
    int *finished;
} mpi_wire_t;

static mpi_wire_t *wire_of(net_context_t *context)
{
    return container_of(context, mpi_wire_t, net);
}

/* Contexts may share the communicator, and a closed one's messages may still be on their way. */
static uint64_t wire_new_tag(net_context_t *context)
{
    static uint64_t last_tag;
    uint64_t tag = __atomic_add_fetch(&last_tag, 1, __ATOMIC_RELAXED);
    return tag <= (uint64_t)wire_of(context)->tag_bound ? tag : 0;
}

static const char *wire_connect(net_link_t *link)
{
    const mpi_wire_t *wire = wire_of(link->context);
    const mpi_address_t *peer = link->address.wire;
    bool valid = link->address.wire_bytes == sizeof *peer && peer->rank >= 0 &&
                 peer->rank < wire->size && peer->tag > 0 && peer->tag <= wire->tag_bound;
    return valid ? NULL : "it is not in the communicator given to uccx_set_mpi_comm";
}

static bool array_resize(void *address, size_t bytes)
{
    void *array;
    memcpy(&array, address, sizeof array);
    if ((array = realloc(array, bytes))) {
        memcpy(address, &array, sizeof array);
    }
    return array != NULL;
}

static bool wire_make_room(mpi_wire_t *wire)
{
    size_t capacity = 2 * (size_t)wire->count + N_RECEIVES;
    if (wire->count == wire->capacity && array_resize(&wire->ops, capacity * sizeof *wire->ops) &&
        array_resize(&wire->requests, capacity * sizeof *wire->requests) &&
        array_resize(&wire->statuses, capacity * sizeof *wire->statuses) &&
        array_resize(&wire->finished, capacity * sizeof *wire->finished)) {
        wire->capacity = (int)capacity;
    }
    return wire->count < wire->capacity;
}

static int request_start(const mpi_wire_t *wire, const net_op_t *op, MPI_Request *request)
{
    int bytes = (int)op->bytes;
    if (!net_op_is_send(op)) {
        int tag = op->action == NET_RECV_PACKET ? wire->address.tag : (int)op->tag;
        return MPI_Irecv(op->data, bytes, MPI_BYTE, MPI_ANY_SOURCE, tag, wire->comm, request);
    }
    const mpi_address_t *peer = op->link->address.wire;
    /* A standard send may complete into a buffer that only our later calls to MPI would empty. */
    int tag = op->action == NET_SEND_PACKET ? peer->tag : (int)op->tag;
    return MPI_Issend(op->data, bytes, MPI_BYTE, peer->rank, tag, wire->comm, request);
}

static bool wire_post(net_op_t *op)
{
    mpi_wire_t *wire = wire_of(op->context);
    if (!wire_make_room(wire)) {
        return false;
    }
    if (request_start(wire, op, &wire->requests[wire->count]) == MPI_SUCCESS) {
        wire->ops[wire->count++] = op;
    } else {
        net_op_done(op, "MPI refused a message");
    }
    return true;
}

static void wire_cancel(net_op_t *op)
{
    mpi_wire_t *wire = wire_of(op->context);
    for (int i = 0; i < wire->count; i++) {
        if (wire->ops[i] == op && wire->requests[i] != MPI_REQUEST_NULL) {
            MPI_Cancel(&wire->requests[i]);
        }
    }
}

static void request_finish(net_op_t *op, MPI_Status *status, bool failed)
{
    int cancelled = 0, bytes = 0;
    if (!failed && !net_op_is_send(op)) {
        MPI_Test_cancelled(status, &cancelled);
        MPI_Get_count(status, MPI_BYTE, &bytes);
        op->bytes = bytes;
    }
    net_op_done(op, failed ? "MPI reported an error" : cancelled ? "cancelled" : NULL);
}

static bool wire_progress(net_context_t *context)
{
    mpi_wire_t *wire = wire_of(context);
    int n_finished = 0;
    int result =
        PMPI_Testsome(wire->count, wire->requests, &n_finished, wire->finished, wire->statuses);
    if (n_finished == MPI_UNDEFINED || n_finished <= 0) {
        return false;
    }
    for (int i = 0; i < n_finished; i++) {
        net_op_t *op = wire->ops[wire->finished[i]];
        wire->ops[wire->finished[i]] = NULL;
        request_finish(op, &wire->statuses[i],
                       result != MPI_SUCCESS && wire->statuses[i].MPI_ERROR != MPI_SUCCESS);
    }
    int kept = 0;
    for (int i = 0; i < wire->count; i++) {
        if (wire->ops[i]) {
            wire->ops[kept] = wire->ops[i];
            wire->requests[kept++] = wire->requests[i];
        }
    }
    wire->count = kept;
    return true;
}

static const net_wire_t mpi_wire = {.connect = wire_connect,
                                    .post = wire_post,
                                    .cancel = wire_cancel,
                                    .progress = wire_progress,
                                    .new_tag = wire_new_tag};

/* Our calls go to the first MPI that the process loaded, whichever we were linked with. */
static bool process_runs_open_mpi(void)
{
    Dl_info where;
    void *function = dlsym(RTLD_DEFAULT, "PMPI_Initialized");
    void *library = function && dladdr(function, &where)
                        ? dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                        : NULL;
    if (!library) {
        return BUILT_FOR_OPEN_MPI;
    }
    bool is_open_mpi = dlsym(library, "ompi_mpi_comm_world") != NULL;
    dlclose(library);
    return is_open_mpi;
}

static bool mpi_is_running(void)
{
    int initialized = 0, finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    return initialized && !finalized;
}

static const char *family_obstacle(void)
{
    if (process_runs_open_mpi() == BUILT_FOR_OPEN_MPI) {
        return NULL;
    }
    return BUILT_FOR_OPEN_MPI ? "it was built for Open MPI, but this process runs another MPI"
                              : "it was built for the MPICH family, but this process runs Open MPI";
}

static const char *use_obstacle(ucc_thread_mode_t thread_mode)
{
    if (family_obstacle()) {
        return family_obstacle();
    }
    if (!tutti_services->attachment("tl/mpi")) {
        return "the application has not called uccx_set_mpi_comm";
    }
    if (!mpi_is_running()) {
        return "MPI is not initialised";
    }
    if (*(const MPI_Comm *)tutti_services->attachment("tl/mpi") == MPI_COMM_NULL) {
        return "uccx_set_mpi_comm was given MPI_COMM_NULL";
    }
    int level = MPI_THREAD_SINGLE, is_main = 0;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (thread_mode == UCC_THREAD_MULTIPLE && level < MPI_THREAD_MULTIPLE) {
        return "UCC_THREAD_MULTIPLE and the progress thread need MPI_THREAD_MULTIPLE";
    }
    return !is_main && level < MPI_THREAD_SERIALIZED
               ? "MPI's thread level allows calls from its main thread only"
               : NULL;
}

/* Open MPI can be asked only while it runs. */
static mpi_evidence_t evidence_gather(bool running)
{
    mpi_evidence_t evidence = {.mpich_support =
                                   BUILT_FOR_OPEN_MPI ? NULL : getenv("MPICH_GPU_SUPPORT_ENABLED")};
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    evidence.compiled_aware = true;
    evidence.query_says_aware = running && MPIX_Query_cuda_support() == 1;
#endif
    return evidence;
}

static gpu_decision_t decisions[GPU_DIRECT_NO + 1]; /* by setting */

static void decide_all(void)
{
    mpi_evidence_t evidence = evidence_gather(true);
    for (gpu_direct_setting_t setting = 0; setting < ARRAY_LENGTH(decisions); setting++) {
        decisions[setting] = gpu_aware_decide(setting, evidence);
    }
}

static gpu_decision_t gpu_decision(const net_config_t *config)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (family_obstacle() || !mpi_is_running()) {
        return gpu_aware_decide(config->gpu_direct, evidence_gather(false));
    }
    pthread_once(&once, decide_all);
    return decisions[config->gpu_direct];
}

static void requests_close(mpi_wire_t *wire)
{
    for (int i = 0; i < wire->count; i++) {
        if (wire->ops[i]->action == NET_RECV_PACKET) {
            MPI_Cancel(&wire->requests[i]);
        }
    }
    for (uint64_t deadline = clock_now() + CLOSE_NS; wire->count > 0 && clock_now() < deadline;) {
        wire_progress(&wire->net);
    }
    /* A send to a peer that is gone cannot be taken back. */
    for (int i = 0; i < wire->count; i++) {
        PMPI_Request_free(&wire->requests[i]);
        net_op_abandon(wire->ops[i]);
    }
}

static void tl_mpi_context_destroy(tutti_tl_context_t *context)
{
    mpi_wire_t *wire = container_of(context, mpi_wire_t, net.base);
    if (mpi_is_running()) {
        net_context_leave(&wire->net);
        requests_close(wire);
    } else {
        log_warn("a context should be destroyed before MPI_Finalize");
    }
    net_context_cleanup(&wire->net);
    free(wire->ops);
    free(wire->requests);
    free(wire->statuses);
    free(wire->finished);
    free(wire);
}

static ucc_status_t wire_start(net_context_t *context, const tutti_tl_params_t *params)
{
    mpi_wire_t *wire = wire_of(context);
    int *bound, has_bound = 0;
    wire->comm = *(const MPI_Comm *)tutti_services->attachment("tl/mpi");
    MPI_Comm_set_errhandler(wire->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(wire->comm, &wire->address.rank);
    MPI_Comm_size(wire->comm, &wire->size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &has_bound);
    wire->tag_bound = has_bound ? *bound : LEAST_TAG_BOUND;
    if ((wire->address.tag = (int)wire_new_tag(&wire->net)) == 0) {
        log_warn("cannot be used: all of MPI's %d tags are spent", wire->tag_bound);
        return UCC_ERR_NO_RESOURCE;
    }
    net_setup_t setup = {.wire = &mpi_wire,
                         .address = &wire->address,
                         .address_bytes = sizeof wire->address,
                         .packet_bytes = wire->net.config->packet_bytes,
                         .n_receives = N_RECEIVES,
                         .wake_fd = -1,
                         .synchronous = true,
                         .interfaces = params->net_devices,
                         .gpu = gpu_decision(params->config)};
    ucc_status_t status = net_gpu_accept(setup.gpu);
    return status == UCC_OK ? net_context_start(&wire->net, &setup) : status;
}

static ucc_status_t tl_mpi_context_create(const tutti_tl_params_t *params,
                                          tutti_tl_context_t **context)
{
    const char *obstacle = use_obstacle(params->thread_mode);
    if (obstacle) {
        /* The user asked for this transport by name, and so wants to know. */
        log_warn("cannot be used: %s", obstacle);
        return UCC_ERR_NOT_SUPPORTED;
    }
    return net_context_create(params, sizeof(mpi_wire_t), wire_start, tl_mpi_context_destroy,
                              context);
}

static ucc_status_t tl_mpi_report(const void *config, FILE *stream)
{
    const char *obstacle = use_obstacle(UCC_THREAD_SINGLE);
    fprintf(stream, "for %s; %s\n", BUILT_FOR_OPEN_MPI ? "Open MPI" : "the MPICH family",
            obstacle ? obstacle : "used if UCC_TLS names it");
    net_gpu_report("GPU-aware", gpu_decision(config), stream);
    return obstacle ? UCC_ERR_NOT_SUPPORTED : UCC_OK;
}

static const tutti_tl_iface_t tl_mpi = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/mpi",
                  .score = 5,
                  .flags = TUTTI_COMPONENT_FLAG_NETWORK | TUTTI_COMPONENT_FLAG_MESSAGES |
                           TUTTI_COMPONENT_FLAG_OPT_IN,
                  .config = {net_config_fields, sizeof(net_config_t)},
                  .report = tl_mpi_report},
    .context_create = tl_mpi_context_create,
    .context_destroy = tl_mpi_context_destroy,
    NET_IFACE_ENTRIES,
};

TUTTI_COMPONENT_EXPORT(tl_mpi);
