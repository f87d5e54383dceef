/** @file
 *  The status that every call and request reports. */
#ifndef UCC_STATUS_H_
#define UCC_STATUS_H_

#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif

BEGIN_C_DECLS
#pragma GCC visibility push(default)

/** Zero is success, a positive value is unfinished work, and a negative one is an error. */
typedef enum {
    UCC_OK = 0,
    UCC_INPROGRESS = 1,            /**< Started: keep calling ucc_context_progress(). */
    UCC_OPERATION_INITIALIZED = 2, /**< Prepared, and not yet posted. */
    UCC_ERR_NOT_SUPPORTED = -1,    /**< Valid, but no loaded component can do it. */
    UCC_ERR_NOT_IMPLEMENTED = -2,
    UCC_ERR_INVALID_PARAM = -3, /**< The log names the argument. */
    UCC_ERR_NO_MEMORY = -4,
    UCC_ERR_NO_RESOURCE = -5, /**< Something other than memory is missing or used up. */
    UCC_ERR_NO_MESSAGE = -6,  /**< A failure that has no code of its own; see the log. */
    UCC_ERR_NOT_FOUND = -7,
    UCC_ERR_TIMED_OUT = -8,
    UCC_ERR_IO_ERROR = -9,
    UCC_ERR_LAST = -100,
} ucc_status_t;

/** Returns a short text for any value of @p status. The caller does not free it. */
const char *ucc_status_string(ucc_status_t status);

#pragma GCC visibility pop
END_C_DECLS

#endif
