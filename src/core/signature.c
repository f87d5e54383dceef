#include "core/signature.h"

#include <inttypes.h>

enum { COLLS_HASHED = UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_REDUCE_SCATTERV };

typedef struct {
    tutti_coll_kind_t kind;
    const tutti_datatype_info_t *datatype;
    const char *op;
    unsigned root;
    uint64_t size;
} call_t;

static const tutti_datatype_info_t *datatype_of(unsigned code)
{
    static const tutti_datatype_info_t foreign = {"float128 of another architecture"};

    for (unsigned datatype = 0; datatype <= TUTTI_DATATYPE_GENERIC; datatype++) {
        if (signature_datatype_code(datatype) == code) {
            return &tutti_datatype_info[datatype];
        }
    }
    return &foreign;
}

static call_t signature_unpack(uint64_t signature)
{
    unsigned op = signature >> SIGNATURE_OP_SHIFT & 0xf;

    return (call_t){
        .kind = tutti_signature_kind(signature),
        .datatype = datatype_of(signature >> SIGNATURE_DATATYPE_SHIFT & 0x1f),
        .op = op < UCC_OP_LAST ? tutti_reduction_op_names[op] : "unknown",
        .root = signature >> SIGNATURE_ROOT_SHIFT & 0x7fff,
        .size = signature >> SIGNATURE_SIZE_SHIFT,
    };
}

static void describe_size(const call_t *call, char *text, size_t room)
{
    if (tutti_coll_kind_in(call->kind, TUTTI_COLLS_REDUCING) && call->datatype->size) {
        snprintf(text, room, "%" PRIu64 " %s", call->size / call->datatype->size,
                 call->datatype->name);
    } else {
        snprintf(text, room, "%" PRIu64 " bytes", call->size);
    }
}

void signature_describe(uint64_t signature, char *text, size_t room)
{
    call_t call = signature_unpack(signature);
    char size[56] = " of ", op[16] = "", root[24] = "";

    if (tutti_coll_kind_in(call.kind, TUTTI_COLLS_WITHOUT_DATA | TUTTI_COLLS_PAIRWISE_SIZES |
                                          COLLS_HASHED | 1 << TUTTI_COLL_NEIGHBORS)) {
        size[0] = '\0';
    } else {
        describe_size(&call, size + 4, sizeof size - 4);
    }
    if (tutti_coll_kind_in(call.kind, TUTTI_COLLS_REDUCING)) {
        snprintf(op, sizeof op, " (%s)", call.op);
    }
    if (tutti_coll_kind_in(call.kind, TUTTI_COLLS_ROOTED)) {
        snprintf(root, sizeof root, " with root %u", call.root);
    }
    snprintf(text, room, "%s%s%s%s", tutti_coll_kind_names[call.kind], size, op, root);
}

/* Names the first field in which `call` differs from `other`, and gives its value there. */
static const char *describe_difference(const call_t *call, const call_t *other, char *value,
                                       size_t room)
{
    if (call->kind != other->kind) {
        snprintf(value, room, "%s", tutti_coll_kind_names[call->kind]);
        return "collective";
    }
    if (call->datatype != other->datatype) {
        snprintf(value, room, "%s", call->datatype->name);
        return "datatype";
    }
    if (call->op != other->op) {
        snprintf(value, room, "%s", call->op);
        return "operation";
    }
    if (call->root != other->root) {
        snprintf(value, room, "%u", call->root);
        return "root";
    }
    if (tutti_coll_kind_in(call->kind, COLLS_HASHED)) {
        snprintf(value, room, "counts with checksum %" PRIx64, call->size);
        return "array of counts";
    }
    describe_size(call, value, room);
    return "count";
}

void signature_compare(tutti_rank_t rank_a, uint64_t a, tutti_rank_t rank_b, uint64_t b, char *text,
                       size_t room)
{
    bool a_first = rank_a < rank_b;
    call_t low = signature_unpack(a_first ? a : b), high = signature_unpack(a_first ? b : a);
    char low_value[56], high_value[56];
    const char *field = describe_difference(&low, &high, low_value, sizeof low_value);

    describe_difference(&high, &low, high_value, sizeof high_value);
    snprintf(text, room, "the %s differs: rank %u passed %s, rank %u passed %s", field,
             a_first ? rank_a : rank_b, low_value, a_first ? rank_b : rank_a, high_value);
}
