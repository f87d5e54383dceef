/* Finds the program's MPI, and routes the entry points to the interposer or straight to it. */
#include "loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *file_name, *title;
} family_t;

static const family_t open_mpi = {"openmpi", "Open MPI"},
                      mpich = {"mpich", "an MPI of the MPICH family"},
                      mpi_abi = {"mpi_abi", "the MPI 5 ABI"};

#if defined FOR_OPENMPI
static const family_t *const own_family = &open_mpi;
#elif defined FOR_MPICH
static const family_t *const own_family = &mpich;
#else
static const family_t *const own_family = &mpi_abi;
#endif

static const char *const entry_names[] = {ENTRY_POINTS(ENTRY_NAME)};

/* Every MPI has it, and it is not intercepted. */
#define LANDMARK "PMPI_Comm_rank"

static struct link_map *own_link_map(void)
{
    struct link_map *map = NULL;
    Dl_info where;

    dladdr1(entry_names, &where, (void **)&map, RTLD_DL_LINKMAP);
    return map;
}

/* Python and the like load their MPI privately, where only a search of all libraries finds it. */
static void *find_landmark(void)
{
    void *landmark = dlsym(RTLD_DEFAULT, LANDMARK);

    for (const struct link_map *map = own_link_map(); map && !landmark; map = map->l_next) {
        void *library = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (library) {
            landmark = dlsym(library, LANDMARK);
            dlclose(library);
        }
    }
    return landmark;
}

/* Makes the program's MPI visible to the interposer. NULL if it is of no known family. */
static const family_t *expose_mpi(void)
{
    void *landmark = find_landmark();
    Dl_info where;

    if (!landmark || !dladdr(landmark, &where)) {
        return NULL;
    }
    void *library = dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    if (!library) {
        return NULL;
    }
    if (strstr(basename(where.dli_fname), "libmpi_abi")) {
        return &mpi_abi;
    }
    if (dlsym(library, "ompi_mpi_comm_world")) {
        return &open_mpi;
    }
    return dlsym(library, "MPIR_Dup_fn") ? &mpich : NULL;
}

static void *load_interposer(const family_t *family)
{
    char directory[PATH_MAX], path[PATH_MAX + 64];

    if (!family) {
        fprintf(stderr,
                "tutti: libtutti_%s.so is for %s, and does not know this program's MPI; "
                "the program runs without Tutti\n",
                own_family->file_name, own_family->title);
        return NULL;
    }
    if (family != own_family) {
        fprintf(stderr,
                "tutti: libtutti_%s.so is for %s, but this program uses %s, so it runs "
                "without Tutti; preload libtutti_%s.so instead\n",
                own_family->file_name, own_family->title, family->title, family->file_name);
        return NULL;
    }
    dlinfo(own_link_map(), RTLD_DI_ORIGIN, directory);
    snprintf(path, sizeof path, "%s/tutti/libtutti_interposer_%s.so", directory, family->file_name);
    void *interposer = dlopen(path, RTLD_NOW);
    if (!interposer) {
        fprintf(stderr, "tutti: %s; the program runs without Tutti\n", dlerror());
    }
    return interposer;
}

static function_t find(void *library, const char *prefix, const char *name)
{
    char symbol[80];

    snprintf(symbol, sizeof symbol, "%s%s", prefix, name);
    return (function_t)dlsym(library, symbol);
}

static void missing_function(void)
{
    fputs("tutti: the program called an MPI function that its MPI library does not have\n", stderr);
    abort();
}

/* Open MPI 4 has the persistent collectives as MPIX_ functions. */
static function_t find_in_mpi(const char *name)
{
    function_t function = find(RTLD_NEXT, "P", name);
    return function ? function : find(RTLD_NEXT, "PMPIX", name + strlen("MPI"));
}

static atomic_bool resolved;

static void resolve(void)
{
    void *interposer = load_interposer(expose_mpi());
    function_t *next = interposer ? dlsym(interposer, NEXT_TABLE_SYMBOL) : NULL;

    for (unsigned i = 0; i < N_ENTRY_POINTS; i++) {
        function_t function = find_in_mpi(entry_names[i]);
        routes.mpi[i] = function ? function : missing_function;
        if (next) {
            next[i] = routes.mpi[i];
        }
    }
    for (unsigned i = 0; i < N_ENTRY_POINTS; i++) {
        const char *name = entry_names[i];
        function_t from_c = next ? find(interposer, "tutti_", name) : find(RTLD_NEXT, "", name);
        function_t from_fortran = next ? find(interposer, "tutti_fortran_", name) : routes.mpi[i];

        from_c = from_c ? from_c : routes.mpi[i];
        routes.from_fortran[i] = from_fortran ? from_fortran : from_c;
        __atomic_store_n(&routes.from_c[i], from_c, __ATOMIC_RELEASE);
    }
    dlerror(); /* the program's next look must not find our failed look-ups */
    resolved = true;
}

void routes_resolve(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!resolved) {
        pthread_once(&once, resolve);
    }
}
