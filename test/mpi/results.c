/* The same programs give the same results with the interposer and without. */
#include "mpi/checks.h"

static int n_cases(void)
{
    return test_is_long() ? 16000 : 480;
}

static test_output_t run_cases(mpi_t mpi, const char *preload, const char *prefix,
                               const char *types, int cases)
{
    return LAUNCH(mpi, preload, "./program", test_format("%d", 1 + mpi), test_format("%d", cases),
                  prefix, types, preload ? NULL : "blocking");
}

/*
 * Of the MPIs, only Open MPI's plainest algorithms are right whenever ranks use different datatypes
 * for the same data, so those are the reference for all.
 */
static void write_reference(mpi_t seed_of, int cases)
{
    build_program(SYSTEM_OPEN_MPI, "differential.c", NULL, NULL);
    setenv("OMPI_MCA_coll", "^tuned,han", 1);
    succeeded(LAUNCH(SYSTEM_OPEN_MPI, NULL, "./program", test_format("%d", 1 + seed_of),
                     test_format("%d", cases), "reference", "mixed", "blocking"));
    unsetenv("OMPI_MCA_coll");
}

void check_mixed_datatypes(mpi_t mpi, const char *flag)
{
    write_reference(mpi, n_cases());
    build_program(mpi, "differential.c", flag, NULL);
    expect_all_served(succeeded(run_cases(mpi, interposer_for(mpi), "tutti", "mixed", n_cases())),
                      n_cases());
    expect_same_results("tutti", "reference", n_cases());
}

/* Fewer cases, since an MPI that spins takes a time slice for each. */
void check_with_and_without(mpi_t mpi)
{
    int cases = n_cases() / 3 / 16 * 16;

    succeeded(run_cases(mpi, NULL, "own", "alike", cases));
    expect_all_served(succeeded(run_cases(mpi, interposer_for(mpi), "tutti", "alike", cases)),
                      cases);
    expect_same_results("tutti", "own", cases);
}

const char *check_between_hosts(mpi_t mpi, const char *transports)
{
    enum { CASES = 160 };

    write_reference(mpi, CASES);
    build_program(mpi, "differential.c", NULL, NULL);
    setenv("UCC_TLS", transports, 1);
    const char *log =
        succeeded(LAUNCH(mpi, interposer_for(mpi), ON_TWO_HOSTS, "./program",
                         test_format("%d", 1 + mpi), test_format("%d", CASES), "tutti", "mixed"));
    expect_same_results("tutti", "reference", CASES);
    return log;
}

void check_fortran(mpi_t mpi, const char *const *bindings)
{
    bool has_persistent = mpi != SYSTEM_OPEN_MPI;

    for (const char *const *binding = bindings; *binding; binding++) {
        test_note("%s", *binding);
        build_program(mpi, "differential.F90", *binding, has_persistent ? "-DPERSISTENT" : NULL);
        if (binding == bindings) {
            succeeded(LAUNCH(mpi, NULL, "./program", "own"));
        }
        expect_all_served(succeeded(LAUNCH(mpi, interposer_for(mpi), "./program", "tutti")),
                          has_persistent ? 48 : 45);
        expect_same_results("tutti", "own", has_persistent ? 33 : 27);
    }
}
