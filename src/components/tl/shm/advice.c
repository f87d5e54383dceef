#include "components/tl/shm/advice.h"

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

shm_race_t *race_find(shm_context_t *context, const tutti_coll_t *coll)
{
    bool is_alltoall = coll->kind == TUTTI_COLL_ALLTOALL;

    return (is_alltoall || (coll->kind == TUTTI_COLL_ALLGATHER && coll->size == 2)) &&
                   coll->bytes >= ADVICE_LEAST_BYTES &&
                   context->config->single_copy_min == TUTTI_CONFIG_SIZE_AUTO
               ? &context->races[is_alltoall]
                                [size_min(advice_class(coll->bytes), SHM_RACE_CLASSES - 1)]
               : NULL;
}

bool race_begin(shm_race_t *race, bool *timed)
{
    unsigned turn = race->calls++ % PERIOD - TIMED;

    if (turn == 0) {
        race->rates[false] = race->rates[true] = 0;
    }
    *timed = turn < 2 * TIMED;
    return *timed ? turn < TIMED : race->rates[true] >= race->rates[false];
}

void race_timed(shm_race_t *race, bool single_copy, size_t bytes, uint64_t nanoseconds)
{
    race->rates[single_copy] =
        (uint32_t)size_max(race->rates[single_copy], bytes * 1000 / (nanoseconds + 1));
}
