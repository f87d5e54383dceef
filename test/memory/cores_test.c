/* Which cores are a rank's own, on machines that are only described. */
#include "harness/harness.h"
#include "topo/cores.h"

#include <limits.h>

#define MOST_RANKS 8

/* Eight cores. The second hardware thread of core c is CPU c + 8. */
static cores_machine_t machine_with_quota(unsigned quota)
{
    cores_machine_t machine = {.quota = quota};

    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        machine.core_of[cpu] = cpu < 16 ? cpu % 8 : cpu;
    }
    return machine;
}

static cores_rank_t rank_on(int32_t pid, unsigned mask)
{
    cores_rank_t rank = {.host = 1, .pid = pid};

    for (unsigned cpu = 0; cpu < 16; cpu++) {
        if (mask >> cpu & 1) {
            CPU_SET(cpu, &rank.cpus);
        }
    }
    return rank;
}

static unsigned mask_of(const cpu_set_t *cpus)
{
    unsigned mask = 0;

    for (unsigned cpu = 0; cpu < 16; cpu++) {
        mask |= (unsigned)CPU_ISSET(cpu, cpus) << cpu;
    }
    return mask;
}

/* The groups of the first rank, as masks. */
static const char *groups_of(unsigned quota, unsigned limit, const cores_rank_t *ranks,
                             unsigned n_ranks)
{
    cores_machine_t machine = machine_with_quota(quota);
    cpu_set_t groups[16];
    const char *text = "";
    unsigned n_groups = cores_divide(&machine, ranks, n_ranks, 0, groups, limit);

    for (unsigned i = 0; i < n_groups; i++) {
        text = test_format("%s%s%04x", text, i ? " " : "", mask_of(&groups[i]));
    }
    return text;
}

#define GROUPS_WITHIN(quota, limit, ...)                                                           \
    groups_of(quota, limit, (cores_rank_t[]){__VA_ARGS__},                                         \
              TEST_LENGTH(((cores_rank_t[]){__VA_ARGS__})))
#define GROUPS(...) GROUPS_WITHIN(UINT_MAX, 16, __VA_ARGS__)

TEST(cores, a_bound_rank_has_a_group_for_each_core)
{
    CHECK_STREQ(GROUPS(rank_on(1, 0x0f0f), rank_on(2, 0xf0f0)), "0101 0202 0404 0808");
    CHECK_STREQ(GROUPS(rank_on(1, 0x0003), rank_on(2, 0x000c)), "0001 0002");
    CHECK_STREQ(GROUPS(rank_on(1, 0x0101), rank_on(2, 0x0202)), "0101");
    CHECK_STREQ(GROUPS_WITHIN(UINT_MAX, 2, rank_on(1, 0xffff)), "0f0f f0f0");
}

TEST(cores, a_core_that_another_rank_may_use_is_left_alone)
{
    CHECK_STREQ(GROUPS(rank_on(1, 0x00ff), rank_on(2, 0xff00)), "");
    CHECK_STREQ(GROUPS(rank_on(1, 0x000f), rank_on(2, 0x0c00)), "0001 0002");
    CHECK_STREQ(GROUPS(rank_on(1, 0x0f0f), rank_on(2, 0xffff)), "");
}

TEST(cores, unbound_ranks_get_equal_shares)
{
    CHECK_STREQ(GROUPS(rank_on(1, 0xffff), rank_on(2, 0xffff), rank_on(3, 0xffff)), "0101 0202");
    CHECK_STREQ(GROUPS(rank_on(3, 0xffff), rank_on(2, 0xffff), rank_on(1, 0xffff)), "1010 2020");
    CHECK_STREQ(GROUPS(rank_on(1, 0x0101), rank_on(2, 0x0101)), "");
}

TEST(cores, ranks_of_one_process_have_none)
{
    CHECK_STREQ(GROUPS(rank_on(1, 0x0f0f), rank_on(1, 0xf0f0)), "");
}

TEST(cores, the_ranks_of_a_container_share_its_quota)
{
    cores_rank_t elsewhere = rank_on(1, 0xffff);

    elsewhere.host = 2;
    CHECK_STREQ(GROUPS_WITHIN(5, 16, rank_on(1, 0xffff), rank_on(2, 0xffff)), "0303 0c0c");
    CHECK_STREQ(GROUPS_WITHIN(2, 16, rank_on(1, 0xffff), elsewhere), "0303 0c0c");
    CHECK_STREQ(GROUPS_WITHIN(1, 16, rank_on(1, 0xffff), rank_on(2, 0xffff)), "");
}

TEST(cores, no_core_is_ever_given_twice)
{
    static const unsigned masks[] = {0xffff, 0x0f0f, 0xf0f0, 0x00ff, 0x0303, 0x3c00, 0x8080};
    cores_machine_t machine = machine_with_quota(UINT_MAX);
    unsigned seed = 1, n_given = 0;

    for (unsigned trial = 0; trial < 500; trial++) {
        unsigned n_ranks = 1 + rand_r(&seed) % MOST_RANKS, taken = 0;
        cores_rank_t ranks[MOST_RANKS];
        for (unsigned i = 0; i < n_ranks; i++) {
            ranks[i] = rank_on((int32_t)(i * 5 % 8), masks[rand_r(&seed) % (1 + trial % 7)]);
        }
        for (unsigned self = 0; self < n_ranks; self++) {
            cpu_set_t groups[16];
            for (unsigned i = cores_divide(&machine, ranks, n_ranks, self, groups, 3); i-- > 0;) {
                unsigned cpus = mask_of(&groups[i]), cores = (cpus | cpus >> 8) & 0xff;
                CHECKF(cpus && !(cpus & ~mask_of(&ranks[self].cpus)) && !(cores & taken),
                       "trial %u gives rank %u the CPUs %04x", trial, self, cpus);
                taken |= cores;
                n_given++;
            }
        }
    }
    CHECK(n_given > 500);
}

static void describe(const char *directory, const char *name, const char *text)
{
    CHECK_EQ(TEST_RUN("mkdir", "-p", directory).status, 0);
    test_write_file(test_format("%s/%s", directory, name), text);
}

static unsigned detected_quota(void)
{
    cores_machine_t machine;

    cores_detect(".", &machine);
    return machine.quota;
}

TEST(cores, quotas_are_read_from_both_kinds_of_cgroup)
{
    CHECK_EQ(detected_quota(), UINT_MAX);
    describe("proc/self", "cgroup", "0::/pod/box\n");
    describe("sys/fs/cgroup/pod/box", "cpu.max", "max 100000\n");
    CHECK_EQ(detected_quota(), UINT_MAX);
    describe("sys/fs/cgroup/pod", "cpu.max", "650000 100000\n");
    CHECK_EQ(detected_quota(), 6);
    describe("sys/fs/cgroup", "cpu.max", "50000 100000\n");
    CHECK_EQ(detected_quota(), 0);

    describe("proc/self", "cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/docker/box\n");
    describe("sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "-1\n");
    describe("sys/fs/cgroup/cpu", "cpu.cfs_period_us", "50000\n");
    CHECK_EQ(detected_quota(), UINT_MAX);
    describe("sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "200000\n");
    CHECK_EQ(detected_quota(), 4);
}

TEST(cores, hardware_threads_are_read_from_sysfs)
{
    cores_machine_t machine;

    describe("sys/devices/system/cpu", "online", "0,2-5\n");
    describe("sys/devices/system/cpu/cpu3/topology", "thread_siblings_list", "2-3\n");
    describe("sys/devices/system/cpu/cpu5/topology", "thread_siblings_list", "0,5\n");
    cores_detect(".", &machine);
    CHECK_EQ(machine.core_of[3], 2);
    CHECK_EQ(machine.core_of[4], 4);
    CHECK_EQ(machine.core_of[5], 0);
    describe("sys/devices/system/cpu", "online", "0-1151\n");
    CHECK_EQ(detected_quota(), 0);
}
