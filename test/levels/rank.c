/*
 * rank DIRECTORY COLLECTIVE:BYTES...
 *
 * One rank of a large job under ucc_run, bound to the described CPU of its number. It runs each
 * collective until the team is a busy one, checking every result, and logs the last call to the
 * file of that name in DIRECTORY. Finally it prints its number, its pid and its use of memory.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucc/api/uccx.h>
#include <unistd.h>

enum { SMALL_BYTES = 8192, SMALL_CALLS = 20, GUARD = 16 };

#define POISON 0xa5a5a5a5u

typedef struct {
    const char *name;
    ucc_coll_type_t type;
    bool src_blocks, dst_blocks;
} kind_t;

static const kind_t kinds[] = {
    {"allreduce", UCC_COLL_TYPE_ALLREDUCE, false, false},
    {"bcast", UCC_COLL_TYPE_BCAST, false, false},
    {"reduce", UCC_COLL_TYPE_REDUCE, false, false},
    {"allgather", UCC_COLL_TYPE_ALLGATHER, false, true},
    {"alltoall", UCC_COLL_TYPE_ALLTOALL, true, true},
    {"reduce_scatter", UCC_COLL_TYPE_REDUCE_SCATTER, true, false},
};

static ucc_team_h team;
static uint32_t rank, size;

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "rank %u: %s failed\n", rank, what);
        exit(1);
    }
}

/* Around the library, so that no record of one call is seen during another. */
static void meet(void)
{
    static atomic_uint *arrivals;
    static unsigned awaited;

    if (!arrivals) {
        int file = open("arrivals", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        require(ftruncate(file, sizeof *arrivals) == 0, "ftruncate");
        arrivals = mmap(NULL, sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        require(arrivals != MAP_FAILED, "mmap");
    }
    awaited += size;
    for (++*arrivals; *arrivals < awaited;) {
        usleep(10000);
    }
}

static uint32_t input(uint32_t owner, size_t index, unsigned call)
{
    return (owner + 1) * (uint32_t)(2 * index + 1) * 2654435761u + call;
}

static uint32_t expected(const kind_t *kind, size_t count, size_t index, uint32_t root,
                         unsigned call)
{
    size_t place = index % count + (kind->src_blocks ? rank * count : 0);

    if (kind->type == UCC_COLL_TYPE_BCAST) {
        return input(root, index, call);
    }
    if (kind->type == UCC_COLL_TYPE_REDUCE && rank != root) {
        return POISON;
    }
    return kind->dst_blocks ? input((uint32_t)(index / count), place, call)
                            : input(size * (size + 1) / 2 - 1, place, size * call);
}

static void run_checked(const kind_t *kind, size_t count, uint32_t root, unsigned call)
{
    size_t n_src = kind->src_blocks ? size * count : count;
    size_t n_dst = kind->dst_blocks ? size * count : count;
    uint32_t *src = malloc(n_src * sizeof *src), *dst = malloc((n_dst + GUARD) * sizeof *dst);

    require(src && dst, "malloc");
    memset(dst, (uint8_t)POISON, (n_dst + GUARD) * sizeof *dst);
    uint32_t *inputs = kind->type == UCC_COLL_TYPE_BCAST && rank == root ? dst : src;
    for (size_t i = 0; i < n_src; i++) {
        inputs[i] = input(rank, i, call);
    }
    ucc_coll_args_t args = {.coll_type = kind->type,
                            .src.info = {kind->type == UCC_COLL_TYPE_BCAST ? dst : src, n_src,
                                         UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST},
                            .dst.info = {dst, n_dst, UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST},
                            .op = UCC_OP_SUM,
                            .root = root};
    require(uccx_run(&args, team) == UCC_OK, kind->name);
    for (size_t i = 0; i < n_dst + GUARD; i++) {
        require(dst[i] == (i < n_dst ? expected(kind, count, i, root, call) : POISON),
                "the check of a result");
    }
    free(src);
    free(dst);
}

static void run_case(const char *text)
{
    size_t length = strcspn(text, ":");
    const kind_t *kind = kinds;

    while (strlen(kind->name) != length || strncmp(kind->name, text, length) != 0) {
        require(++kind < kinds + sizeof kinds / sizeof *kinds && text[length], text);
    }
    size_t count = strtoull(text + length + 1, NULL, 10) / sizeof(uint32_t);
    bool is_small = count * (kind->src_blocks || kind->dst_blocks ? size : 1) * 4 <= SMALL_BYTES;

    for (unsigned call = is_small ? SMALL_CALLS : 1; call > 0; call--) {
        run_checked(kind, count, call * 37 % size, call);
    }
    meet();
    setenv("TRAFFIC_LOG", text, 1);
    run_checked(kind, count, 0, 0);
    unsetenv("TRAFFIC_LOG");
    meet();
}

static long kib_of(const char *path, const char *field)
{
    char text[8192] = "";
    int file = open(path, O_RDONLY | O_CLOEXEC);

    require(read(file, text, sizeof text - 1) > 0 && strstr(text, field), path);
    close(file);
    return strtol(strstr(text, field) + strlen(field), NULL, 10);
}

int main(int argc, char **argv)
{
    const char *number = getenv("UCC_RANK");

    require(argc > 1 && number && chdir(argv[1]) == 0, "starting");
    setenv("UCC_SYNTHETIC_CPUS", number, 1);
    require(uccx_init(&team) == UCC_OK, "uccx_init");
    rank = uccx_team_rank(team);
    size = uccx_team_size(team);
    for (int i = 2; i < argc; i++) {
        run_case(argv[i]);
    }
    printf("%u %d %ld %ld\n", rank, getpid(), kib_of("/proc/self/status", "VmSize:"),
           kib_of("/proc/self/smaps_rollup", "\nPss:") + kib_of("/proc/self/status", "VmPTE:"));
    fflush(stdout);
    meet();
    return uccx_finalize(team) != UCC_OK;
}
