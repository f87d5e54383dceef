/* The version, and the texts of statuses. */
#include "ucc/api/ucc.h"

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
    static _Thread_local char unknown[32];

    switch (status) {
    case UCC_OK:
        return "Success";
    case UCC_INPROGRESS:
        return "Operation in progress";
    case UCC_OPERATION_INITIALIZED:
        return "Operation initialized";
    case UCC_ERR_NOT_SUPPORTED:
        return "Operation is not supported";
    case UCC_ERR_NOT_IMPLEMENTED:
        return "Not implemented";
    case UCC_ERR_INVALID_PARAM:
        return "Invalid parameter";
    case UCC_ERR_NO_MEMORY:
        return "Out of memory";
    case UCC_ERR_NO_RESOURCE:
        return "Resources are not available for the operation";
    case UCC_ERR_NO_MESSAGE:
        return "Unhandled error";
    case UCC_ERR_NOT_FOUND:
        return "Not found";
    case UCC_ERR_TIMED_OUT:
        return "Timeout expired";
    case UCC_ERR_IO_ERROR:
        return "Input or output error";
    default:
        snprintf(unknown, sizeof unknown, "Unknown error %d", (int)status);
        return unknown;
    }
}
