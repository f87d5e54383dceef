#include "wrappers/fold.h"

#include "utils/common.h"
#include "utils/half.h"

#define HALVES_AT_ONCE 1024

static void fold_halves(const fold_t *fold, char *dst, bool is_float16)
{
    float total[HALVES_AT_ONCE], next[HALVES_AT_ONCE];
    uint16_t halves[HALVES_AT_ONCE];

    for (size_t at = 0; at < fold->bytes; at += sizeof halves) {
        size_t bytes = size_min(fold->bytes - at, sizeof halves), count = bytes / sizeof *halves;
        for (size_t source = 0; source < fold->n_sources; source++) {
            float *wide = source ? next : total;
            memcpy(halves, fold->sources + source * fold->bytes + at, bytes);
            for (size_t i = 0; i < count; i++) {
                wide[i] = is_float16 ? float16_widen(halves[i]) : bfloat16_widen(halves[i]);
            }
            if (source) {
                fold->float32_kernel(total, (const void *[]){total, next}, 2, count,
                                     source + 1 < fold->n_sources ? 1 : fold->reduction->divisor,
                                     NULL);
            }
        }
        for (size_t i = 0; i < count; i++) {
            halves[i] = is_float16 ? float16_narrow(total[i]) : bfloat16_narrow(total[i]);
        }
        memcpy(dst + at, halves, bytes);
    }
}

void fold_in_order(const fold_t *fold, char *dst)
{
    const tutti_reduction_t *reduction = fold->reduction;
    const void *sources[TUTTI_REDUCE_MAX_SOURCES] = {fold->sources};

    /* A kernel rounds to the element's type when it returns. */
    if (fold->n_sources > TUTTI_REDUCE_MAX_SOURCES && fold->element_size == sizeof(uint16_t)) {
        fold_halves(fold, dst, reduction->datatype == TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT16));
        return;
    }
    for (size_t next = 1; next < fold->n_sources && fold->bytes > 0;) {
        unsigned count = 1;
        while (count < TUTTI_REDUCE_MAX_SOURCES && next < fold->n_sources) {
            sources[count++] = fold->sources + next++ * fold->bytes;
        }
        bool is_last = next == fold->n_sources;
        fold->kernel(is_last ? dst : fold->sources, sources, count,
                     fold->bytes / fold->element_size, is_last ? reduction->divisor : 1, reduction);
    }
}
