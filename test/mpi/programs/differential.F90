! Runs seeded collectives through one of Fortran's three bindings, and writes every result to the
! file PREFIX.RANK. The files must not depend on who ran the collectives.
!   differential PREFIX
! Define MPIF_H, USE_MPI or USE_MPI_F08, and PERSISTENT where the MPI has persistent collectives.

#ifdef USE_MPI_F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

module binding
#if defined USE_MPI_F08
    use mpi_f08
#elif defined USE_MPI
    use mpi
#endif
    implicit none
#ifdef MPIF_H
    include 'mpif.h'
#endif
contains
    ! Appends digits: a pair is a number, and ten to the power of its length.
    subroutine append(left, right, count, datatype)
#ifdef USE_MPI_F08
        use iso_c_binding
        type(c_ptr), value :: left, right
        integer :: count
        integer, pointer :: a(:, :), b(:, :)
        type(MPI_Datatype) :: datatype
        call c_f_pointer(left, a, [2, count])
        call c_f_pointer(right, b, [2, count])
        b(1, :) = a(1, :)*b(2, :) + b(1, :)
        b(2, :) = a(2, :)*b(2, :)
#else
        integer :: count, datatype, left(2, count), right(2, count)
        right(1, :) = left(1, :)*right(2, :) + right(1, :)
        right(2, :) = left(2, :)*right(2, :)
#endif
    end subroutine
end module

program differential
    use binding
    implicit none
    integer, parameter :: most = 64
    integer, asynchronous :: in(most), out(most)
    integer :: me, ranks, error, round, i, n, root, state, counts(8), places(8), byte_places(8)
    double precision :: reals(2, 4), best(2, 4)
    integer(1) :: bytes(4)
    real(selected_real_kind(12, 99)) :: kinded(4)
    logical :: truths(most), verdicts(most)
    character(200) :: prefix, path
    HANDLE(MPI_Comm) :: comm
    HANDLE(MPI_Datatype) :: strided, kinded_type, types(8)
    HANDLE(MPI_Op) :: appending
    HANDLE(MPI_Request) :: requests(2)

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, me, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    call get_command_argument(1, prefix)
    write (path, '(a, ".", i0)') trim(prefix), me
    open (10, file=path)
    call MPI_Op_create(append, .false., appending, error)
    call MPI_Type_vector(2, 1, 2, MPI_INTEGER, strided, error)
    call MPI_Type_commit(strided, error)
    call MPI_Type_create_f90_real(12, 99, kinded_type, error)
    state = me + 1

    do round = 1, 3
        call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., comm, error)
        n = 1 + mod(round*5, 4)
        root = mod(round, ranks)
        do i = 1, ranks
            counts(i) = n
            places(i) = (ranks - i)*(n + 1)
            byte_places(i) = 4*places(i)
            types(i) = MPI_INTEGER
        end do

        call refill()
        call MPI_Ialltoallw(in, counts, byte_places, types, out, counts, byte_places, types, comm, &
                            requests(1), error)
        call MPI_Ibarrier(comm, requests(2), error)
        call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
        call show()
        call MPI_Igatherv(in, n, MPI_INTEGER, out, counts, places, MPI_INTEGER, root, comm, &
                          requests(1), error)
        call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)
        call show()
        call MPI_Allreduce(in, out, n, MPI_INTEGER, MPI_SUM, comm, error)
        call MPI_Allreduce(MPI_IN_PLACE, out, n + 1, MPI_INTEGER, MPI_MAX, comm, error)
        call show()
        call MPI_Allgather(in, n, strided, out, n, strided, comm, error)
        call show()
        call MPI_Scan(in, out, n, MPI_INTEGER, MPI_PROD, comm, error)
        call show()
        call MPI_Neighbor_alltoall(in, n, MPI_INTEGER, out, n, MPI_INTEGER, comm, error)
        call show()
        in(2::2) = 10
        call MPI_Allreduce(in, out, n, MPI_2INTEGER, appending, comm, error)
        call show()

        truths = in > 2
        call MPI_Allreduce(truths, verdicts, most, MPI_LOGICAL, MPI_LAND, comm, error)
        reals(1, :) = in(1:4)/2
        reals(2, :) = me
        call MPI_Allreduce(reals, best, 4, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, comm, error)
        call MPI_Allreduce(MPI_IN_PLACE, reals, 8, MPI_DOUBLE_PRECISION, MPI_SUM, comm, error)
        write (10, *) verdicts, best, reals
        bytes = int(in(1:4), 1)
        call MPI_Allreduce(MPI_IN_PLACE, bytes, 4, MPI_INTEGER1, MPI_BXOR, comm, error)
        kinded = in(1:4)
        call MPI_Allreduce(MPI_IN_PLACE, kinded, 4, kinded_type, MPI_SUM, comm, error)
        write (10, *) bytes, kinded
#ifdef PERSISTENT
        call MPI_Alltoallw_init(in, counts, byte_places, types, out, counts, byte_places, types, &
                                comm, MPI_INFO_NULL, requests(1), error)
        do i = 1, 2
            call MPI_Start(requests(1), error)
            call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)
            call show()
        end do
        call MPI_Request_free(requests(1), error)
#endif
        call MPI_Barrier(comm, error)
        call MPI_Comm_free(comm, error)
    end do

    call MPI_Type_free(strided, error)
    call MPI_Op_free(appending, error)
    close (10)
    call MPI_Finalize(error)
contains
    subroutine refill()
        integer :: j
        do j = 1, most
            state = mod(state*75 + 74, 65537)
            in(j) = mod(state, 9) + 1
        end do
        out = -7
    end subroutine

    subroutine show()
        write (10, *) out
        call refill()
    end subroutine
end program
