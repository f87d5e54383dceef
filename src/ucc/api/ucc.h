/** @file
 *  Tutti's implementation of the UCC 1.8 API.
 *
 *  A program makes a library, a context in it, and teams over the context; it then runs
 *  collectives on a team, calling ucc_context_progress() until each has finished.
 *
 *  A struct that begins with `mask` has optional fields: only those whose bit is set are read.
 *  Calls copy what they need, so parameter structs may live on the stack. */
#ifndef UCC_H_
#define UCC_H_

#include <ucc/api/ucc_def.h>
#include <ucc/api/ucc_status.h>
#include <ucc/api/ucc_version.h>

#include <stdio.h>

BEGIN_C_DECLS
#pragma GCC visibility push(default)

/** @defgroup ucc_lib Library
 *  The loaded components, their settings, and a thread mode. A process may hold several.
 *  @{ */

/** Which threads may call the library. */
typedef enum {
    UCC_THREAD_SINGLE = 0,   /**< The program has one thread. */
    UCC_THREAD_FUNNELED = 1, /**< One thread makes all the calls. */
    UCC_THREAD_MULTIPLE = 2  /**< Any thread, at any time. */
} ucc_thread_mode_t;

/** Whether a collective may touch a rank's buffers before that rank has entered it. */
typedef enum {
    UCC_NO_SYNC_COLLECTIVES = 0, /**< It may. */
    UCC_SYNC_COLLECTIVES = 1     /**< It may not. */
} ucc_coll_sync_type_t;

/** Bits of ucc_lib_params::mask. */
enum ucc_lib_params_field {
    UCC_LIB_PARAM_FIELD_THREAD_MODE = UCC_BIT(0),
    UCC_LIB_PARAM_FIELD_COLL_TYPES = UCC_BIT(1),
    UCC_LIB_PARAM_FIELD_REDUCTION_TYPES = UCC_BIT(2),
    UCC_LIB_PARAM_FIELD_SYNC_TYPE = UCC_BIT(3)
};

/** What the caller asks of a library. */
typedef struct ucc_lib_params {
    uint64_t mask;
    ucc_thread_mode_t thread_mode; /**< #UCC_THREAD_SINGLE if absent. */
    uint64_t coll_types;           /**< Bits of #ucc_coll_type_t. */
    uint64_t reduction_types;      /**< `UCC_BIT(op)` for each #ucc_reduction_op_t. */
    ucc_coll_sync_type_t sync_type;
} ucc_lib_params_t;

/** Bits of ucc_lib_attr::mask. */
enum ucc_lib_attr_field {
    UCC_LIB_ATTR_FIELD_THREAD_MODE = UCC_BIT(0),
    UCC_LIB_ATTR_FIELD_COLL_TYPES = UCC_BIT(1),
    UCC_LIB_ATTR_FIELD_REDUCTION_TYPES = UCC_BIT(2),
    UCC_LIB_ATTR_FIELD_SYNC_TYPE = UCC_BIT(3)
};

/** What a library provides, in the terms of #ucc_lib_params. */
typedef struct ucc_lib_attr {
    uint64_t mask;
    ucc_thread_mode_t thread_mode;
    uint64_t coll_types;
    uint64_t reduction_types;
    ucc_coll_sync_type_t sync_type;
} ucc_lib_attr_t;

/** Reads the settings from the environment and the configuration file.
 *  @param env_prefix If not NULL, `<env_prefix>_UCC_X` overrides `UCC_X`.
 *  @param filename   A configuration file, or NULL for the usual one.
 *  @param[out] config To be given to ucc_lib_config_release(). */
ucc_status_t ucc_lib_config_read(const char *env_prefix, const char *filename,
                                 ucc_lib_config_h *config);

/** Changes one setting. @p name has no prefix: `CLS`, for example. */
ucc_status_t ucc_lib_config_modify(ucc_lib_config_h config, const char *name, const char *value);

/** Writes the settings to @p stream. */
void ucc_lib_config_print(const ucc_lib_config_h config, FILE *stream, const char *title,
                          ucc_config_print_flags_t print_flags);

/** Frees the settings. Libraries made from them are not affected. */
void ucc_lib_config_release(ucc_lib_config_h config);

/** ucc_init() with the API version that the caller was compiled for. */
ucc_status_t ucc_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucc_lib_params_t *params, const ucc_lib_config_h config,
                              ucc_lib_h *lib_p);

/** Makes a library. Involves no other process. */
static inline ucc_status_t ucc_init(const ucc_lib_params_t *params, const ucc_lib_config_h config,
                                    ucc_lib_h *lib_p)
{
    return ucc_init_version(UCC_API_MAJOR, UCC_API_MINOR, params, config, lib_p);
}

/** Zeroes all of @p lib_attr but its mask, then fills the fields that the mask names. */
ucc_status_t ucc_lib_get_attr(ucc_lib_h lib_p, ucc_lib_attr_t *lib_attr);

/** Frees a library. Destroy its contexts first. */
ucc_status_t ucc_finalize(ucc_lib_h lib_p);

/** Reports the API version of the library that is loaded. */
void ucc_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number);

/** The same version as text, such as "1.8.0". */
const char *ucc_get_version_string(void);

/** @}
 *  @defgroup ucc_context Contexts
 *  A context owns the connections and buffers that its teams share.
 *  @{ */

/** An out-of-band (OOB) allgather, by which ranks find each other. The library keeps at most
 *  one outstanding on a channel, and frees it before starting the next. */
typedef struct ucc_oob_coll {
    /** Starts gathering @p size bytes from each rank into @p recv_buf, in rank order. */
    ucc_status_t (*allgather)(void *src_buf, void *recv_buf, size_t size, void *allgather_info,
                              void **request);
    ucc_status_t (*req_test)(void *request); /**< #UCC_INPROGRESS, #UCC_OK or an error. */
    ucc_status_t (*req_free)(void *request);
    void *coll_info;    /**< Passed as `allgather_info`. */
    uint32_t n_oob_eps; /**< How many ranks take part. */
    uint32_t oob_ep;    /**< Which of them this is. */
} ucc_oob_coll_t;

typedef ucc_oob_coll_t ucc_context_oob_coll_t;
typedef ucc_oob_coll_t ucc_team_oob_coll_t;

/** A range of the caller's memory. */
typedef struct ucc_mem_map {
    void *address;
    size_t len; /**< In bytes. */
} ucc_mem_map_t;

/** A list of such ranges. */
typedef struct ucc_mem_map_params {
    ucc_mem_map_t *segments;
    uint64_t n_segments;
} ucc_mem_map_params_t;

/** How many teams the caller means to put on a context. */
typedef enum {
    UCC_CONTEXT_EXCLUSIVE = 0, /**< One. */
    UCC_CONTEXT_SHARED         /**< Any number. */
} ucc_context_type_t;

/** Bits of ucc_context_params::mask. */
enum ucc_context_params_field {
    UCC_CONTEXT_PARAM_FIELD_TYPE = UCC_BIT(0),
    UCC_CONTEXT_PARAM_FIELD_SYNC_TYPE = UCC_BIT(1),
    UCC_CONTEXT_PARAM_FIELD_OOB = UCC_BIT(2),
    UCC_CONTEXT_PARAM_FIELD_ID = UCC_BIT(3),
    UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS = UCC_BIT(4)
};

/** What the caller asks of a context. */
typedef struct ucc_context_params {
    uint64_t mask;
    ucc_context_type_t type;
    ucc_coll_sync_type_t sync_type;
    ucc_context_oob_coll_t oob;      /**< If absent, each team needs its own. */
    uint64_t ctx_id;                 /**< The caller's name for this context. */
    ucc_mem_map_params_t mem_params; /**< Memory that one-sided collectives may use. */
} ucc_context_params_t;

/** Bits of ucc_context_attr::mask. */
enum ucc_context_attr_field {
    UCC_CONTEXT_ATTR_FIELD_TYPE = UCC_BIT(0),
    UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE = UCC_BIT(1),
    UCC_CONTEXT_ATTR_FIELD_CTX_ADDR = UCC_BIT(2),
    UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN = UCC_BIT(3),
    UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE = UCC_BIT(4)
};

/** What a context provides. */
typedef struct ucc_context_attr {
    uint64_t mask;
    ucc_context_type_t type;
    ucc_coll_sync_type_t sync_type;
    ucc_context_addr_h ctx_addr;         /**< Owned by the context. */
    ucc_context_addr_len_t ctx_addr_len; /**< Filled along with ctx_addr, too. */
    uint64_t global_work_buffer_size;    /**< For ucc_coll_args::global_work_buffer. */
} ucc_context_attr_t;

/** Reads the settings for a context, as ucc_lib_config_read() does for a library. */
ucc_status_t ucc_context_config_read(ucc_lib_h lib_handle, const char *filename,
                                     ucc_context_config_h *config);

/** Changes one setting.
 *  @param config    The settings.
 *  @param component NULL for the context's own keys, `all` for every CL, or a list such as
 *                   `cl/basic,tl/shm`.
 *  @param name      The key, without prefix or component.
 *  @param value     As it would be written in the environment. */
ucc_status_t ucc_context_config_modify(ucc_context_config_h config, const char *component,
                                       const char *name, const char *value);

/** Writes the settings to @p stream. */
void ucc_context_config_print(const ucc_context_config_h config, FILE *stream, const char *title,
                              ucc_config_print_flags_t print_flags);

/** Frees the settings. Contexts made from them are not affected. */
void ucc_context_config_release(ucc_context_config_h config);

/** Makes a context. With an OOB channel, it blocks until all of the channel's ranks have called. */
ucc_status_t ucc_context_create(ucc_lib_h lib_handle, const ucc_context_params_t *params,
                                const ucc_context_config_h config, ucc_context_h *context);

/** Advances everything outstanding on the context, without blocking, and runs the callbacks of
 *  what finishes. A collective's failure is reported by its request. */
ucc_status_t ucc_context_progress(ucc_context_h context);

/** Zeroes all of @p context_attr but its mask, then fills the fields that the mask names. */
ucc_status_t ucc_context_get_attr(ucc_context_h context, ucc_context_attr_t *context_attr);

/** Frees a context. Destroy its teams first. */
ucc_status_t ucc_context_destroy(ucc_context_h context);

/** @}
 *  @defgroup ucc_memory Memory
 *  @{ */

/** Where a buffer lives. */
typedef enum ucc_memory_type {
    UCC_MEMORY_TYPE_HOST,
    UCC_MEMORY_TYPE_CUDA,
    UCC_MEMORY_TYPE_CUDA_MANAGED,
    UCC_MEMORY_TYPE_ROCM,         /**< Not supported. */
    UCC_MEMORY_TYPE_ROCM_MANAGED, /**< Not supported. */
    UCC_MEMORY_TYPE_LAST,
    UCC_MEMORY_TYPE_UNKNOWN = UCC_MEMORY_TYPE_LAST /**< The library finds out. */
} ucc_memory_type_t;

/** Points at a flat description of mapped memory, which may be copied to other ranks. */
typedef void *ucc_mem_map_mem_h;

/** What ucc_mem_map() does. */
typedef enum {
    UCC_MEM_MAP_MODE_EXPORT = 0,         /**< Describe local memory. */
    UCC_MEM_MAP_MODE_IMPORT = 1,         /**< Take in a copy of any rank's description. */
    UCC_MEM_MAP_MODE_EXPORT_OFFLOAD = 2, /**< Export, for an offload device. */
    UCC_MEM_MAP_MODE_IMPORT_OFFLOAD = 3, /**< Import, for an offload device. */
    UCC_MEM_MAP_MODE_LAST = 4
} ucc_mem_map_mode_t;

/* The API gives a function and a struct this one name, which C++ compilers warn of. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"

/** Exporting turns the one segment in @p params into a handle of @p memh_size bytes.
 *  Importing takes a `malloc`ed copy of such a handle in @p memh and makes it usable here. */
ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode,
                         const ucc_mem_map_params_t *params, size_t *memh_size,
                         ucc_mem_map_mem_h *memh);

#pragma GCC diagnostic pop

/** Frees an exported or imported handle, and sets it to NULL. */
ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h *memh);

/** @}
 *  @defgroup ucc_team Teams
 *  A team is the ordered group of ranks (endpoints) that a collective runs over.
 *  @{ */

/** Which calls all ranks promise to make in the same order. Collectives without a tag are matched
 *  in the order of their ucc_collective_init() calls. */
typedef enum {
    UCC_COLLECTIVE_POST_ORDERED = 0,
    UCC_COLLECTIVE_POST_UNORDERED = 1,
    UCC_COLLECTIVE_INIT_ORDERED = 2,
    UCC_COLLECTIVE_INIT_UNORDERED = 3,
    UCC_COLLECTIVE_INIT_AND_POST_ORDERED = 4,
    UCC_COLLECTIVE_INIT_AND_POST_UNORDERED = 5
} ucc_post_ordering_t;

/** How a team's endpoints are numbered. */
typedef enum {
    UCC_COLLECTIVE_EP_RANGE_CONTIG = 0,   /**< From 0 without gaps: an endpoint is a rank. */
    UCC_COLLECTIVE_EP_RANGE_NONCONTIG = 1 /**< By any distinct numbers. */
} ucc_ep_range_type_t;

/** The forms of an endpoint map. */
typedef enum {
    UCC_EP_MAP_FULL = 1,    /**< Team rank i is context rank i. */
    UCC_EP_MAP_STRIDED = 2, /**< See #ucc_ep_map_strided. */
    UCC_EP_MAP_ARRAY = 3,   /**< See #ucc_ep_map_array. */
    UCC_EP_MAP_CB = 4,      /**< See #ucc_ep_map_cb. */
} ucc_ep_map_type_t;

/** Team rank i is context rank `start + i * stride`. */
struct ucc_ep_map_strided {
    uint64_t start;
    int64_t stride;
};

/** Team rank i is context rank `map[i]`. */
struct ucc_ep_map_array {
    void *map;
    size_t elem_size; /**< 4 or 8. */
};

/** Team rank i is context rank `cb(i, cb_ctx)`. */
struct ucc_ep_map_cb {
    uint64_t (*cb)(uint64_t ep, void *cb_ctx);
    void *cb_ctx;
};

/** Says which ranks of the context's OOB channel form a team. */
typedef struct ucc_ep_map_t {
    ucc_ep_map_type_t type;
    uint64_t ep_num; /**< The size of the team. */
    union {
        struct ucc_ep_map_strided strided;
        struct ucc_ep_map_array array;
        struct ucc_ep_map_cb cb;
    };
} ucc_ep_map_t;

/** Connections that the caller offers. Tutti makes its own, and never calls these. */
typedef struct ucc_team_p2p_conn {
    int (*conn_info_lookup)(void *conn_ctx, uint64_t ep, ucc_p2p_conn_t **conn_info, void *request);
    int (*conn_info_release)(ucc_p2p_conn_t *conn_info);
    void *conn_ctx;
    ucc_status_t (*req_test)(void *request);
    ucc_status_t (*req_free)(void *request);
} ucc_team_p2p_conn_t;

/** Bits of ucc_team_params::flags. */
enum ucc_team_flags {
    UCC_TEAM_FLAG_COLL_WORK_BUFFER = UCC_BIT(0) /**< Collectives will bring a work buffer. */
};

/** Bits of ucc_team_params::mask. */
enum ucc_team_params_field {
    UCC_TEAM_PARAM_FIELD_ORDERING = UCC_BIT(0),
    UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS = UCC_BIT(1),
    UCC_TEAM_PARAM_FIELD_EP = UCC_BIT(2),
    UCC_TEAM_PARAM_FIELD_EP_LIST = UCC_BIT(3),
    UCC_TEAM_PARAM_FIELD_EP_RANGE = UCC_BIT(4),
    UCC_TEAM_PARAM_FIELD_TEAM_SIZE = UCC_BIT(5),
    UCC_TEAM_PARAM_FIELD_SYNC_TYPE = UCC_BIT(6),
    UCC_TEAM_PARAM_FIELD_OOB = UCC_BIT(7),
    UCC_TEAM_PARAM_FIELD_P2P_CONN = UCC_BIT(8),
    UCC_TEAM_PARAM_FIELD_MEM_PARAMS = UCC_BIT(9),
    UCC_TEAM_PARAM_FIELD_EP_MAP = UCC_BIT(10),
    UCC_TEAM_PARAM_FIELD_ID = UCC_BIT(11),
    UCC_TEAM_PARAM_FIELD_FLAGS = UCC_BIT(12)
};

/** Describes a team, by an OOB channel among its members or by an endpoint and a map.
 *  Where several fields give the size or the rank, they must agree. */
typedef struct ucc_team_params {
    uint64_t mask;
    uint64_t flags; /**< Bits of #ucc_team_flags. */
    ucc_post_ordering_t ordering;
    uint64_t outstanding_colls; /**< How many the caller expects to run at once. */
    uint64_t ep;                /**< This rank's endpoint. */
    uint64_t *ep_list;          /**< Every member's endpoint. */
    ucc_ep_range_type_t ep_range;
    uint64_t team_size;
    ucc_coll_sync_type_t sync_type;
    ucc_team_oob_coll_t oob;
    ucc_team_p2p_conn_t p2p_conn;
    ucc_mem_map_params_t mem_params;
    ucc_ep_map_t ep_map;
    uint64_t id; /**< The same on all members, and unique among each member's live teams. */
} ucc_team_params_t;

/** Bits of ucc_team_attr::mask. */
enum ucc_team_attr_field {
    UCC_TEAM_ATTR_FIELD_POST_ORDERING = UCC_BIT(0),
    UCC_TEAM_ATTR_FIELD_OUTSTANDING_CALLS = UCC_BIT(1),
    UCC_TEAM_ATTR_FIELD_EP = UCC_BIT(2),
    UCC_TEAM_ATTR_FIELD_EP_RANGE = UCC_BIT(3),
    UCC_TEAM_ATTR_FIELD_SYNC_TYPE = UCC_BIT(4),
    UCC_TEAM_ATTR_FIELD_MEM_PARAMS = UCC_BIT(5),
    UCC_TEAM_ATTR_FIELD_SIZE = UCC_BIT(6),
    UCC_TEAM_ATTR_FIELD_EPS = UCC_BIT(7)
};

/** What a team is, in the terms of #ucc_team_params. */
typedef struct ucc_team_attr {
    uint64_t mask;
    ucc_post_ordering_t ordering;
    uint64_t outstanding_colls;
    uint64_t ep;
    ucc_ep_range_type_t ep_range;
    ucc_coll_sync_type_t sync_type;
    ucc_mem_map_params_t mem_params;
    uint32_t size;
    uint64_t *eps; /**< Every member's endpoint. */
} ucc_team_attr_t;

/** Starts making a team on one context. All members call it, then ucc_team_create_test(). */
ucc_status_t ucc_team_create_post(ucc_context_h *contexts, uint32_t num_contexts,
                                  const ucc_team_params_t *team_params, ucc_team_h *new_team);

/** Starts making a team of those ranks of @p parent_team that pass a non-zero @p included.
 *  All of the parent's ranks call it, then ucc_team_create_test(). */
ucc_status_t ucc_team_create_from_parent(uint64_t my_ep, uint32_t included, ucc_team_h parent_team,
                                         ucc_team_h *new_team);

/** Advances a team's creation: #UCC_INPROGRESS until it is ready or has failed. */
ucc_status_t ucc_team_create_test(ucc_team_h team);

/** Fills the fields of @p team_attr that its mask names. */
ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t *team_attr);

/** Frees a team. Finalize its requests first. */
ucc_status_t ucc_team_destroy(ucc_team_h team);

/** @}
 *  @defgroup ucc_datatype Datatypes and reductions
 *  @{ */

/** One of the `UCC_DT_` constants, or a result of ucc_dt_create_generic(). */
typedef uint64_t ucc_datatype_t;

#define UCC_DT_INT8 UCC_PREDEFINED_DT(0)
#define UCC_DT_INT16 UCC_PREDEFINED_DT(1)
#define UCC_DT_INT32 UCC_PREDEFINED_DT(2)
#define UCC_DT_INT64 UCC_PREDEFINED_DT(3)
#define UCC_DT_INT128 UCC_PREDEFINED_DT(4)
#define UCC_DT_UINT8 UCC_PREDEFINED_DT(5)
#define UCC_DT_UINT16 UCC_PREDEFINED_DT(6)
#define UCC_DT_UINT32 UCC_PREDEFINED_DT(7)
#define UCC_DT_UINT64 UCC_PREDEFINED_DT(8)
#define UCC_DT_UINT128 UCC_PREDEFINED_DT(9)
#define UCC_DT_FLOAT16 UCC_PREDEFINED_DT(10) /**< IEEE 754 binary16. */
#define UCC_DT_FLOAT32 UCC_PREDEFINED_DT(11)
#define UCC_DT_FLOAT64 UCC_PREDEFINED_DT(12)
#define UCC_DT_BFLOAT16 UCC_PREDEFINED_DT(13) /**< The upper half of a float32. */
#define UCC_DT_FLOAT128 UCC_PREDEFINED_DT(14) /**< C's `long double`. */
#define UCC_DT_FLOAT32_COMPLEX UCC_PREDEFINED_DT(15)
#define UCC_DT_FLOAT64_COMPLEX UCC_PREDEFINED_DT(16)
#define UCC_DT_FLOAT128_COMPLEX UCC_PREDEFINED_DT(17)
#define UCC_DT_PREDEFINED_LAST 18 /**< How many there are. */

/** Integers take all but MAXLOC and MINLOC; real types take SUM, PROD, MAX, MIN and AVG; complex
 *  types take SUM, PROD and AVG. */
typedef enum {
    UCC_OP_SUM,
    UCC_OP_PROD,
    UCC_OP_MAX,
    UCC_OP_MIN,
    UCC_OP_LAND,
    UCC_OP_LOR,
    UCC_OP_LXOR,
    UCC_OP_BAND,
    UCC_OP_BOR,
    UCC_OP_BXOR,
    UCC_OP_MAXLOC, /**< For the value-index pairs of uccx.h. */
    UCC_OP_MINLOC, /**< For the value-index pairs of uccx.h. */
    UCC_OP_AVG,    /**< The sum, divided once by the team's size. */
    UCC_OP_LAST
} ucc_reduction_op_t;

/** One call of a user's reduction: `dst = src1 op v[0] op ... op v[n_vectors - 1]`, element by
 *  element, where `v[j]` begins `j * stride` bytes after `src2`. */
typedef struct ucc_reduce_cb_params {
    uint64_t mask; /**< Reserved. */
    void *src1;
    void *src2;
    void *dst;
    size_t n_vectors;
    size_t count; /**< Elements in each vector. */
    size_t stride;
    ucc_dt_generic_t *dt;
    void *cb_ctx; /**< As given in ucc_generic_dt_ops::reduce. */
} ucc_reduce_cb_params_t;

/** Bits of ucc_generic_dt_ops::mask. */
enum ucc_generic_dt_ops_field {
    UCC_GENERIC_DT_OPS_FIELD_FLAGS = UCC_BIT(0),
};

/** Bits of ucc_generic_dt_ops::flags. */
typedef enum {
    UCC_GENERIC_DT_OPS_FLAG_CONTIG = UCC_BIT(0), /**< An element is `contig_size` plain bytes. */
    UCC_GENERIC_DT_OPS_FLAG_REDUCE = UCC_BIT(1), /**< `reduce` is set, and replaces the op. */
} ucc_generic_dt_ops_flags_t;

/** Defines a datatype. One that is not contiguous is moved by its pack and unpack functions. */
typedef struct ucc_generic_dt_ops {
    uint64_t mask;
    uint64_t flags;
    size_t contig_size;
    /** Returns a state for reading @p count elements at @p buffer. */
    void *(*start_pack)(void *context, const void *buffer, size_t count);
    /** Returns a state for writing @p count elements at @p buffer. */
    void *(*start_unpack)(void *context, void *buffer, size_t count);
    /** Returns the length of the state's elements as a stream of bytes. */
    size_t (*packed_size)(void *state);
    /** Writes up to @p max_length bytes of that stream, from @p offset, and returns how many. */
    size_t (*pack)(void *state, size_t offset, void *dest, size_t max_length);
    /** Takes in @p length bytes of that stream, from @p offset. */
    ucc_status_t (*unpack)(void *state, size_t offset, const void *src, size_t length);
    /** Frees a state. */
    void (*finish)(void *state);
    /** The type's own reduction. */
    struct {
        ucc_status_t (*cb)(const ucc_reduce_cb_params_t *params);
        void *cb_ctx;
    } reduce;
} ucc_generic_dt_ops_t;

/** Makes a datatype. @p context is passed to its start_pack and start_unpack. */
ucc_status_t ucc_dt_create_generic(const ucc_generic_dt_ops_t *ops, void *context,
                                   ucc_datatype_t *datatype_p);

/** Frees a generic datatype that no request uses. Does nothing to a predefined one. */
void ucc_dt_destroy(ucc_datatype_t datatype);

/** @}
 *  @defgroup ucc_collective Collectives
 *  Init, post, progress until the test says that it has ended, finalize. The manual's page on
 *  collectives lists the arguments that each one reads.
 *  @{ */

/** The collectives. Names that end in V take a count for each rank. */
typedef enum {
    UCC_COLL_TYPE_ALLGATHER = UCC_BIT(0),
    UCC_COLL_TYPE_ALLGATHERV = UCC_BIT(1),
    UCC_COLL_TYPE_ALLREDUCE = UCC_BIT(2),
    UCC_COLL_TYPE_ALLTOALL = UCC_BIT(3),
    UCC_COLL_TYPE_ALLTOALLV = UCC_BIT(4),
    UCC_COLL_TYPE_BARRIER = UCC_BIT(5),
    UCC_COLL_TYPE_BCAST = UCC_BIT(6),
    UCC_COLL_TYPE_FANIN = UCC_BIT(7),  /**< The root waits for all the others. */
    UCC_COLL_TYPE_FANOUT = UCC_BIT(8), /**< All the others wait for the root. */
    UCC_COLL_TYPE_GATHER = UCC_BIT(9),
    UCC_COLL_TYPE_GATHERV = UCC_BIT(10),
    UCC_COLL_TYPE_REDUCE = UCC_BIT(11),
    UCC_COLL_TYPE_REDUCE_SCATTER = UCC_BIT(12),
    UCC_COLL_TYPE_REDUCE_SCATTERV = UCC_BIT(13),
    UCC_COLL_TYPE_SCATTER = UCC_BIT(14),
    UCC_COLL_TYPE_SCATTERV = UCC_BIT(15),
    UCC_COLL_TYPE_LAST
} ucc_coll_type_t;

/** Bits of ucc_coll_args::flags. */
typedef enum {
    UCC_COLL_ARGS_FLAG_IN_PLACE = UCC_BIT(0),            /**< One buffer is input and output. */
    UCC_COLL_ARGS_FLAG_PERSISTENT = UCC_BIT(1),          /**< May be posted again once done. */
    UCC_COLL_ARGS_FLAG_COUNT_64BIT = UCC_BIT(2),         /**< Else counts are `uint32_t`. */
    UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT = UCC_BIT(3), /**< Else they are `uint32_t`. */
    UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER = UCC_BIT(4),   /**< Blocks are packed in rank order. */
    UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER = UCC_BIT(5),   /**< Blocks are packed in rank order. */
    UCC_COLL_ARGS_FLAG_TIMEOUT = UCC_BIT(6),             /**< ucc_coll_args::timeout is set. */
    UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS = UCC_BIT(7),  /**< Buffers lie in mapped memory. */
    UCC_COLL_ARGS_FLAG_SRC_MEMH_GLOBAL = UCC_BIT(8),     /**< src_memh has a handle per rank. */
    UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL = UCC_BIT(9),     /**< dst_memh has a handle per rank. */
} ucc_coll_args_flags_t;

/** More bits of ucc_coll_args::flags. They never change a result. */
typedef enum {
    UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_CPU = UCC_BIT(24),
    UCC_COLL_ARGS_HINT_OPTIMIZE_OVERLAP_GPU = UCC_BIT(25),
    UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY = UCC_BIT(26),
    UCC_COLL_ARGS_HINT_CONTIG_SRC_BUFFER = UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER,
    UCC_COLL_ARGS_HINT_CONTIG_DST_BUFFER = UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER
} ucc_coll_args_hints_t;

/** A buffer of equal blocks, or of one. */
typedef struct ucc_coll_buffer_info {
    void *buffer;
    ucc_count_t count; /**< Elements in the whole buffer, not in one block. */
    ucc_datatype_t datatype;
    ucc_memory_type_t mem_type;
} ucc_coll_buffer_info_t;

/** A buffer with a block of its own length and place for each rank. Despite their types, the arrays
 *  hold `uint32_t` unless the 64-bit flags say otherwise. ucc_collective_init() copies them. */
typedef struct ucc_coll_buffer_info_v {
    void *buffer;
    ucc_count_t *counts;
    ucc_aint_t *displacements; /**< In elements, in any order. Gaps are left untouched. */
    ucc_datatype_t datatype;
    ucc_memory_type_t mem_type;
} ucc_coll_buffer_info_v_t;

/** Who should learn of an error. */
typedef enum { UCC_ERR_TYPE_LOCAL = 0, UCC_ERR_TYPE_GLOBAL = 1 } ucc_error_type_t;

/** Bits of ucc_coll_args::mask. */
enum ucc_coll_args_field {
    UCC_COLL_ARGS_FIELD_FLAGS = UCC_BIT(0),
    UCC_COLL_ARGS_FIELD_TAG = UCC_BIT(1),
    UCC_COLL_ARGS_FIELD_CB = UCC_BIT(2),
    UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER = UCC_BIT(3),
    UCC_COLL_ARGS_FIELD_ACTIVE_SET = UCC_BIT(4),
    UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH = UCC_BIT(5),
    UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH = UCC_BIT(6),
};

/** One collective. Fields that it has no use for on this rank are never read. */
typedef struct ucc_coll_args {
    uint64_t mask;
    ucc_coll_type_t coll_type;
    /** The input; for a broadcast, also the output. */
    union {
        ucc_coll_buffer_info_t info;
        ucc_coll_buffer_info_v_t info_v;
    } src;
    /** The output. */
    union {
        ucc_coll_buffer_info_t info;
        ucc_coll_buffer_info_v_t info_v;
    } dst;
    ucc_reduction_op_t op;
    uint64_t flags;              /**< Bits of #ucc_coll_args_flags_t and #ucc_coll_args_hints_t. */
    uint64_t root;               /**< A rank of the team, also with an active set. */
    ucc_error_type_t error_type; /**< Never read. */
    ucc_coll_id_t tag;           /**< Matches the call by this, and not by the order of inits. */
    void *global_work_buffer;    /**< Zeroed, mapped scratch for one-sided collectives. */
    ucc_coll_callback_t cb;
    double timeout; /**< Seconds from the post until #UCC_ERR_TIMED_OUT. */
    /** Only the @p size ranks `start + i * stride` take part. */
    struct {
        uint64_t start;
        int64_t stride;
        uint64_t size;
    } active_set;
    /** From ucc_mem_map(), covering src. */
    union {
        ucc_mem_map_mem_h local_memh;
        ucc_mem_map_mem_h *global_memh;
    } src_memh;
    /** From ucc_mem_map(), covering dst. */
    union {
        ucc_mem_map_mem_h local_memh;
        ucc_mem_map_mem_h *global_memh;
    } dst_memh;
} ucc_coll_args_t;

/** Checks the arguments and prepares a request, without communicating. After an error there is no
 *  request, and the team is as it was. */
ucc_status_t ucc_collective_init(ucc_coll_args_t *coll_args, ucc_coll_req_h *request,
                                 ucc_team_h team);

/** Starts a request, without blocking. Its buffers are the library's until it ends. */
ucc_status_t ucc_collective_post(ucc_coll_req_h request);

/** ucc_collective_init(), then ucc_collective_post(). */
ucc_status_t ucc_collective_init_and_post(ucc_coll_args_t *coll_args, ucc_coll_req_h *request,
                                          ucc_team_h team);

/** Returns a request's status, and does not advance it. After #UCC_OK the results are visible to
 *  this thread, whichever thread made the progress. */
static inline ucc_status_t ucc_collective_test(ucc_coll_req_h request)
{
    return __atomic_load_n(&request->status, __ATOMIC_ACQUIRE);
}

/** Frees a request that is not in progress. */
ucc_status_t ucc_collective_finalize(ucc_coll_req_h request);

/** @}
 *  @defgroup ucc_ee Execution engines
 *  An engine orders collectives with other work: a CUDA stream's, or a thread's.
 *  @{ */

/** The kinds of engine. */
typedef enum ucc_ee_type {
    UCC_EE_FIRST = 0,
    UCC_EE_CUDA_STREAM = UCC_EE_FIRST,
    UCC_EE_CPU_THREAD,
    UCC_EE_ROCM_STREAM, /**< Not supported. */
    UCC_EE_LAST,
    UCC_EE_UNKNOWN = UCC_EE_LAST
} ucc_ee_type_t;

/** Describes an engine. */
typedef struct ucc_ee_params {
    ucc_ee_type_t ee_type;
    void *ee_context; /**< For a CUDA stream, the `cudaStream_t` itself. */
    size_t ee_context_size;
} ucc_ee_params_t;

/** What an event reports. */
typedef enum ucc_event_type {
    UCC_EVENT_COLLECTIVE_POST = UCC_BIT(0),     /**< A collective has been started. */
    UCC_EVENT_COLLECTIVE_COMPLETE = UCC_BIT(1), /**< A collective has ended. */
    UCC_EVENT_COMPUTE_COMPLETE = UCC_BIT(2),    /**< The caller's work has ended. */
    UCC_EVENT_OVERFLOW = UCC_BIT(3)             /**< Events were lost. */
} ucc_event_type_t;

/** A message between the caller and an engine. */
typedef struct ucc_event {
    ucc_event_type_t ev_type;
    void *ev_context;
    size_t ev_context_size;
    ucc_coll_req_h req; /**< The request that it concerns. */
} ucc_ev_t;

/** Makes an engine for a team's collectives. */
ucc_status_t ucc_ee_create(ucc_team_h team, const ucc_ee_params_t *params, ucc_ee_h *ee);

/** Posts `ee_event->req` behind the engine's earlier work. The event's type is
 *  #UCC_EVENT_COMPUTE_COMPLETE. On a CUDA stream, later work waits for the collective. */
ucc_status_t ucc_collective_triggered_post(ucc_ee_h ee, ucc_ev_t *ee_event);

/** Hands an event to the engine. */
ucc_status_t ucc_ee_set_event(ucc_ee_h ee, ucc_ev_t *ev);

/** Takes the engine's oldest event, or returns #UCC_ERR_NOT_FOUND. */
ucc_status_t ucc_ee_get_event(ucc_ee_h ee, ucc_ev_t **ev);

/** Frees an event from ucc_ee_get_event(). */
ucc_status_t ucc_ee_ack_event(ucc_ee_h ee, ucc_ev_t *ev);

/** Progresses until the engine has an event, and moves it into @p ev. */
ucc_status_t ucc_ee_wait(ucc_ee_h ee, ucc_ev_t *ev);

/** Frees an engine, before or after its team. */
ucc_status_t ucc_ee_destroy(ucc_ee_h ee);

/** @} */

#pragma GCC visibility pop
END_C_DECLS

#endif
