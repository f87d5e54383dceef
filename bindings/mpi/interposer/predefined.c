#include "predefined.h"

#include <string.h>

#define OP(name) (1u << UCC_OP_##name)

enum {
    OPS_ARITHMETIC = OP(SUM) | OP(PROD) | OP(MAX) | OP(MIN),
    OPS_LOGICAL = OP(LAND) | OP(LOR) | OP(LXOR),
    OPS_BITWISE = OP(BAND) | OP(BOR) | OP(BXOR),
};

typedef enum {
    GROUP_TEXT = 1,
    GROUP_SIGNED,
    GROUP_UNSIGNED,
    GROUP_FORTRAN_INTEGER,
    GROUP_REAL,
    GROUP_LONG_DOUBLE,
    GROUP_COMPLEX,
    GROUP_LONG_DOUBLE_COMPLEX,
    GROUP_BOOL,
    GROUP_LOGICAL,
    GROUP_BYTE,
    GROUP_INTEGER_PAIR,
    GROUP_FLOAT_INT,
} group_t;

predefined_t predefined_types[1 << PREDEFINED_BITS];

static void add_types(group_t group, const MPI_Datatype *types, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (types[i] != MPI_DATATYPE_NULL) {
            predefined_t *slot = predefined_slot(types[i]);
            slot->handle = types[i];
            slot->group = group;
        }
    }
}

#define ADD_TYPES(group, ...)                                                                      \
    add_types(group, (MPI_Datatype[]){__VA_ARGS__}, ARRAY_LENGTH(((MPI_Datatype[]){__VA_ARGS__})))

void predefined_start(void)
{
    ADD_TYPES(GROUP_TEXT, MPI_CHAR, MPI_WCHAR, MPI_CHARACTER, MPI_PACKED);
    ADD_TYPES(GROUP_SIGNED, MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG,
              MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T);
    ADD_TYPES(GROUP_UNSIGNED, MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED,
              MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T,
              MPI_UINT64_T);
    ADD_TYPES(GROUP_FORTRAN_INTEGER, MPI_INTEGER, MPI_AINT, MPI_OFFSET, MPI_COUNT);
    ADD_TYPES(GROUP_REAL, MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION);
    ADD_TYPES(GROUP_LONG_DOUBLE, MPI_LONG_DOUBLE);
    ADD_TYPES(GROUP_COMPLEX, MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
              MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX);
    ADD_TYPES(GROUP_LONG_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX);
    ADD_TYPES(GROUP_BOOL, MPI_C_BOOL, MPI_CXX_BOOL);
    ADD_TYPES(GROUP_LOGICAL, MPI_LOGICAL);
    ADD_TYPES(GROUP_BYTE, MPI_BYTE);
    ADD_TYPES(GROUP_INTEGER_PAIR, MPI_2INT, MPI_2INTEGER);
    ADD_TYPES(GROUP_FLOAT_INT, MPI_FLOAT_INT);
#ifdef MPI_REAL8 /* an Open MPI without Fortran has none of these */
    ADD_TYPES(GROUP_FORTRAN_INTEGER, MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8);
    ADD_TYPES(GROUP_REAL, MPI_REAL4, MPI_REAL8);
    ADD_TYPES(GROUP_COMPLEX, MPI_COMPLEX8, MPI_COMPLEX16);
#endif
}

static void allow(predefined_t *type, bool fits, ucc_datatype_t datatype, unsigned ops)
{
    type->datatype = datatype;
    type->ops = fits ? ops : 0;
}

static void describe(predefined_t *type, unsigned size)
{
    static const ucc_datatype_t integers[2][4] = {
        {UCC_DT_INT8, UCC_DT_INT16, UCC_DT_INT32, UCC_DT_INT64},
        {UCC_DT_UINT8, UCC_DT_UINT16, UCC_DT_UINT32, UCC_DT_UINT64}};
    bool is_word = size <= 8 && (size & (size - 1)) == 0;
    ucc_datatype_t integer = integers[type->group == GROUP_UNSIGNED][__builtin_ctz(size) % 4];

    switch (type->group) {
    case GROUP_SIGNED:
    case GROUP_UNSIGNED:
        return allow(type, is_word, integer, OPS_ARITHMETIC | OPS_LOGICAL | OPS_BITWISE);
    case GROUP_FORTRAN_INTEGER:
        return allow(type, is_word, integer, OPS_ARITHMETIC | OPS_BITWISE);
    case GROUP_REAL:
        return allow(type, size == 4 || size == 8, size == 4 ? UCC_DT_FLOAT32 : UCC_DT_FLOAT64,
                     OPS_ARITHMETIC);
    case GROUP_LONG_DOUBLE:
        return allow(type, size == sizeof(long double), UCC_DT_FLOAT128, OPS_ARITHMETIC);
    case GROUP_COMPLEX:
        return allow(type, size == 8 || size == 16,
                     size == 8 ? UCC_DT_FLOAT32_COMPLEX : UCC_DT_FLOAT64_COMPLEX,
                     OP(SUM) | OP(PROD));
    case GROUP_LONG_DOUBLE_COMPLEX:
        return allow(type, size == 2 * sizeof(long double), UCC_DT_FLOAT128_COMPLEX,
                     OP(SUM) | OP(PROD));
    case GROUP_BOOL:
    case GROUP_LOGICAL:
        type->is_logical = type->group == GROUP_LOGICAL;
        return allow(type, is_word, integer, OPS_LOGICAL);
    case GROUP_BYTE:
        return allow(type, true, UCC_DT_UINT8, OPS_BITWISE);
    case GROUP_INTEGER_PAIR:
        return allow(type, size == 8 || size == 16,
                     size == 8 ? UCCX_DT_INT32_INDEX : UCCX_DT_INT64_INDEX,
                     OP(MAXLOC) | OP(MINLOC));
    case GROUP_FLOAT_INT:
        return allow(type, size == 8, UCCX_DT_FLOAT32_INDEX, OP(MAXLOC) | OP(MINLOC));
    default:
        return;
    }
}

/* Sizes are asked for on first use, since an MPI may treat a type that it lacks as an error. */
const predefined_t *predefined_find(MPI_Datatype type)
{
    predefined_t *slot = predefined_slot(type);
    int size = 0;

    if (slot->group && !predefined_size(slot) && PMPI_Type_size(type, &size) == MPI_SUCCESS &&
        size > 0) {
        describe(slot, size);
        atomic_store_explicit(&slot->size, size, memory_order_release);
    }
    return predefined_size(slot) ? slot : NULL;
}

/* ---- The other pairs ---- */

#define DEFINE_PAIR_KERNEL(name, value_t, index_t, beats)                                          \
    static ucc_status_t name(const ucc_reduce_cb_params_t *params)                                 \
    {                                                                                              \
        const size_t size = sizeof(value_t) + sizeof(index_t);                                     \
        for (size_t at = 0; at < params->count * size; at += size) {                               \
            const char *pairs[] = {(char *)params->src1 + at, (char *)params->src2 + at};          \
            value_t values[2];                                                                     \
            index_t indices[2];                                                                    \
            for (int i = 0; i < 2; i++) {                                                          \
                memcpy(&values[i], pairs[i], sizeof(value_t));                                     \
                memcpy(&indices[i], pairs[i] + sizeof(value_t), sizeof(index_t));                  \
            }                                                                                      \
            bool second =                                                                          \
                values[1] beats values[0] || (values[1] == values[0] && indices[1] < indices[0]);  \
            memmove((char *)params->dst + at, pairs[second], size);                                \
        }                                                                                          \
        return UCC_OK;                                                                             \
    }

#define DEFINE_PAIR(name, value_t, index_t)                                                        \
    DEFINE_PAIR_KERNEL(maxloc_##name, value_t, index_t, >)                                         \
    DEFINE_PAIR_KERNEL(minloc_##name, value_t, index_t, <)                                         \
    enum { name##_size = sizeof(value_t) + sizeof(index_t) }

DEFINE_PAIR(short_int, short, int);
DEFINE_PAIR(long_int, long, int);
DEFINE_PAIR(double_int, double, int);
DEFINE_PAIR(long_double_int, long double, int);
DEFINE_PAIR(two_floats, float, float);
DEFINE_PAIR(two_doubles, double, double);

#define PAIR(name) name##_size, maxloc_##name, minloc_##name

reduce_callback_t predefined_pair_kernel(MPI_Datatype type, ucc_reduction_op_t op, size_t size)
{
    const struct {
        MPI_Datatype type;
        size_t size;
        reduce_callback_t maxloc, minloc;
    } pairs[] = {{MPI_DOUBLE_INT, PAIR(double_int)}, {MPI_LONG_INT, PAIR(long_int)},
                 {MPI_SHORT_INT, PAIR(short_int)},   {MPI_LONG_DOUBLE_INT, PAIR(long_double_int)},
                 {MPI_2REAL, PAIR(two_floats)},      {MPI_2DOUBLE_PRECISION, PAIR(two_doubles)}};

    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        if (pairs[i].type == type && pairs[i].size == size) {
            return op == UCC_OP_MAXLOC   ? pairs[i].maxloc
                   : op == UCC_OP_MINLOC ? pairs[i].minloc
                                         : NULL;
        }
    }
    return NULL;
}
