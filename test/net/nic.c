/* NIC choice on small machines, which are described in a short form:
 *
 *     P package, H host bridge, S switch, each followed by its contents in brackets
 *     G GPU, R RDMA device, E Ethernet device
 *
 * Devices are numbered from 0 by kind: rdma0, ether0. Package p has CPU p alone. */
#include "topo/nic.h"
#include "harness/harness.h"
#include "topo/gpu.h"

#if HAVE_HWLOC

typedef struct {
    FILE *xml;
    unsigned packages, buses, devices, n_gpus;
    uint32_t gpus[16];
    nic_list_t nics;
    unsigned n_by_kind[2];
} machine_t;

static const char *sets(unsigned mask)
{
    return test_format("cpuset='%#x' complete_cpuset='%#x' nodeset='%#x' complete_nodeset='%#x'",
                       mask, mask, mask, mask);
}

static void write_device(machine_t *machine, char kind, unsigned bus)
{
    unsigned device = machine->devices++;
    fprintf(machine->xml,
            "<object type='PCIDev' pci_busid='0000:%02x:%02x.0' pci_type='%s [0000:0000] 00'>\n",
            bus, device, kind == 'G' ? "0302 [10de:2330]" : "0200 [15b3:1021]");
    if (kind == 'G') {
        machine->gpus[machine->n_gpus++] = gpu_address(0, bus, device);
    } else {
        bool rdma = kind == 'R';
        const char *name = test_format("%s%u", rdma ? "rdma" : "ether", machine->n_by_kind[rdma]++);
        nic_list_add(&machine->nics, name, rdma);
        fprintf(machine->xml, "<object type='OSDev' name='%s' osdev_type='%d'/>\n", name,
                rdma ? 3 : 2);
    }
    fprintf(machine->xml, "</object>\n");
}

static const char *write_parts(machine_t *machine, const char *shape, unsigned bus)
{
    for (char kind; (kind = *shape) && kind != ')'; shape++) {
        if (kind == 'P') {
            unsigned index = machine->packages++;
            const char *own = sets(1u << index);
            fprintf(machine->xml,
                    "<object type='Package' os_index='%u' %s>\n<object type='NUMANode' "
                    "os_index='%u' %s/>\n<object type='PU' os_index='%u' %s/>\n",
                    index, own, index, own, index, own);
        } else if (kind == 'H' || kind == 'S') {
            machine->buses++;
            fprintf(
                machine->xml,
                "<object type='Bridge' bridge_type='%d-1' depth='0' bridge_pci='0000:[%02x-%02x]'",
                kind == 'S', machine->buses, machine->buses);
            fprintf(machine->xml, kind == 'S' ? " pci_busid='0000:%02x:%02x.0'>\n" : ">\n", bus,
                    machine->devices++);
        } else {
            write_device(machine, kind, bus);
            continue;
        }
        shape = write_parts(machine, shape + 2, machine->buses);
        fprintf(machine->xml, "</object>\n");
    }
    return shape;
}

static void machine_install(const char *shape, machine_t *machine)
{
    char *text;
    size_t length;
    *machine = (machine_t){.xml = open_memstream(&text, &length)};
    fprintf(machine->xml,
            "<?xml version='1.0' encoding='UTF-8'?>\n<!DOCTYPE topology SYSTEM 'hwloc2.dtd'>\n"
            "<topology version='2.0'>\n<object type='Machine' os_index='0' %s>\n",
            sets((1u << test_count(shape, "P")) - 1));
    write_parts(machine, shape, 0);
    fprintf(machine->xml, "</object>\n</topology>\n");
    fclose(machine->xml);
    for (char *quote = text; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    test_write_file("machine.xml", text);
    free(text);
    setenv("HWLOC_XMLFILE", "machine.xml", 1);
}

/* Ranks are a GPU's digit, a or b for the CPUs of a package, or u for unbound and no GPU. */
static const char *choices(const char *shape, nic_select_t select, const char *ranks)
{
    static machine_t machine;
    machine_install(shape, &machine);
    tutti_place_t places[32] = {0};
    const tutti_place_t *by_rank[32];
    unsigned size = strlen(ranks);
    for (unsigned i = 0; i < size; i++) {
        places[i].gpu = ranks[i] <= '9' ? machine.gpus[ranks[i] - '0'] : GPU_NONE;
        places[i].cpus[0] = ranks[i] == 'u' ? 3 : ranks[i] == 'b' ? 2 : 1;
        by_rank[i] = &places[i];
    }
    const char *text = "";
    for (unsigned i = 0; i < size; i++) {
        nic_choice_t choice;
        nic_choose(&machine.nics, &(nic_users_t){select, by_rank, i, size}, &choice);
        const char *name = choice.index < 0 ? "-" : machine.nics.nics[choice.index].name;
        text = test_format("%s%s%s", text, i ? " " : "", name[0] == 'r' ? name + 4 : name);
    }
    return text;
}

#define CHECK_AUTO(shape, ranks, want) CHECK_STREQ(choices(shape, NIC_SELECT_AUTO, ranks), want)

TEST(nic, nearest_by_bus_transitions)
{
    CHECK_AUTO("P(H(R))P(H(R)H(RS(R)S(GR)))", "0", "4");
    CHECK_AUTO("P(H(R))P(H(R)H(S(R)S(G)))", "0", "2");
    CHECK_AUTO("P(H(R))P(H(R)H(S(G)))", "0", "1");
    CHECK_AUTO("P(H(R)H(E))P(H(G))", "0", "0");
    CHECK_AUTO("P(H(S(S(R)S(GR))))", "0", "1");
}

TEST(nic, depth_is_no_distance)
{
    CHECK_AUTO("P(H(R)H(GS(S(S(R)))))", "0", "1");
    CHECK_AUTO("P(H(G)H(R)H(S(S(R))))", "00", "0 1");
    CHECK_AUTO("P(H(RGR))", "00", "0 1");
}

TEST(nic, rdma_beats_nearer_ethernet)
{
    CHECK_AUTO("P(H(S(GE)))P(H(R))", "0", "0");
    CHECK_AUTO("P(H(E))P(H(GE))", "0", "ether1");
}

TEST(nic, spreads_over_gpus_and_their_ranks)
{
    CHECK_AUTO("P(H(GGRR))", "01", "0 1");
    CHECK_AUTO("P(H(GGRR))", "0011", "0 1 1 0");
    CHECK_AUTO("P(H(GGRR))", "0101", "0 1 1 0");
    CHECK_AUTO("P(H(GGRR))", "11", "0 1");
    CHECK_AUTO("P(H(GGGRR))", "012", "0 1 0");
    CHECK_AUTO("P(H(GGGGRR))", "02", "0 1");
    CHECK_AUTO("P(H(S(GRRRR)S(GR)))", "001000", "0 1 4 2 3 0");
    CHECK_AUTO("P(H(G)H(GR)H(R))", "01", "1 0");
}

TEST(nic, without_a_gpu_goes_by_the_binding)
{
    CHECK_AUTO("P(H(RR))P(H(R))", "baab", "2 0 1 2");
    CHECK_AUTO("P(H(RR))P(H(R))", "uuuu", "0 1 2 0");
}

TEST(nic, the_setting_says_what_to_be_near)
{
    const char *shape = "P(H(R))P(H(GR))";
    CHECK_STREQ(choices(shape, NIC_SELECT_AUTO, "0a"), "1 0");
    CHECK_STREQ(choices(shape, NIC_SELECT_GPU, "0a"), "1 1");
    CHECK_STREQ(choices(shape, NIC_SELECT_CPU, "0a"), "0 0");
    CHECK_STREQ(choices(shape, NIC_SELECT_NONE, "0a"), "- -");
}

TEST(nic, without_pci_data_deals_rdma_devices_only)
{
    static machine_t machine;
    machine_install("P()", &machine);
    const tutti_place_t place = {.cpus = {1}}, *places[] = {&place, &place, &place};
    nic_choice_t choice;
    nic_list_add(&machine.nics, "docker0", false);
    nic_list_add(&machine.nics, "tun0", false);
    nic_choose(&machine.nics, &(nic_users_t){NIC_SELECT_AUTO, places, 0, 3}, &choice);
    CHECK_EQ(choice.index, -1);
    nic_list_add(&machine.nics, "mlx5_0", true);
    nic_list_add(&machine.nics, "mlx5_1", true);
    for (unsigned rank = 0; rank < 3; rank++) {
        nic_choose(&machine.nics, &(nic_users_t){NIC_SELECT_AUTO, places, rank, 3}, &choice);
        CHECK_EQ(choice.index, 2 + rank % 2);
        CHECK_CONTAINS(choice.reason, "round-robin");
    }
}

static const char *report_of(const char *shape)
{
    static machine_t machine;
    machine_install(shape, &machine);
    test_output_t result = TEST_RUN("ucc_info", "--nics");
    CHECK_EQ(result.status, 0);
    return result.out;
}

TEST(nic, report)
{
    CHECK_STREQ(report_of("P(H(S(GR)G))P(H(G))"),
                "0000:02:02.0 rdma0 RDMA, on the same PCI switch (1 equally near)\n"
                "0000:01:04.0 rdma0 RDMA, under the same host bridge (1 equally near)\n"
                "0000:03:06.0 rdma0 RDMA, across packages (1 equally near)\n");
    CHECK_STREQ(report_of("P(H(G))"), "0000:01:01.0 none no RDMA or PCI network device\n");
    CHECK_CONTAINS(report_of("P(H(R))"), "no GPU");
}

#endif

TEST(nic, device_lists)
{
    CHECK(nic_is_named("mlx5_0:1, eth0", "mlx5_0"));
    CHECK(nic_is_named("mlx5_0:1, eth0", "eth0"));
    CHECK(!nic_is_named("mlx5_10:1,eth0,", "mlx5_1"));
    CHECK(!nic_is_named("mlx5_0:1", "1"));
    CHECK(!nic_is_named("", "eth0"));
}
