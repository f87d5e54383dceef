/* Simulated hosts. The test's process holds a bridge in a private network namespace; each host is a
 * set of namespaces, kept alive by an idle process and joined to the bridge by a veth pair. */
#include "harness/internal.h"

#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t keepers[TEST_MAX_RANKS], bridge_owner;
static int host_count;

static void pin_interface(const char *name)
{
    static const char *const variables[] = {"UCX_NET_DEVICES", "FI_TCP_IFACE", "FI_SOCKETS_IFACE",
                                            "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"};
    for (size_t i = 0; i < TEST_LENGTH(variables); i++) {
        setenv(variables[i], name, 1);
    }
}

static void loopback_up(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK_SYSCALL(ioctl(fd, SIOCSIFFLAGS, &request));
    close(fd);
}

/* Without the right to make a namespace, the variables alone keep traffic on loopback. */
void network_isolate(void)
{
    pin_interface("lo");
    if (unshare(CLONE_NEWNET) == 0) {
        loopback_up();
    }
}

static void enter_namespace(pid_t owner, const char *kind)
{
    int fd = open(test_format("/proc/%d/ns/%s", owner, kind), O_RDONLY);
    CHECK_SYSCALL(fd);
    CHECK_SYSCALL(setns(fd, 0));
    close(fd);
}

/* Runs ip(8) commands, one a line, in the network namespace of `owner`. */
static void ip_batch(pid_t owner, const char *commands)
{
    pid_t pid = fork_tied();
    if (pid == 0) {
        int script = capture_open();
        dprintf(script, "%s\n", commands);
        lseek(script, 0, SEEK_SET);
        dup2(script, STDIN_FILENO);
        enter_namespace(owner, "net");
        execlp("ip", "ip", "-batch", "-", NULL);
        _exit(EXIT_SKIPPED);
    }
    int status;
    CHECK_SYSCALL(waitpid(pid, &status, 0));
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
        test_skip("simulated hosts need ip, from iproute2");
    }
    CHECKF(status == 0, "ip failed on:\n%s", commands);
}

static void enter_private_network(void)
{
    uid_t user = geteuid();
    gid_t group = getegid();
    if (unshare(CLONE_NEWNET) != 0) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
            test_skip("simulated hosts need root or user namespaces: %s", strerror(errno));
        }
        test_write_file("/proc/self/setgroups", "deny");
        test_write_file("/proc/self/uid_map", test_format("0 %u 1", user));
        test_write_file("/proc/self/gid_map", test_format("0 %u 1", group));
    }
    /* Some systems grant a user namespace, but no rights in it. */
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0) {
        test_skip("simulated hosts need a mount namespace: %s", strerror(errno));
    }
    loopback_up();
}

static void become_host(const test_job_t *job, int host)
{
    CHECK_SYSCALL(unshare(CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS));
    loopback_up();
    /* A fresh sysfs lists this namespace's interfaces. */
    CHECK_SYSCALL(mount("sysfs", "/sys", "sysfs", MS_RDONLY, NULL));
    const char *size = job->shm_bytes ? test_format("size=%zu", job->shm_bytes) : "";
    CHECK_SYSCALL(mount("tmpfs", "/dev/shm", "tmpfs", 0, size));
    if (!job->same_host_name) {
        const char *name = test_format("host%d", host), *boot_id = "/dev/shm/boot_id";
        CHECK_SYSCALL(sethostname(name, strlen(name)));
        test_write_file(boot_id, test_format("%08x-0000-4000-8000-%012x\n", host + 1, getpid()));
        CHECK_SYSCALL(mount(boot_id, "/proc/sys/kernel/random/boot_id", NULL, MS_BIND, NULL));
        CHECK_SYSCALL(unlink(boot_id));
    }
}

static pid_t keeper_start(const test_job_t *job, int host)
{
    int ready[2];
    char byte = 0;
    CHECK_SYSCALL(pipe(ready));
    pid_t pid = fork_tied();
    if (pid == 0) {
        become_host(job, host);
        CHECK_SYSCALL(write(ready[1], &byte, 1));
        for (;;) {
            pause();
        }
    }
    close(ready[1]);
    CHECKF(read(ready[0], &byte, 1) == 1, "host %d did not start", host);
    close(ready[0]);
    return pid;
}

void hosts_create(const test_job_t *job)
{
    CHECK(job->hosts <= TEST_MAX_RANKS);
    while (host_count > 0) {
        kill(keepers[--host_count], SIGKILL);
        waitpid(keepers[host_count], NULL, 0);
    }
    enter_private_network();
    bridge_owner = getpid();
    const char *wiring = "link add switch up type bridge";
    for (int host = 0; host < job->hosts; host++) {
        keepers[host_count++] = keeper_start(job, host);
        wiring = test_format("%s\nlink add port%d up master switch type veth peer eth0 netns %d",
                             wiring, host, keepers[host]);
    }
    ip_batch(bridge_owner, wiring);
    for (int host = 0; host < job->hosts; host++) {
        ip_batch(keepers[host], test_format("link set eth0 addrgenmode none\n"
                                            "address add 10.77.0.%d/24 dev eth0\n"
                                            "link set eth0 up",
                                            host + 1));
    }
    /* The kernel marks a link as running a little later, and transports skip one that is not. */
    for (int host = 0; host < job->hosts; host++) {
        const char *state =
            test_format("/proc/%d/root/sys/class/net/eth0/operstate", keepers[host]);
        while (strcmp(test_read_file(state), "up\n") != 0) {
            test_sleep(0.002);
        }
    }
}

void hosts_enter(int host)
{
    static const char *const kinds[] = {"net", "uts", "ipc", "mnt"};
    char directory[PATH_MAX];
    CHECK(host >= 0 && host < host_count);
    CHECK(getcwd(directory, sizeof(directory)));
    CHECK_SYSCALL(unshare(CLONE_FS));
    /* Entering a mount namespace leaves any chroot, so the keeper's root is taken up afterwards. */
    int root = open(test_format("/proc/%d/root", keepers[host]), O_PATH);
    CHECK_SYSCALL(root);
    for (size_t i = 0; i < TEST_LENGTH(kinds); i++) {
        enter_namespace(keepers[host], kinds[i]);
    }
    CHECK_SYSCALL(fchdir(root));
    CHECK_SYSCALL(chroot("."));
    CHECK_SYSCALL(chdir(directory));
    close(root);
    pin_interface("eth0");
}

uint64_t test_link_bytes_sent(int host)
{
    const char *path =
        test_format("/proc/%d/root/sys/class/net/eth0/statistics/tx_bytes", keepers[host]);
    return strtoull(test_read_file(path), NULL, 10);
}

void test_link_cut(int host)
{
    ip_batch(bridge_owner, test_format("link set port%d nomaster", host));
}

void test_link_restore(int host)
{
    ip_batch(bridge_owner, test_format("link set port%d master switch", host));
}
