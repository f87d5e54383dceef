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
    uint64_t allowance = rate * size_min(SHM_EAGER_BYTES, total / 4) / total;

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
