/* The version, and the texts of statuses. */
#include "ucc/api/uccx.h"
#include "utils/common.h"

#define STATUS_INDEX(status) (UCC_OPERATION_INITIALIZED - (unsigned)(status))

void ucc_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number)
{
    *major_version = UCC_API_MAJOR;
    *minor_version = UCC_API_MINOR;
    *release_number = 0;
}

const char *ucc_get_version_string(void)
{
    return UCC_VERSION_STRING;
}

/* Scripts match these texts, so they are part of the interface. */
const char *ucc_status_string(ucc_status_t status)
{
    static const char *const texts[] = {
        [STATUS_INDEX(UCC_OK)] = "Success",
        [STATUS_INDEX(UCC_INPROGRESS)] = "Operation in progress",
        [STATUS_INDEX(UCC_OPERATION_INITIALIZED)] = "Operation initialized",
        [STATUS_INDEX(UCC_ERR_NOT_SUPPORTED)] = "Operation is not supported",
        [STATUS_INDEX(UCC_ERR_NOT_IMPLEMENTED)] = "Not implemented",
        [STATUS_INDEX(UCC_ERR_INVALID_PARAM)] = "Invalid parameter",
        [STATUS_INDEX(UCC_ERR_NO_MEMORY)] = "Out of memory",
        [STATUS_INDEX(UCC_ERR_NO_RESOURCE)] = "Resources are not available for the operation",
        [STATUS_INDEX(UCC_ERR_NO_MESSAGE)] = "Unhandled error",
        [STATUS_INDEX(UCC_ERR_NOT_FOUND)] = "Not found",
        [STATUS_INDEX(UCC_ERR_TIMED_OUT)] = "Timeout expired",
        [STATUS_INDEX(UCC_ERR_IO_ERROR)] = "Input or output error",
        [STATUS_INDEX(UCCX_ERR_LEFT_OUT)] = "Left out of the team",
    };
    static _Thread_local char unknown[32];

    if (STATUS_INDEX(status) < ARRAY_LENGTH(texts) && texts[STATUS_INDEX(status)]) {
        return texts[STATUS_INDEX(status)];
    }
    snprintf(unknown, sizeof unknown, "Unknown error %d", (int)status);
    return unknown;
}
