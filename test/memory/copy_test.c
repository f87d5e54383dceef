/* The library's own copy, for ends that are not aligned alike. */
#include "harness/harness.h"
#include "utils/copy.h"

static void check_copy(size_t bytes, size_t to_offset, size_t from_offset)
{
    unsigned char *from = test_alloc(from_offset + bytes), *to = test_alloc(to_offset + bytes);

    for (size_t i = 0; i < bytes; i++) {
        from[from_offset + i] = (unsigned char)(i + i / 251);
    }
    copy_data(to + to_offset, from + from_offset, bytes);
    for (size_t i = 0; i < to_offset; i++) {
        CHECK_EQ(to[i], TEST_POISON);
    }
    CHECKF(memcmp(to + to_offset, from + from_offset, bytes) == 0, "%zu bytes from +%zu to +%zu",
           bytes, from_offset, to_offset);
    test_free(from);
    test_free(to);
}

TEST(copy, writes_every_byte_and_no_other)
{
    for (size_t to = 0; to <= COPY_VECTOR_BYTES; to++) {
        for (size_t extra = 0; extra <= 260; extra++) {
            check_copy(COPY_SKEWED_LEAST_BYTES - 1 + extra, to, extra % 37);
        }
        check_copy(MIB - 1 + to % 3, to, 5);
    }
}
