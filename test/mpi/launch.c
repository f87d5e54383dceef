#include "mpi/launch.h"

#include <limits.h>
#include <unistd.h>

typedef struct {
    const char *words[48];
    int count;
} command_t;

#define ADD(command, ...) add_words(command, (const char *const[]){__VA_ARGS__, NULL})

const char second_host_script[] =
    "[ \"${OMPI_COMM_WORLD_RANK-$PMI_RANK}\" != 2 ] ||"
    " set -- unshare --uts sh -c 'hostname far && exec \"$@\"' sh \"$@\"; exec \"$@\"";

static void add_words(command_t *command, const char *const *words)
{
    for (; *words; words++) {
        CHECK(command->count + 1 < (int)TEST_LENGTH(command->words));
        command->words[command->count++] = *words;
    }
}

static const char *in_peer(mpi_t mpi, const char *relative)
{
    return test_peer_path(mpi == OPEN_MPI_5  ? "ompi"
                          : mpi == INTEL_MPI ? "impi"
                                             : "mpich",
                          relative);
}

static const char *system_tool(mpi_t mpi, const char *tool)
{
    const char *path =
        test_format("/usr/bin/%s.%s", tool, mpi == SYSTEM_OPEN_MPI ? "openmpi" : "mpich");

    if (access(path, X_OK) != 0) {
        test_skip("%s is missing; config/need-packages test installs it", path);
    }
    return path;
}

const char *succeeded(test_output_t result)
{
    CHECKF(result.status == 0, "status %d:\n%s%s", result.status, result.out, result.err);
    return result.err;
}

/* Intel's package has no headers, and takes MPICH's. */
static void add_peer_flags(command_t *command, mpi_t mpi, bool is_fortran)
{
    const char *lib = in_peer(mpi, "lib");

    ADD(command, "-I", in_peer(mpi == INTEL_MPI ? MPICH_5 : mpi, "include"), "-I", lib, "-L", lib,
        test_format("-Wl,-rpath,%s", lib));
    if (is_fortran && mpi == OPEN_MPI_5) {
        ADD(command, "-lmpi_usempif08", "-lmpi_usempi_ignore_tkr", "-lmpi_mpifh");
    } else if (is_fortran) {
        ADD(command, "-lmpifort");
    }
    if (mpi == MPICH_ABI) {
        ADD(command, "-DMPI_ABI");
    }
    ADD(command, mpi == MPICH_ABI ? "-lmpi_abi" : "-lmpi");
}

void build_program(mpi_t mpi, const char *source, const char *flag, const char *other_flag)
{
    bool is_fortran = strstr(source, ".F90"), is_system = mpi <= SYSTEM_MPICH;
    bool is_cxx = strstr(source, ".cc");
    const char *wrapper = is_fortran ? "mpif90" : is_cxx ? "mpicxx" : "mpicc";
    const char *compiler = is_fortran ? "gfortran" : is_cxx ? "c++" : "cc";
    command_t command = {0};

    ADD(&command, is_system ? system_tool(mpi, wrapper) : compiler, "-w",
        is_fortran ? "-fallow-argument-mismatch" : "-pthread", "-o", "program",
        test_source_path(test_format("test/mpi/programs/%s", source)), flag, other_flag);
    if (!is_system) {
        add_peer_flags(&command, mpi, is_fortran);
    }
    succeeded(test_run(command.words));
}

static const char *build_abi_interposer(void)
{
    static const char script[] =
        "mkdir -p abi/tutti && cc=\"cc -shared -fPIC -fvisibility=hidden -D_GNU_SOURCE\""
        " && $cc -DFOR_MPI_ABI -o abi/libtutti_mpi_abi.so \"$1\"/bindings/mpi/loader/*.c"
        " -I\"$1\"/bindings"
        " && $cc -DFOR_MPI_ABI -DMPI_ABI -I\"$1\"/bindings -I\"$1\"/src -I\"$2\" -Wl,-rpath,\"$3\""
        " -o abi/tutti/libtutti_interposer_mpi_abi.so \"$1\"/bindings/mpi/interposer/*.c"
        " \"$3\"/libucc.so";

    succeeded(TEST_RUN("sh", "-c", script, "sh", test_source_path("."),
                       in_peer(MPICH_ABI, "include"), test_build_path("lib")));
    return realpath("abi/libtutti_mpi_abi.so", NULL);
}

const char *interposer_for(mpi_t mpi)
{
    const char *family = mpi == SYSTEM_OPEN_MPI || mpi == OPEN_MPI_5 ? "openmpi"
                         : mpi == MPICH_ABI                          ? "mpi_abi"
                                                                     : "mpich";
    const char *path = test_build_path(test_format("lib/libtutti_%s.so", family));

    if (access(path, F_OK) == 0) {
        return path;
    }
    if (mpi != MPICH_ABI) {
        test_skip("this build has no %s", path);
    }
    return build_abi_interposer();
}

/* The runtime has to be loaded first. MPI's leaks are its own, as is a read in MPICH's start-up. */
static const char *after_sanitizer(const char *preload)
{
    const char *runtime = TEST_RUN("cc", "-print-file-name=libasan.so").out;

    test_write_file("theirs", "interceptor_via_fun:MPIDI_UCX_comm_addr_exchange\n"
                              "interceptor_via_lib:libmpich.so\n");
    setenv("ASAN_OPTIONS", "detect_leaks=0:protect_shadow_gap=0:suppressions=theirs", 1);
    return test_format("%.*s:%s", (int)strcspn(runtime, "\n"), runtime, preload);
}

static void add_launcher(command_t *command, mpi_t mpi)
{
    if (mpi == INTEL_MPI) {
        setenv("I_MPI_ROOT", in_peer(mpi, "."), 1);
        setenv("I_MPI_FABRICS", "shm", 1);
        ADD(command, in_peer(mpi, "bin/mpiexec.hydra"), "-hosts", "127.0.0.1");
        return;
    }
    ADD(command, mpi <= SYSTEM_MPICH ? system_tool(mpi, "mpiexec") : in_peer(mpi, "bin/mpiexec"));
    if (mpi == SYSTEM_OPEN_MPI || mpi == OPEN_MPI_5) {
        ADD(command, "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca",
            "mpi_yield_when_idle", "1");
    }
}

test_output_t launch(mpi_t mpi, const char *preload, const char *const *words)
{
    command_t command = {0};

    setenv("TMPDIR", getcwd((char[PATH_MAX]){0}, PATH_MAX), 1);
    add_launcher(&command, mpi);
    for (; words[0][0] == '-'; words += 2) {
        ADD(&command, words[0], words[1]);
    }
    ADD(&command, "-n", test_format("%d", RANKS));
    if (preload) {
        ADD(&command, "env", "UCC_STATS=y",
            test_format("LD_PRELOAD=%s", test_is_sanitized() ? after_sanitizer(preload) : preload));
    }
    add_words(&command, words);
    return test_run(command.words);
}

void expect_all_served(const char *log, long at_least)
{
    int n_reports = 0, rank;
    long served, calls;

    for (const char *line = log; (line = strstr(line, "tutti mpi: ")); line++) {
        if (sscanf(line, "tutti mpi: rank %d served %ld of %ld", &rank, &served, &calls) == 3) {
            CHECKF(served == calls && served >= at_least, "too few were served:\n%s", log);
            n_reports++;
        }
    }
    CHECKF(n_reports == RANKS, "%d ranks reported:\n%s", n_reports, log);
}

void expect_same_results(const char *first, const char *second, int lines)
{
    for (int rank = 0; rank < RANKS; rank++) {
        const char *path = test_format("%s.%d", first, rank);
        succeeded(TEST_RUN("diff", path, test_format("%s.%d", second, rank)));
        CHECK_EQ(test_count(test_read_file(path), "\n"), lines);
    }
}
