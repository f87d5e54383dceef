/* Tells MPI's Fortran bindings from other callers, by the library that a call returns to. */
#include "loader.h"

#include <fnmatch.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define MAX_SEGMENTS 64

typedef struct {
    uintptr_t start, length;
    bool is_fortran;
} segment_t;

static segment_t segments[MAX_SEGMENTS];
static atomic_uint n_segments;

static bool names_fortran_binding(const char *path)
{
    static const char *const patterns[] = {"libmpi*mpifh*", "libmpi*usempi*", "libmpi*fort*"};
    const char *slash = strrchr(path, '/');

    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
        if (fnmatch(patterns[i], slash ? slash + 1 : path, 0) == 0) {
            return true;
        }
    }
    return false;
}

/* `data` is a segment that starts at the address sought. */
static int find_segment(struct dl_phdr_info *object, size_t size, void *data)
{
    segment_t *found = data;

    for (unsigned i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + header->p_vaddr;
        if (header->p_type == PT_LOAD && found->start - start < header->p_memsz) {
            *found = (segment_t){start, header->p_memsz, names_fortran_binding(object->dlpi_name)};
            return 1;
        }
    }
    return 0;
}

static __attribute__((cold, noinline)) bool classify(const void *address)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    segment_t found = {(uintptr_t)address, 1, false};

    dl_iterate_phdr(find_segment, &found);
    pthread_mutex_lock(&lock);
    if (n_segments < MAX_SEGMENTS) {
        segments[n_segments] = found;
        n_segments++;
    }
    pthread_mutex_unlock(&lock);
    return found.is_fortran;
}

bool is_fortran_binding(const void *address)
{
    for (unsigned i = 0, count = n_segments; i < count; i++) {
        if ((uintptr_t)address - segments[i].start < segments[i].length) {
            return segments[i].is_fortran;
        }
    }
    return classify(address);
}
