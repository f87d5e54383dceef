#include "core/own_cores.h"

#include "core/helpers.h"
#include "topo/cores.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* More threads than this only wait for memory. */
#define AUTO_MAX_THREADS 16

/* The ranks of this machine that one context knows. The first is the context itself. */
typedef struct {
    tutti_list_t link;
    ucc_context_h context;
    unsigned n_ranks;
    cores_rank_t ranks[];
} roster_t;

static struct {
    pthread_mutex_t lock;
    tutti_list_t rosters; /* the latest first */
    unsigned n_helpers;
    unsigned most_local, largest_job; /* the ranks that it has ever known at once */
} process = {PTHREAD_MUTEX_INITIALIZER, {&process.rosters, &process.rosters}};

_Static_assert(sizeof(cpu_set_t) == sizeof(((tutti_place_t *)NULL)->cpus), "masks are copied");

static unsigned long largest_variable(const char *const *names)
{
    unsigned long largest = 0;

    for (; *names; names++) {
        const char *text = getenv(*names);
        largest = size_max(largest, text ? strtoul(text, NULL, 10) : 0);
    }
    return largest;
}

/* A rank that the launcher has started, and that no context has met, may run anywhere. */
static bool knows_all_ranks(void)
{
    unsigned long local = largest_variable((const char *[]){
        "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", NULL});
    unsigned long all =
        largest_variable((const char *[]){"UCC_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE",
                                          "PMI_SIZE", "SLURM_STEP_NUM_TASKS", NULL});

    return local ? process.most_local >= local : process.largest_job >= all;
}

static bool same_process(const cores_rank_t *a, const cores_rank_t *b)
{
    return a->host == b->host && a->pid == b->pid;
}

static void merge_rank(cores_rank_t *ranks, unsigned *n_ranks, const cores_rank_t *rank)
{
    for (cores_rank_t *known = ranks; known < ranks + *n_ranks; known++) {
        if (same_process(known, rank) && known->thread == rank->thread) {
            CPU_OR(&known->cpus, &known->cpus, &rank->cpus);
            return;
        }
    }
    ranks[(*n_ranks)++] = *rank;
}

/* Every rank once, with this one first; NULL without memory. */
static cores_rank_t *merge_rosters(unsigned *n_ranks)
{
    size_t room = 1;

    tutti_list_for_each(link, &process.rosters) {
        room += container_of(link, roster_t, link)->n_ranks;
    }
    cores_rank_t *ranks = calloc(room, sizeof *ranks);
    *n_ranks = 0;
    if (ranks && room == 1) {
        sched_getaffinity(0, sizeof ranks->cpus, &ranks->cpus);
        *n_ranks = 1;
    }
    for (tutti_list_t *link = process.rosters.next; ranks && link != &process.rosters;
         link = link->next) {
        const roster_t *roster = container_of(link, roster_t, link);
        for (unsigned i = 0; i < roster->n_ranks; i++) {
            merge_rank(ranks, n_ranks, &roster->ranks[i]);
        }
    }
    return ranks;
}

static unsigned find_threads(const cores_rank_t *ranks, unsigned n_ranks, cpu_set_t *cpus)
{
    bool is_auto = process.n_helpers == TUTTI_CONFIG_AUTO;
    unsigned wanted = is_auto ? AUTO_MAX_THREADS : process.n_helpers + 1, found = 0;

    if (wanted > 1 && CPU_COUNT(&ranks->cpus) > 1 && knows_all_ranks()) {
        cores_machine_t machine;
        cores_detect("", &machine);
        found = cores_divide(&machine, ranks, n_ranks, 0, cpus, wanted);
    }
    if (is_auto || found == wanted) {
        return found;
    }
    for (unsigned i = 0; i < wanted; i++) { /* the user has asked for more than its own cores */
        cpus[i] = ranks->cpus;
    }
    return wanted;
}

static void place_helpers(void)
{
    cpu_set_t cpus[HELPERS_MAX_THREADS];
    unsigned n_ranks;
    cores_rank_t *ranks = merge_rosters(&n_ranks);

    process.most_local = size_max(process.most_local, n_ranks);
    helpers_place(cpus, ranks ? find_threads(ranks, n_ranks, cpus) : 0);
    free(ranks);
    log_debug("helper threads: %u; ranks known on this machine: %u", helpers_count(), n_ranks);
}

static void drop_roster(ucc_context_h context)
{
    tutti_list_for_each_safe(link, &process.rosters) {
        if (container_of(link, roster_t, link)->context == context) {
            tutti_list_remove(link);
            free(container_of(link, roster_t, link));
        }
    }
}

static void add_rank(roster_t *roster, const tutti_place_t *place)
{
    cores_rank_t *rank = &roster->ranks[roster->n_ranks++];

    *rank = (cores_rank_t){place->host, place->pid};
    memcpy(&rank->cpus, place->cpus, sizeof rank->cpus);
    for (const cores_rank_t *earlier = roster->ranks; earlier < rank; earlier++) {
        rank->thread += same_process(earlier, rank);
    }
}

static bool is_neighbour(const acquaintance_t *known, const tutti_peer_t *peer)
{
    return peer != known->self && !known->is_dead(peer) &&
           peer->place.machine == known->self->place.machine;
}

static roster_t *make_roster(const acquaintance_t *known)
{
    size_t room = 1;

    for (tutti_rank_t i = 0; i < known->n_peers; i++) {
        room += is_neighbour(known, known->peers[i]);
    }
    roster_t *roster = calloc(1, sizeof *roster + room * sizeof(cores_rank_t));
    if (!roster) {
        return NULL;
    }
    roster->context = known->context;
    add_rank(roster, &known->self->place);
    for (tutti_rank_t i = 0; i < known->n_peers; i++) {
        if (is_neighbour(known, known->peers[i])) {
            add_rank(roster, &known->peers[i]->place);
        }
    }
    return roster;
}

static void process_lock(void)
{
    pthread_mutex_lock(&process.lock);
}

static void process_unlock(void)
{
    pthread_mutex_unlock(&process.lock);
}

static __attribute__((constructor)) void own_cores_watch_forks(void)
{
    pthread_atfork(process_lock, process_unlock, process_unlock);
}

void own_cores_open(unsigned n_helpers)
{
    process_lock();
    process.n_helpers = n_helpers;
    process.most_local = process.largest_job = 1;
    place_helpers();
    process_unlock();
}

void own_cores_close(void)
{
    helpers_place(NULL, 0);
}

void own_cores_meet(const acquaintance_t *known)
{
    roster_t *roster = make_roster(known);

    process_lock();
    if (roster) {
        drop_roster(known->context);
        tutti_list_append(process.rosters.next, &roster->link);
        process.largest_job = size_max(process.largest_job, known->n_peers);
        place_helpers();
    } else {
        helpers_place(NULL, 0);
    }
    process_unlock();
}

void own_cores_forget(ucc_context_h context)
{
    process_lock();
    drop_roster(context);
    process_unlock();
}
