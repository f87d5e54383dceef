/** @file
 *  Handles and scalar types. Include ucc.h, which includes this. */
#ifndef UCC_DEF_H_
#define UCC_DEF_H_

#include <ucc/api/ucc_status.h>

#include <stddef.h>
#include <stdint.h>

#define UCC_BIT(i) (1ul << (i))
#define UCC_MASK(i) (UCC_BIT(i) - 1) /**< The lowest @p i bits. */

typedef struct ucc_lib_info *ucc_lib_h;                  /**< See ucc_init(). */
typedef struct ucc_lib_config *ucc_lib_config_h;         /**< See ucc_lib_config_read(). */
typedef struct ucc_context *ucc_context_h;               /**< See ucc_context_create(). */
typedef struct ucc_context_config *ucc_context_config_h; /**< See ucc_context_config_read(). */
typedef struct ucc_team *ucc_team_h;                     /**< See ucc_team_create_post(). */
typedef struct ucc_coll_req *ucc_coll_req_h;             /**< See ucc_collective_init(). */
typedef struct ucc_ee *ucc_ee_h;                         /**< See ucc_ee_create(). */
typedef struct ucc_dt_generic ucc_dt_generic_t;          /**< See ucc_dt_create_generic(). */
typedef struct ucc_mem_handle *ucc_mem_h;                /**< No call uses it. */

typedef uint64_t ucc_count_t;          /**< A number of elements. */
typedef uint64_t ucc_aint_t;           /**< An offset, in elements. */
typedef uint16_t ucc_coll_id_t;        /**< A collective's tag. */
typedef void *ucc_context_addr_h;      /**< A context's address: opaque bytes. */
typedef size_t ucc_context_addr_len_t; /**< Their number. */
typedef void *ucc_p2p_conn_t;          /**< A connection of the caller's. */

/** The visible part of a request. Read it with ucc_collective_test(). */
typedef struct ucc_coll_req {
    ucc_status_t status;
} ucc_coll_req_t;

/** Runs once for each successful post, when the collective ends, possibly inside the post.
 *  It may finalize the request. */
typedef struct ucc_coll_callback {
    void (*cb)(void *data, ucc_status_t status);
    void *data;
} ucc_coll_callback_t;

/** What the configuration print calls write. */
typedef enum {
    UCC_CONFIG_PRINT_CONFIG = UCC_BIT(0), /**< A `NAME=value` line for each variable. */
    UCC_CONFIG_PRINT_HEADER = UCC_BIT(1), /**< The title. */
    UCC_CONFIG_PRINT_DOC = UCC_BIT(2),    /**< A description above each variable. */
    UCC_CONFIG_PRINT_HIDDEN = UCC_BIT(3)  /**< Hidden variables too. */
} ucc_config_print_flags_t;

/** The low bits of a #ucc_datatype_t, which tell predefined types from generic ones. */
typedef enum {
    UCC_DATATYPE_PREDEFINED = 0,
    UCC_DATATYPE_GENERIC = UCC_BIT(0),
    UCC_DATATYPE_SHIFT = 3,
    UCC_DATATYPE_CLASS_MASK = UCC_MASK(UCC_DATATYPE_SHIFT)
} ucc_dt_type_t;

/** The predefined datatype with index @p id. */
#define UCC_PREDEFINED_DT(id)                                                                      \
    ((ucc_datatype_t)(((uint64_t)(id) << UCC_DATATYPE_SHIFT) | UCC_DATATYPE_PREDEFINED))

#endif
