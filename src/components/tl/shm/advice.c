#include "components/tl/shm/advice.h"

#include "components/tl/shm/pattern.h"

/* Each period times a few double copies, then tries single ones until several have been slower. */
enum { PERIOD = 256, FIRST_TIMED = 16, TIMED = 4, MISSES = 3 };

static void advise(shm_endpoint_t *endpoint, size_t total, bool single_copy)
{
    atomic_store_explicit(&endpoint->in->advice[advice_class(total)], single_copy,
                          memory_order_relaxed);
}

bool advice_begin(shm_endpoint_t *endpoint, size_t total, bool pulls)
{
    shm_trial_t *trial = &endpoint->trials[advice_class(total)];
    unsigned turn = trial->messages++ % PERIOD;

    if (turn == FIRST_TIMED) {
        trial->copy_rate = 0;
        advise(endpoint, total, false);
    } else if (turn == FIRST_TIMED + TIMED) {
        trial->misses = 0;
        advise(endpoint, total, trial->copy_rate > 0);
    }
    return pulls || turn - FIRST_TIMED < TIMED;
}

void advice_timed(shm_endpoint_t *endpoint, size_t total, bool pulled, size_t bytes,
                  uint64_t nanoseconds)
{
    shm_trial_t *trial = &endpoint->trials[advice_class(total)];
    uint32_t rate = (uint32_t)(bytes * 1000 / (nanoseconds + 1)); /* integers never trap */
    /* A single copy also saves the wait for the sender's first copy. */
    uint64_t allowance = rate * size_min(SHM_SMALL_PIECE, total / 4) / total;

    if (!pulled) {
        trial->copy_rate = rate > trial->copy_rate ? rate : trial->copy_rate;
    } else if (rate + allowance >= trial->copy_rate) {
        trial->misses = 0;
    } else {
        advice_missed(endpoint, total);
    }
}

void advice_missed(shm_endpoint_t *endpoint, size_t total)
{
    if (++endpoint->trials[advice_class(total)].misses == MISSES) {
        advise(endpoint, total, false);
    }
}

size_t race_bytes(const tutti_coll_t *coll)
{
    size_t bytes = 0;

    if (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_FROM_ROOT) && coll->rank != coll->root) {
        return 0;
    }
    if (!coll->src.blocks) {
        return coll->kind == TUTTI_COLL_ALLGATHERV ? coll->total_bytes / coll->size : coll->bytes;
    }
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        bytes += rank == coll->rank ? 0 : coll->src.blocks[rank].bytes;
    }
    return bytes / size_max(coll->size - 1, 1);
}

shm_race_t *race_find(shm_context_t *context, const tutti_coll_t *coll, size_t least_bytes)
{
    /* Any other kind copies once only if a rule says so. */
    unsigned kinds = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_SCATTER |
                     UCC_COLL_TYPE_SCATTERV |
                     (coll->size == 2 ? UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV : 0);
    size_t bytes = tutti_coll_kind_in(coll->kind, kinds) ? race_bytes(coll) : 0;

    if (bytes < size_max(least_bytes, ADVICE_LEAST_BYTES) ||
        context->config->single_copy_min != TUTTI_CONFIG_SIZE_AUTO) {
        return NULL;
    }
    /* The ranks of an alltoallv have sizes of their own, and would fall out of step. */
    size_t class = coll->kind == TUTTI_COLL_ALLTOALLV ? 0 : advice_class(bytes);
    return &context->races[coll->kind][coll->in_place][size_min(class, SHM_RACE_CLASSES - 1)];
}

static bool race_begin(shm_race_t *race, bool *timed)
{
    unsigned turn = race->calls++ % PERIOD - TIMED;

    if (turn == 0) {
        race->rates[false] = race->rates[true] = 0;
    }
    *timed = turn < 2 * TIMED;
    return *timed ? turn < TIMED : race->rates[true] >= race->rates[false];
}

void race_timed(shm_race_t *race, bool way, size_t bytes, uint64_t nanoseconds)
{
    race->rates[way] = (uint32_t)size_max(race->rates[way], bytes * 1000 / (nanoseconds + 1));
}

bool lap_begin(shm_lap_t *lap, shm_race_t *race, size_t bytes)
{
    bool timed, way = race_begin(race, &timed);

    if (timed) {
        *lap = (shm_lap_t){race, clock_now(), bytes, way};
    }
    return way;
}

bool bypass_begin(shm_lap_t *lap, const tutti_task_t *task, size_t bytes)
{
    shm_context_t *context = pattern_context(task);
    tutti_coll_kind_t kind = task->coll.kind;

    if (context->config->bypass_min != TUTTI_CONFIG_SIZE_AUTO || task->group->crowded ||
        tutti_coll_kind_in(kind, TUTTI_COLLS_ROOTED) ||
        bytes >> SHM_BYPASS_CLASSES >= context->bypass_min) {
        return true;
    }
    return lap_begin(lap, &context->bypass_races[kind][bytes >= 2 * context->bypass_min], bytes);
}

/* The speed of memory hardly changes, and is seldom timed. The first pieces meet page faults. */
bool fill_begin(shm_race_t *race, bool *timed)
{
    unsigned turn = race->calls++ - FIRST_TIMED;
    unsigned past_turn = turn % (16 * PERIOD), cached_turn = (turn - TIMED) % PERIOD;

    if (past_turn == 0 || cached_turn == 0) {
        race->rates[cached_turn == 0] = 0;
    }
    *timed = past_turn < TIMED || cached_turn < TIMED / 2;
    return *timed ? past_turn >= TIMED : race->rates[true] >= race->rates[false] / 2;
}
