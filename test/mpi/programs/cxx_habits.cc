/* What C++ programs do: MPI lives in a static object, and its errors become exceptions. */
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <mpi.h>
#include <stdexcept>
#include <string>

namespace
{

int me, size;

void expect(bool condition, const char *what)
{
    if (!condition) {
        std::fprintf(stderr, "rank %d: wrong %s\n", me, what);
        std::_Exit(1);
    }
}

void sum_complex_numbers()
{
    std::complex<double> mine(me, 1), sum(-7, -7);

    MPI_Allreduce(&mine, &sum, 1, MPI_CXX_DOUBLE_COMPLEX, MPI_SUM, MPI_COMM_WORLD);
    expect(sum == std::complex<double>(size * (size - 1) / 2.0, size), "sum");
}

struct Environment {
    Environment()
    {
        MPI_Init(nullptr, nullptr);
        MPI_Comm_rank(MPI_COMM_WORLD, &me);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
    }
    ~Environment()
    {
        sum_complex_numbers();
        MPI_Finalize();
        std::puts("all right");
    }
} environment;

void throw_error(MPI_Comm *, int *code, ...)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;

    MPI_Error_string(*code, text, &length);
    throw std::runtime_error(text);
}

/* The exception passes through the interposer, which must go on working. */
void catch_a_mismatch()
{
    int numbers[2] = {};
    std::string caught;
    MPI_Errhandler handler;
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(throw_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    try {
        MPI_Allreduce(MPI_IN_PLACE, numbers, me ? 1 : 2, MPI_INT, MPI_SUM, comm);
    } catch (const std::runtime_error &error) {
        caught = error.what();
    }
    expect(caught.find("the count differs") != std::string::npos, "exception");
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}

} // namespace

int main()
{
    sum_complex_numbers();
    catch_a_mismatch();
}
