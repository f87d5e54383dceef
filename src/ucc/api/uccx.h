/**
 * @file
 * Tutti's additions to the UCC API: a short way to start, failure handling, point-to-point
 * messages and reports.
 */
#ifndef UCCX_H_
#define UCCX_H_

#include <ucc/api/ucc.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/** @name Starting without MPI
 * @{ */

/** A key-value store that all ranks of a job can reach. Keys are short text, and set only once. */
typedef struct uccx_store {
    ucc_status_t (*set)(void *data, const char *key, const void *value, size_t size);
    /**
     * Copies at most @p capacity bytes and gives the value's real size. Returns UCC_INPROGRESS,
     * without waiting long, while the key is not there.
     */
    ucc_status_t (*get)(void *data, const char *key, void *value, size_t capacity, size_t *size);
    void *data;
} uccx_store_t;

enum uccx_params_field {
    UCCX_PARAM_FIELD_RANK = UCC_BIT(0), /**< rank and size */
    UCCX_PARAM_FIELD_STORE = UCC_BIT(1),
    UCCX_PARAM_FIELD_THREAD_MODE = UCC_BIT(2),
    UCCX_PARAM_FIELD_ENV_PREFIX = UCC_BIT(3),
    UCCX_PARAM_FIELD_CONNECT_TIMEOUT = UCC_BIT(4),
    UCCX_PARAM_FIELD_SETTINGS = UCC_BIT(5)
};

typedef struct uccx_params {
    uint64_t mask; /**< Which fields are set; the rest come from the environment. */
    uint32_t rank;
    uint32_t size;
    uccx_store_t store; /**< Used only until uccx_init_with() returns. */
    ucc_thread_mode_t thread_mode;
    const char *env_prefix;
    double connect_timeout; /**< In seconds. */
    /** Context settings such as "WAIT=sleep", ending with NULL. The environment overrides them. */
    const char *const *settings;
} uccx_params_t;

/**
 * Makes a library, a context and a ready team of all ranks. The job is described by UCC_RANK,
 * UCC_SIZE and UCC_STORE (a directory), or else by PMIx; with neither, the team has one rank.
 * With UCC_JOIN=y, which `ucc_run --restart` gives a replacement, it does what uccx_join() does.
 */
ucc_status_t uccx_init(ucc_team_h *team);

/** As uccx_init(), with some choices made by the caller. */
ucc_status_t uccx_init_with(const uccx_params_t *params, ucc_team_h *team);

/**
 * As uccx_init_with(), for a process that joins a running team: it waits until the members call
 * uccx_team_grow(). Its rank (UCC_RANK) is a lost rank's, or one beyond the last. The size is not
 * used, and @p params may be NULL.
 */
ucc_status_t uccx_join(const uccx_params_t *params, ucc_team_h *team);

/**
 * Destroys a team from uccx_init() or uccx_join(), its context and its library. If that team has
 * been shrunk or grown, this takes the latest one just as well.
 */
ucc_status_t uccx_finalize(ucc_team_h team);

/** Makes progress until a posted request ends, and returns its status. Does not finalize it. */
ucc_status_t uccx_wait(ucc_coll_req_h request);

/** As uccx_wait(), but returns UCC_INPROGRESS after about @p seconds. The request goes on. */
ucc_status_t uccx_wait_for(ucc_coll_req_h request, double seconds);

/** Runs one collective from init to finalize. */
ucc_status_t uccx_run(ucc_coll_args_t *args, ucc_team_h team);

uint32_t uccx_team_rank(ucc_team_h team);
uint32_t uccx_team_size(ucc_team_h team);
ucc_context_h uccx_team_context(ucc_team_h team);

/**
 * For the flags of a team that is made from a map and an id, when each rank first needs it. The
 * caller never repeats the id for these members. Ranks may then make such teams in any order, and
 * UCC_CONNECT_TIMEOUT does not bound the wait for them.
 */
#define UCCX_TEAM_FLAG_ON_DEMAND UCC_BIT(63)

/** @}
 * @name Failures
 * A collective that fails after it was posted fails its team: every later one gets the same status.
 * @{ */

/** Why the team failed, or NULL while it has not. Valid until the team is destroyed. */
const char *uccx_team_error(ucc_team_h team);

/** Why this thread's last ucc_collective_init() or captured post was refused. Never NULL. */
const char *uccx_last_error(void);

/** Fails the team on every rank, and with it all its pending requests. @p reason may be NULL. */
ucc_status_t uccx_team_abort(ucc_team_h team, const char *reason);

/** Counts the ranks known here to be gone, and writes the first @p capacity of them in order. */
ucc_status_t uccx_team_failed_ranks(ucc_team_h team, uint32_t *ranks, uint32_t capacity,
                                    uint32_t *count);

/** From uccx_team_shrink(): a link is cut, and this rank is not in the team that goes on. */
#define UCCX_ERR_LEFT_OUT ((ucc_status_t)(-64))

/**
 * Makes a ready team of the ranks that are still there, in their old order. Every survivor calls
 * it, and it waits for them all. They must be a majority of the ranks that are not proven dead, and
 * reach each other; the rest get UCCX_ERR_LEFT_OUT. The old team must still be destroyed, which
 * releases the lost ranks. If another rank is lost meanwhile, the new team may be failed from the
 * start: shrink that one in turn.
 */
ucc_status_t uccx_team_shrink(ucc_team_h team, ucc_team_h *survivors);

/**
 * As uccx_team_shrink(), but the new team also has the processes that wait in uccx_join() for a
 * vacant rank below @p size. It waits at most @p seconds for all of them to come, and then goes on
 * with those that have; see uccx_team_size(). Ranks are ordered by the numbers that they started or
 * joined with. Every member calls it, with no request pending on the team, which may have failed.
 * @p store is the one that the newcomers use, or NULL for the directory UCC_STORE.
 */
ucc_status_t uccx_team_grow(ucc_team_h team, uint32_t size, double seconds,
                            const uccx_store_t *store, ucc_team_h *grown);

/** Prints the context's last operations, and the ranks that pending ones wait for. */
void uccx_context_dump(ucc_context_h context, FILE *stream);

/** @}
 * @name Sends and receives
 * These make requests as ucc_collective_init() does: post, test and finalize them as usual.
 * Messages from one rank with one tag match receives in the order in which each were posted.
 * @{ */

#define UCCX_ANY_SOURCE UINT32_MAX
/** For a receive: a shorter message is an error, as a longer one always is. */
#define UCCX_MESSAGE_FLAG_EXACT UCC_BIT(63)

/** Fields that are not needed are zero. */
typedef struct uccx_message {
    ucc_coll_buffer_info_t buffer;
    uint32_t peer; /**< Any rank, the caller's too; for a receive also UCCX_ANY_SOURCE. */
    uint64_t tag;
    /**
     * UCCX_MESSAGE_FLAG_EXACT, UCC_COLL_ARGS_FLAG_PERSISTENT, UCC_COLL_ARGS_FLAG_TIMEOUT and
     * UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY.
     */
    uint64_t flags;
    double timeout; /**< In seconds. */
    ucc_coll_callback_t cb;
} uccx_message_t;

/** A send to another rank may wait for its receive; one to the caller's own rank never does. */
ucc_status_t uccx_message_send_init(const uccx_message_t *message, ucc_coll_req_h *request,
                                    ucc_team_h team);

/** The buffer may be longer than the message; the rest of it is left as it was. */
ucc_status_t uccx_message_recv_init(const uccx_message_t *message, ucc_coll_req_h *request,
                                    ucc_team_h team);

/** The sender and length of what a receive that ended with UCC_OK got. Either may be NULL. */
ucc_status_t uccx_recv_result(ucc_coll_req_h request, uint32_t *source, size_t *bytes);

/**
 * Takes back a posted receive. It ends with UCC_ERR_NOT_FOUND, the team is unharmed, and its
 * message goes to the next receive that matches. Returns UCC_ERR_NOT_FOUND if a message has matched
 * it.
 */
ucc_status_t uccx_recv_cancel(ucc_coll_req_h request);

/**
 * Posts a message in GPU memory behind the work that is on the engine's stream. Unlike a triggered
 * post it returns at once, and does not hold back the stream's later work.
 */
ucc_status_t uccx_message_post_after(ucc_coll_req_h request, ucc_ee_h ee);

/**
 * For such a message: returns UCC_OK once later work on the engine's stream will come after it, for
 * which the other end must have been posted. It makes progress until then, and returns
 * UCC_INPROGRESS after @p seconds. The request itself may end later.
 */
ucc_status_t uccx_message_wait_on(ucc_coll_req_h request, ucc_ee_h ee, double seconds);

/** uccx_message_send_init() with no options. */
ucc_status_t uccx_send_init(const ucc_coll_buffer_info_t *buffer, uint32_t peer, ucc_coll_id_t tag,
                            ucc_coll_req_h *request, ucc_team_h team);

/** uccx_message_recv_init() with only UCCX_MESSAGE_FLAG_EXACT. */
ucc_status_t uccx_recv_init(const ucc_coll_buffer_info_t *buffer, uint32_t peer, ucc_coll_id_t tag,
                            ucc_coll_req_h *request, ucc_team_h team);

/** @}
 * @name More operations
 * @{ */

/**
 * Rank r receives the reduction of the inputs of ranks 0 to r, in rank order. @p args is read as
 * for an allreduce, whatever its coll_type. There is no average.
 */
ucc_status_t uccx_scan_init(const ucc_coll_args_t *args, ucc_coll_req_h *request, ucc_team_h team);

/** Likewise of ranks 0 to r - 1. Nothing is written on rank 0. */
ucc_status_t uccx_exscan_init(const ucc_coll_args_t *args, ucc_coll_req_h *request,
                              ucc_team_h team);

/** One block to or from a rank, which may be the caller's own, in host or GPU memory. */
typedef struct uccx_edge {
    void *buffer;
    size_t bytes;
    uint32_t peer;
} uccx_edge_t;

typedef struct uccx_neighborhood {
    const uccx_edge_t *sends, *recvs; /**< Copied at init. */
    uint32_t n_sends, n_recvs;
} uccx_neighborhood_t;

/**
 * The neighbourhood collectives: a rank's k-th send to a peer arrives in that peer's k-th receive
 * from it, which must be as long. Sends may share a buffer, as in an allgather; a receive must
 * overlap no other edge. Every rank of the team calls it, but waits only for its neighbours.
 * Of @p options, which may be NULL, the flags, tag, cb and timeout are read.
 */
ucc_status_t uccx_neighbor_exchange_init(const uccx_neighborhood_t *neighborhood,
                                         const ucc_coll_args_t *options, ucc_coll_req_h *request,
                                         ucc_team_h team);

/**
 * For the flags of a gatherv, scatterv or alltoallv, on all ranks or none: receive counts are upper
 * bounds, and the room beyond what is sent is not written. Senders first send their lengths.
 */
#define UCCX_COLL_ARGS_FLAG_ROOMY_COUNTS UCC_BIT(62)

/**
 * An in-place allreduce over @p n_buffers buffers on each rank, which all receive the result.
 * @p args describes an allreduce; its dst gives the count and datatype, and neither of its buffer
 * pointers is read. Every rank passes the same number of buffers, at most 64: all on the host, or
 * all on GPUs. An average is taken over all buffers of all ranks.
 */
ucc_status_t uccx_allreduce_multi_init(ucc_coll_args_t *args, void *const *buffers,
                                       uint32_t n_buffers, ucc_coll_req_h *request,
                                       ucc_team_h team);

/** Value-index pairs for UCC_OP_MINLOC and UCC_OP_MAXLOC. Of equal values the lowest index wins. */
typedef struct {
    int32_t value, index;
} uccx_int32_index_t;
typedef struct {
    int64_t value, index;
} uccx_int64_index_t;
typedef struct {
    float value;
    int32_t index;
} uccx_float32_index_t;
typedef struct {
    double value;
    int64_t index;
} uccx_float64_index_t;

#define UCCX_DT_INT32_INDEX UCC_PREDEFINED_DT(18)
#define UCCX_DT_INT64_INDEX UCC_PREDEFINED_DT(19)
#define UCCX_DT_FLOAT32_INDEX UCC_PREDEFINED_DT(20)
#define UCCX_DT_FLOAT64_INDEX UCC_PREDEFINED_DT(21)
#define UCCX_DT_PREDEFINED_LAST 22

/**
 * Combines local buffers as a reducing collective would: dst = sources[0] op sources[1] op ...
 * All have dst's count, datatype and memory type; dst may be one of them. It takes at most 64,
 * has finished when it returns, and needs a live library.
 */
ucc_status_t uccx_reduce_local(const ucc_coll_buffer_info_t *dst, const void *const *sources,
                               uint32_t n_sources, ucc_reduction_op_t op);

/** @}
 * @name Living beside other libraries
 * @{ */

/**
 * Gives a lock that is held around device allocations and NCCL launches, which can deadlock when
 * threads interleave them. Call it before any collective; NULL functions remove the lock.
 */
void uccx_set_device_lock(void (*lock)(void *data), void (*unlock)(void *data), void *data);

/**
 * Hands tl/mpi the address of an MPI_Comm that holds every rank and is for its use alone. Both stay
 * valid until the contexts made after this call are destroyed. NULL takes it back.
 */
void uccx_set_mpi_comm(const void *comm);

/**
 * Takes the component @p name, such as "tl/mpi", from the file @p path, in place of any that is
 * installed. UCC_ERR_NO_RESOURCE once any other call has looked for components.
 */
ucc_status_t uccx_add_component(const char *name, const char *path);

/** @}
 * @name Reports
 * @{ */

typedef enum {
    UCCX_REPORT_VERSION,     /**< The version and how it was configured. */
    UCCX_REPORT_BUILD,       /**< Build settings, as C macros. */
    UCCX_REPORT_SCORES,      /**< Each component's default score. */
    UCCX_REPORT_ALGORITHMS,  /**< Each component's algorithms. */
    UCCX_REPORT_ENVIRONMENT, /**< Which components are usable here, and why. */
    UCCX_REPORT_NICS,        /**< The network device chosen for each GPU, and why. */
    UCCX_REPORT_NETWORK      /**< The transport between hosts, and why. This opens it briefly. */
} uccx_report_t;

/** Gives a report as text, which the caller frees with free(). */
ucc_status_t uccx_report(uccx_report_t topic, char **text);

/**
 * Says, as text to be freed with free(), what would run a collective on a whole buffer of @p bytes
 * with @p ranks spread evenly over @p nodes, and why each other candidate would lose.
 */
ucc_status_t uccx_explain(ucc_coll_type_t coll_type, ucc_memory_type_t mem_type, size_t bytes,
                          uint32_t ranks, uint32_t nodes, char **text);

/** Names the component ("tl/shm") and the algorithm that were chosen for a request. */
void uccx_request_choice(ucc_coll_req_h request, const char **component, const char **algorithm);

/** Calls @p visit for each algorithm that the team could run this collective with. */
ucc_status_t uccx_team_algorithms(ucc_team_h team, ucc_coll_type_t coll_type,
                                  void (*visit)(void *data, const char *component,
                                                const char *algorithm),
                                  void *data);

/** @} */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
