/* The reading side of address.h, which depends on nothing so that it can be fuzzed alone. */
#include "membership/address.h"

#include <string.h>

ucc_status_t address_find(const void *address, size_t bytes, uint32_t code, const void **part,
                          size_t *part_bytes)
{
    const char *cursor = address;
    address_record_t record;

    while (bytes >= sizeof record) {
        memcpy(&record, cursor, sizeof record);
        if (record.code == 0) {
            return UCC_ERR_NOT_FOUND;
        }
        size_t whole = sizeof record + size_round_up(record.bytes, 8);
        if (record.bytes > TUTTI_TL_ADDRESS_MAX_BYTES || whole > bytes) {
            break;
        }
        if (record.code == code) {
            *part = cursor + sizeof record;
            *part_bytes = record.bytes;
            return UCC_OK;
        }
        cursor += whole;
        bytes -= whole;
    }
    return UCC_ERR_INVALID_PARAM;
}
