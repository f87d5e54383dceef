/* Fuzzes the parser of the addresses that contexts exchange. */
// sources: src/membership/address_find.c
#include "membership/address.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input begins with the code to look for. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const void *part;
    size_t bytes;
    uint32_t code;

    if (size < sizeof code) {
        return 0;
    }
    memcpy(&code, data, sizeof code);
    if (address_find(data + sizeof code, size - sizeof code, code, &part, &bytes) == UCC_OK) {
        assert((const uint8_t *)part > data && bytes <= size &&
               (const uint8_t *)part + bytes <= data + size);
    }
    return 0;
}
