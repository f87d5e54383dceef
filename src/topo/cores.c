#include "topo/cores.h"

#include "utils/file.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The file's first two numbers. Where there is none, as for "max", the result is 0. */
static void read_numbers(const char *directory, const char *name, long long numbers[2])
{
    char path[2 * PATH_MAX], text[64], *end;

    snprintf(path, sizeof path, "%s/%s", directory, name);
    file_read_text(path, text, sizeof text);
    numbers[0] = strtoll(text, &end, 10);
    numbers[1] = strtoll(end, NULL, 10);
}

static unsigned read_quota(const char *directory, bool unified)
{
    long long quota[2], period[2];

    read_numbers(directory, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (!unified) {
        read_numbers(directory, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? size_min(quota[0] / quota[1], UINT_MAX) : UINT_MAX;
}

/* Any ancestor may set a limit, and a container sees its own group as the top one. */
static unsigned least_quota(const char *root, bool unified, char *group)
{
    unsigned quota = UINT_MAX;
    char directory[PATH_MAX];

    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(directory, sizeof directory, "%s/sys/fs/cgroup%s%s", root, unified ? "" : "/cpu",
                 group);
        quota = size_min(quota, read_quota(directory, unified));
    }
    return quota;
}

static unsigned find_quota(const char *root)
{
    char path[PATH_MAX], text[8192], *rest = text;
    unsigned quota = UINT_MAX;

    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    file_read_text(path, text, sizeof text);
    for (char *line; (line = strsep(&rest, "\n"));) { /* number:controllers:group */
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        for (const char *name; line && (name = strsep(&controllers, ","));) {
            if (!*name || strcmp(name, "cpu") == 0) {
                quota = size_min(quota, least_quota(root, !*name, line));
            }
        }
    }
    return quota;
}

void cores_detect(const char *root, cores_machine_t *machine)
{
    char path[PATH_MAX], text[256];

    snprintf(path, sizeof path, "%s/sys/devices/system/cpu/online", root);
    file_read_text(path, text, sizeof text);
    const char *last = text + strlen(text);
    while (last > text && !strchr(",-", last[-1])) {
        last--;
    }
    unsigned long highest = strtoul(last, NULL, 10);

    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        machine->core_of[cpu] = cpu;
        if (cpu <= highest) {
            snprintf(path, sizeof path,
                     "%s/sys/devices/system/cpu/cpu%u/topology/thread_siblings_list", root, cpu);
            bool known = file_read_text(path, text, sizeof text);
            machine->core_of[cpu] = known ? size_min(strtoul(text, NULL, 10), cpu) : cpu;
        }
    }
    /* Ranks' masks wrap around at that many CPUs, so that none is known to be anyone's own. */
    machine->quota = highest < CPU_SETSIZE ? find_quota(root) : 0;
}

static cpu_set_t cores_under(const cores_machine_t *machine, const cpu_set_t *cpus)
{
    cpu_set_t cores;

    CPU_ZERO(&cores);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, cpus)) {
            CPU_SET(machine->core_of[cpu], &cores);
        }
    }
    return cores;
}

static bool precedes(const cores_rank_t *a, const cores_rank_t *b)
{
    return a->host != b->host ? a->host < b->host : a->pid < b->pid;
}

unsigned cores_divide(const cores_machine_t *machine, const cores_rank_t *ranks, unsigned n_ranks,
                      unsigned self, cpu_set_t *groups, unsigned limit)
{
    const cores_rank_t *own = &ranks[self];
    unsigned sharers = 1, turn = 0, under_quota = 1;
    cpu_set_t foreign;

    CPU_ZERO(&foreign);
    for (const cores_rank_t *other = ranks; other < ranks + n_ranks; other++) {
        if (other == own) {
            continue;
        }
        if (other->host == own->host && other->pid == own->pid) {
            return 0; /* a process's helpers serve any of its threads */
        }
        under_quota += other->host == own->host;
        if (CPU_EQUAL(&other->cpus, &own->cpus)) {
            sharers++;
            turn += precedes(other, own);
        } else {
            CPU_OR(&foreign, &foreign, &other->cpus);
        }
    }

    cpu_set_t allowed = cores_under(machine, &own->cpus), taken = cores_under(machine, &foreign);
    uint16_t position[CPU_SETSIZE]; /* of a core among the free ones */
    unsigned n_free = 0;
    for (unsigned core = 0; core < CPU_SETSIZE; core++) {
        bool is_free = CPU_ISSET(core, &allowed) && !CPU_ISSET(core, &taken);
        position[core] = is_free ? n_free++ : UINT16_MAX;
    }

    unsigned share = n_free / sharers;
    unsigned n_groups = size_min(size_min(share, machine->quota / under_quota), limit);
    memset(groups, 0, n_groups * sizeof *groups);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE && n_groups > 0; cpu++) {
        unsigned in_share = position[machine->core_of[cpu]] - turn * share;
        if (CPU_ISSET(cpu, &own->cpus) && in_share < share) {
            CPU_SET(cpu, &groups[in_share * n_groups / share]);
        }
    }
    return n_groups;
}
