#include "schedule/cut.h"

size_t cut_longest_block(const tutti_coll_t *coll)
{
    size_t longest = coll->bytes;
    for (tutti_rank_t i = 0; (coll->src.blocks || coll->dst.blocks) && i < coll->size; i++) {
        longest = size_max(longest, tutti_coll_block(coll, &coll->src, i).bytes);
        longest = size_max(longest, tutti_coll_block(coll, &coll->dst, i).bytes);
    }
    return longest;
}

cut_t cut_collective(const tutti_coll_t *coll, const algorithm_t *algorithm, const shape_t *shape,
                     size_t fragment_size)
{
    size_t limit = algorithm->fine ? fragment_size / CUT_FINE_RATIO : fragment_size;
    limit = size_max(shape->widest > 1 ? limit / shape->widest : limit, 1);
    size_t longest = cut_longest_block(coll);

    if (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_PAIRWISE_SIZES)) {
        /* Each pair ends on a short message, so two sizes that differ never go unnoticed. */
        return (cut_t){limit, longest / limit + 1, size_min(longest, limit)};
    }
    if (!tutti_coll_kind_in(coll->kind, COLLS_ONE_VECTOR)) {
        return cut_evenly(longest, limit, 1, coll->element_size);
    }
    cut_t cut =
        cut_evenly(longest, limit * shape->n_blocks, algorithm->n_variants, coll->element_size);
    /* Rounding to cache lines is not monotonic, so a shorter last fragment keeps this pitch. */
    cut.pitch = cut_part(cut.slice, shape->n_blocks, coll->element_size);
    return cut;
}
