#include "layout.h"

#include "predefined.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_PROBE 65536

/* Remembers on a datatype whether it is solid: the attribute is the address of one of these. */
static int solidity_key;
static char answers[2];

void layout_start(void)
{
    PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &solidity_key, NULL);
}

/* ---- Packing ---- */

/* MPI_Pack counts bytes in an int, so a larger element is sent to this rank instead. */
static void convert_huge_element(const layout_t *layout, char *element, char *packed, bool packs,
                                 MPI_Comm self)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const int chunk = 1 << 30, lengths[] = {layout->size / chunk, layout->size % chunk};
    const MPI_Aint places[] = {0, layout->size - lengths[1]};
    MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_PACKED}, bytes;

    PMPI_Type_contiguous(chunk, MPI_PACKED, &parts[0]);
    PMPI_Type_create_struct(2, lengths, places, parts, &bytes);
    PMPI_Type_commit(&bytes);
    pthread_mutex_lock(&lock);
    NEXT(Sendrecv)
    (packs ? element : packed, 1, packs ? layout->type : bytes, 0, SELF_TAG_COPY,
     packs ? packed : element, 1, packs ? bytes : layout->type, 0, SELF_TAG_COPY, self,
     MPI_STATUS_IGNORE);
    pthread_mutex_unlock(&lock);
    NEXT(Type_free)(&bytes);
    NEXT(Type_free)(&parts[0]);
}

/* MPICH's MPI_Pack refuses MPI_BOTTOM, so the type is moved to start from a real address. */
static MPI_Datatype type_seen_from(const void *origin, MPI_Datatype type, int count)
{
    MPI_Datatype moved;

    PMPI_Type_create_hindexed(1, &count, &(MPI_Aint){-(MPI_Aint)origin}, type, &moved);
    PMPI_Type_commit(&moved);
    return moved;
}

static void convert_some(const layout_t *layout, char *elements, int count, char *packed,
                         bool packs, MPI_Comm self)
{
    int position = 0, bytes = count * layout->size;
    MPI_Datatype type = layout->type;

    if (!elements) {
        elements = address_at(NULL, layout->true_lb);
        type = type_seen_from(elements, type, count);
        count = 1;
    }
    if (packs) {
        PMPI_Pack(elements, count, type, packed, bytes, &position, self);
    } else {
        PMPI_Unpack(packed, bytes, &position, elements, count, type, self);
    }
    if (type != layout->type) {
        NEXT(Type_free)(&type);
    }
}

static void convert(const layout_t *layout, const void *elements, MPI_Count count, char *packed,
                    bool packs, MPI_Comm self)
{
    for (MPI_Count done = 0, step; layout->size > 0 && done < count; done += step) {
        char *first = address_at(elements, done * layout->extent);

        step = INT_MAX / layout->size;
        step = step > count - done ? count - done : step;
        if (step > 0) {
            convert_some(layout, first, step, packed + done * layout->size, packs, self);
        } else {
            convert_huge_element(layout, first, packed + done * layout->size, packs, self);
            step = 1;
        }
    }
}

void layout_pack(const layout_t *layout, const void *elements, MPI_Count count, char *packed,
                 MPI_Comm self)
{
    convert(layout, elements, count, packed, true, self);
}

void layout_unpack(const layout_t *layout, void *elements, MPI_Count count, const char *packed,
                   MPI_Comm self)
{
    convert(layout, elements, count, (char *)packed, false, self);
}

/* ---- Whether a type without gaps is also in order ---- */

/* Packs an element whose bytes hold their own offsets, the low half first and then the high. */
static bool packs_unchanged(const layout_t *layout, MPI_Comm self)
{
    size_t size = layout->size;
    char *element = malloc(2 * size);
    bool same = element != NULL;

    for (unsigned shift = 0; same && (shift == 0 || (size - 1) >> shift); shift += CHAR_BIT) {
        for (size_t i = 0; i < size; i++) {
            element[i] = (char)(i >> shift);
        }
        layout_pack(layout, address_at(element, -layout->true_lb), 1, element + size, self);
        same = memcmp(element, element + size, size) == 0;
    }
    free(element);
    return same;
}

#ifndef FOR_OPENMPI
/* An MPI that has these refuses the older ones for a type made with large counts. */
// NOLINTBEGIN(readability-redundant-declaration)
int PMPI_Type_get_envelope_c(MPI_Datatype, MPI_Count *, MPI_Count *, MPI_Count *, MPI_Count *,
                             int *) __attribute__((weak));
int PMPI_Type_get_contents_c(MPI_Datatype, MPI_Count, MPI_Count, MPI_Count, MPI_Count, int[],
                             MPI_Aint[], MPI_Count[], MPI_Datatype[]) __attribute__((weak));
// NOLINTEND(readability-redundant-declaration)
#endif

static int combiner_of(MPI_Datatype type)
{
    int unused, combiner;

#ifndef FOR_OPENMPI
    if (PMPI_Type_get_envelope_c) {
        MPI_Count n[4];
        PMPI_Type_get_envelope_c(type, &n[0], &n[1], &n[2], &n[3], &combiner);
        return combiner;
    }
#endif
    PMPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner);
    return combiner;
}

bool datatype_is_derived(MPI_Datatype type)
{
    int combiner = combiner_of(type);

    return combiner != MPI_COMBINER_NAMED && combiner != MPI_COMBINER_F90_REAL &&
           combiner != MPI_COMBINER_F90_COMPLEX && combiner != MPI_COMBINER_F90_INTEGER;
}

MPI_Datatype layout_arithmetic_type(const layout_t *layout)
{
    const struct {
        int combiner, size;
        MPI_Datatype type;
    } twins[] = {{MPI_COMBINER_F90_INTEGER, 1, MPI_INT8_T},
                 {MPI_COMBINER_F90_INTEGER, 2, MPI_INT16_T},
                 {MPI_COMBINER_F90_INTEGER, 4, MPI_INT32_T},
                 {MPI_COMBINER_F90_INTEGER, 8, MPI_INT64_T},
                 {MPI_COMBINER_F90_REAL, 4, MPI_FLOAT},
                 {MPI_COMBINER_F90_REAL, 8, MPI_DOUBLE},
                 {MPI_COMBINER_F90_COMPLEX, 8, MPI_C_FLOAT_COMPLEX},
                 {MPI_COMBINER_F90_COMPLEX, 16, MPI_C_DOUBLE_COMPLEX}};
    int combiner = layout->is_predefined ? MPI_COMBINER_NAMED : combiner_of(layout->type);

    for (size_t i = 0; combiner != MPI_COMBINER_NAMED && i < ARRAY_LENGTH(twins); i++) {
        if (twins[i].combiner == combiner && twins[i].size == layout->size) {
            return twins[i].type;
        }
    }
    return layout->type;
}

/* Of a contiguous, duplicated or resized type. */
static MPI_Datatype inner_type(MPI_Datatype type)
{
    MPI_Datatype inner;
    MPI_Aint addresses[2];
    int integer;

#ifndef FOR_OPENMPI
    if (PMPI_Type_get_contents_c) {
        PMPI_Type_get_contents_c(type, 1, 2, 2, 1, &integer, addresses, (MPI_Count[2]){0}, &inner);
        return inner;
    }
#endif
    PMPI_Type_get_contents(type, 1, 2, 1, &integer, addresses, &inner);
    return inner;
}

static bool is_in_order(const layout_t *layout, MPI_Comm self)
{
    int combiner = combiner_of(layout->type);
    layout_t inner;

    if (!datatype_is_derived(layout->type)) {
        return true;
    }
    if (combiner != MPI_COMBINER_CONTIGUOUS && combiner != MPI_COMBINER_DUP &&
        combiner != MPI_COMBINER_RESIZED) {
        return layout->size <= LARGEST_PROBE && packs_unchanged(layout, self);
    }
    MPI_Datatype type = inner_type(layout->type);
    bool is_ours = datatype_is_derived(type);
    if (is_ours) {
        PMPI_Type_commit(&type);
    }
    bool in_order = layout_read(type, self, &inner) && inner.size > 0 &&
                    layout_is_dense(&inner, layout->size / inner.size);
    if (is_ours) {
        NEXT(Type_free)(&type);
    }
    return in_order;
}

static bool is_solid(const layout_t *layout, MPI_Comm self)
{
    char *answer;
    int known = 0;

    if (layout->size == 0 || layout->size != layout->true_extent) {
        return false;
    }
    PMPI_Type_get_attr(layout->type, solidity_key, &answer, &known);
    if (!known) {
        answer = &answers[is_in_order(layout, self)];
        PMPI_Type_set_attr(layout->type, solidity_key, answer);
    }
    return answer == &answers[true];
}

bool layout_read(MPI_Datatype type, MPI_Comm self, layout_t *layout)
{
    const predefined_t *predefined = predefined_find(type);
    MPI_Count lb;

    if (predefined) {
        MPI_Count size = predefined_size(predefined);
        *layout = (layout_t){type, size, size, 0, size, true, true};
        return true;
    }
    *layout = (layout_t){type};
    if (!type || type == MPI_DATATYPE_NULL ||
        PMPI_Type_size_x(type, &layout->size) != MPI_SUCCESS || layout->size < 0) {
        return false;
    }
    PMPI_Type_get_extent_x(type, &lb, &layout->extent);
    PMPI_Type_get_true_extent_x(type, &layout->true_lb, &layout->true_extent);
    layout->is_solid = is_solid(layout, self);
    return true;
}
