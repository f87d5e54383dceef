#include "faults/faults.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>

static bool is_any(const char *name)
{
    return true;
}

/* The library's own sockets are all closed on exec. */
static bool is_foreign_connection(const char *name)
{
    int fd = (int)strtol(name, NULL, 10), listens = 1;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    return !listens && !(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

static long count_entries(const char *path, bool (*counts)(const char *name))
{
    DIR *directory = opendir(path);
    CHECK(directory);
    long count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        count += counts(entry->d_name);
    }
    closedir(directory);
    return count;
}

static long count_shared_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    long count = 0;
    for (char rights[8]; fscanf(maps, "%*s %7s%*[^\n]", rights) == 1;) {
        count += rights[3] == 's';
    }
    fclose(maps);
    return count;
}

usage_t usage_now(void)
{
    /* The text of a failed dlopen is kept until it has been fetched, and then asked for again. */
    while (dlerror()) {
    }
    usage_t usage = {.descriptors = count_entries("/proc/self/fd", is_any),
                     .foreign_connections = count_entries("/proc/self/fd", is_foreign_connection),
                     .threads = count_entries("/proc/self/task", is_any),
                     .shared_mappings = count_shared_mappings()};
    fault_count_heap(&usage.heap_blocks, &usage.heap_bytes);
    return usage;
}

void usage_check(usage_t before, bool with_heap)
{
    /* A thread that has been joined stays listed for a moment. */
    for (int tries = 0; tries < 1000 && count_entries("/proc/self/task", is_any) > before.threads;
         tries++) {
        test_sleep(0.001);
    }
    usage_t after = usage_now();
    CHECK_EQ(after.descriptors, before.descriptors);
    CHECK_EQ(after.threads, before.threads);
    CHECK_EQ(after.shared_mappings, before.shared_mappings);
    if (with_heap && !test_is_sanitized()) {
        CHECK_EQ(after.heap_blocks, before.heap_blocks);
        /* The allocator does not always round a size up alike. */
        CHECKF(after.heap_bytes - before.heap_bytes < 1024, "the heap grew by %ld bytes",
               after.heap_bytes - before.heap_bytes);
    }
}

ucc_status_t team_make(const test_rank_t *self, ucc_context_h context, bool by_map,
                       ucc_team_h *team)
{
    ucc_team_params_t params = {
        .mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE |
                (by_map ? UCC_TEAM_PARAM_FIELD_EP_MAP : UCC_TEAM_PARAM_FIELD_OOB),
        .ep = self->rank,
        .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
        .ep_map = {.type = UCC_EP_MAP_FULL, .ep_num = self->size},
        .oob = self->oob,
    };
    ucc_status_t status = ucc_team_create_post(&context, 1, &params, team);
    if (status != UCC_OK) {
        return status;
    }
    while ((status = ucc_team_create_test(*team)) == UCC_INPROGRESS) {
        ucc_context_progress(context);
    }
    if (status != UCC_OK) {
        team_end(context, *team);
    }
    return status;
}

void team_end(ucc_context_h context, ucc_team_h team)
{
    ucc_status_t status;
    while ((status = ucc_team_destroy(team)) == UCC_INPROGRESS) {
        ucc_context_progress(context);
    }
    CHECK_OK(status);
}

ucc_status_t team_sum(ucc_team_h team, int count)
{
    static int32_t src[SUM_MAX_COUNT], dst[SUM_MAX_COUNT + 1];
    int rank = (int)uccx_team_rank(team), size = (int)uccx_team_size(team);
    for (int i = 0; i < count; i++) {
        src[i] = i * size + rank;
    }
    memset(dst, 0xff, (count + 1) * sizeof(dst[0]));
    ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .op = UCC_OP_SUM,
                            .src.info = {src, count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                            .dst.info = {dst, count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST}};
    ucc_status_t status = uccx_run(&args, team);
    for (int i = 0; status == UCC_OK && i < count; i++) {
        CHECK_EQ(dst[i], i * size * size + size * (size - 1) / 2);
    }
    CHECK_EQ(dst[count], -1);
    return status;
}
