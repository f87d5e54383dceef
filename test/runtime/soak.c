/*
 * Random teams, collectives, sizes, delays and kills: every call ends with the right result or an
 * error. TUTTI_SOAK_SECONDS makes it longer, and TUTTI_SOAK_SEED starts it elsewhere.
 */
#include "runtime/calls.h"

#include <signal.h>
#include <stdio.h>
#include <time.h>

enum { STEPS = 60, MOST_AT_ONCE = 4 };

typedef struct {
    uint64_t seed;
    uint64_t victims;
    atomic_long right, errors, teams, shrinks, survivors;
} soak_t;

static unsigned draw(uint64_t *state, unsigned bound)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (unsigned)((*state >> 32) * bound >> 32);
}

/* At a moment of the kernel's choosing, so that it falls anywhere. */
static void schedule_death(uint64_t *luck)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value.tv_nsec = 1000 + 1000L * draw(luck, 100000)};
    timer_t timer;

    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &when, NULL) == 0);
}

static bool run_batch(soak_t *soak, ucc_team_h team, uint64_t script, uint64_t *luck)
{
    unsigned count = 1 + draw(&script, MOST_AT_ONCE), size = uccx_team_size(team);
    ucc_coll_req_h requests[MOST_AT_ONCE];
    ucc_status_t posted[MOST_AT_ONCE];
    call_t *calls[MOST_AT_ONCE];
    bool all_right = true;

    for (unsigned i = 0; i < count; i++) {
        ucc_coll_type_t kind = UCC_BIT(draw(&script, 16));
        size_t elements = draw(&script, 1u << draw(&script, 19));
        int root = (int)draw(&script, size);
        if (draw(luck, 16) == 0) {
            test_sleep(draw(luck, 2000) * 1e-6);
        }
        calls[i] = call_new(team, kind, elements, root, draw(&script, 1000));
        posted[i] = ucc_collective_init_and_post(&calls[i]->args, &requests[i], team);
    }
    for (unsigned i = 0, first = draw(luck, count); i < count; i++) {
        unsigned which = (first + i) % count;
        ucc_status_t status = posted[which] == UCC_OK ? call_finish(calls[which], requests[which])
                                                      : call_end(calls[which], posted[which]);
        ++*(status == UCC_OK ? &soak->right : &soak->errors);
        all_right &= status == UCC_OK;
    }
    return all_right;
}

static bool run_on_a_part(soak_t *soak, ucc_team_h parent, uint64_t script, uint64_t *luck)
{
    unsigned members = draw(&script, 256), shuffle = draw(&script, 8),
             rank = uccx_team_rank(parent);
    bool included = members >> rank & 1;
    ucc_team_h team;
    ucc_status_t status = ucc_team_create_from_parent(rank ^ shuffle, included, parent, &team);

    if (status != UCC_OK) {
        return false;
    }
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
    }
    soak->teams += status == UCC_OK && included;
    bool right = status == UCC_OK && run_batch(soak, team, script, luck);
    CHECK_OK(ucc_team_destroy(team));
    return right;
}

/* After a failure the survivors start the script again, on a smaller team. */
static void soak_rank(test_rank_t *self)
{
    soak_t *soak = self->arg;
    uint64_t luck = soak->seed * 64 + self->rank;
    bool doomed = soak->victims >> self->rank & 1;
    unsigned survivors = self->size - __builtin_popcountll(soak->victims);

    test_barrier();
    if (doomed) {
        schedule_death(&luck);
    }
    for (unsigned step = 0; step < STEPS || uccx_team_size(self->team) > survivors; step++) {
        uint64_t script = (soak->seed << 20) + step * UINT64_C(0x9e3779b97f4a7c15);
        if (draw(&script, 4) ? run_batch(soak, self->team, script, &luck)
                             : run_on_a_part(soak, self->team, script, &luck)) {
            continue;
        }
        ucc_team_h smaller;
        CHECKF(uccx_team_size(self->team) > survivors, "an error, though nobody was left to die");
        CHECK_OK(uccx_team_abort(self->team, "a part has failed"));
        CHECK_OK(uccx_team_shrink(self->team, &smaller));
        CHECK_OK(ucc_team_destroy(self->team));
        self->team = smaller;
        soak->shrinks++;
        step = -1;
    }
    soak->survivors++;
}

TEST(soak, every_call_is_right_or_an_error)
{
    static const char *const settings[] = {
        NULL,
        "UCC_WAIT=sleep",
        "UCC_PROGRESS_THREAD=y",
        "UCC_CHECK=y",
        "UCC_TL_SHM_SINGLE_COPY=n",
        "UCC_TL_SHM_TUNE=allreduce,allgather,reduce_scatter:@ring#bcast,reduce,gather:@knomial"};
    const char *length = getenv("TUTTI_SOAK_SECONDS"), *first_seed = getenv("TUTTI_SOAK_SEED");
    double end = test_now() + (length ? strtod(length, NULL) : 0);
    soak_t *soak = test_shared(sizeof *soak);
    long jobs = 0, kills = 0, survivors = 0;

    for (soak->seed = first_seed ? strtoull(first_seed, NULL, 10) : 1; jobs < 6 || test_now() < end;
         soak->seed++, jobs++) {
        uint64_t state = soak->seed * 977;
        int ranks = 2 + (int)draw(&state, 5);
        soak->victims = 0;
        for (unsigned deaths = draw(&state, ranks > 3 ? 3 : 2); deaths > 0; deaths--) {
            soak->victims |= UCC_BIT(draw(&state, ranks));
        }
        test_set_timeout(120);
        test_note("seed %ju", (uintmax_t)soak->seed);
        test_team(&(test_job_t){.ranks = ranks,
                                .arg = soak,
                                .killed = soak->victims,
                                .env = {settings[soak->seed % TEST_LENGTH(settings)]}},
                  soak_rank);
        kills += __builtin_popcountll(soak->victims);
        survivors += ranks - __builtin_popcountll(soak->victims);
        CHECK_EQ(soak->survivors, survivors);
    }
    CHECK(soak->right > 0 && (soak->shrinks > 0) == (kills > 0));
    printf("%ld jobs, %ld kills; over all ranks: %ld right results, %ld errors, %ld teams, %ld "
           "shrinks\n",
           jobs, kills, soak->right, soak->errors, soak->teams, soak->shrinks);
}
