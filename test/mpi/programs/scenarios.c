/*
 * MPI programs that need more than right sums: progress, requests, errors and lifetimes.
 *   scenarios NAME...
 * Each rank prints "all right" at the end. They take 3 ranks or more.
 */
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define HAS_SESSIONS
#else
#include <mpi-ext.h>
#define MPI_Allreduce_init MPIX_Allreduce_init
#define MPI_Neighbor_allgather_init MPIX_Neighbor_allgather_init
#endif

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define EXPECT(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

enum { LARGE = 1 << 20, POISON = -7 }; /* LARGE ints take many steps on any transport */

static int me, size, sum_of_ranks;

static void fail(int line, const char *condition)
{
    fprintf(stderr, "rank %d, line %d: not %s\n", me, line, condition);
    exit(1);
}

static int *numbers(int count)
{
    int *vector = malloc(count * sizeof *vector);

    for (int i = 0; i < count; i++) {
        vector[i] = i + me;
    }
    return vector;
}

static void expect_sums(int *vector, int count)
{
    for (int i = 0; i < count; i++) {
        EXPECT(vector[i] == i * size + sum_of_ranks);
    }
    free(vector);
}

static int *start_sum(int count, MPI_Comm comm, MPI_Request *request)
{
    int *vector = numbers(count);

    MPI_Iallreduce(MPI_IN_PLACE, vector, count, MPI_INT, MPI_SUM, comm, request);
    return vector;
}

static void check_sum(MPI_Comm comm)
{
    int *vector = numbers(3);

    EXPECT(MPI_Allreduce(MPI_IN_PLACE, vector, 3, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
    expect_sums(vector, 3);
}

static MPI_Comm duplicate(void)
{
    MPI_Comm comm;

    MPI_Comm_dup(WORLD, &comm);
    return comm;
}

/* ---- Arguments ---- */

/* Not strictly legal, but common: a receiver's counts are upper bounds. */
static void roomy_counts(void)
{
    int mine[2] = {me, me + 10}, all[4 * 8], back[4], counts[8], places[8];

    for (int i = 0; i < 4 * 8; i++) {
        all[i] = back[i % 4] = POISON;
        counts[i / 4] = 4;
        places[i / 4] = i / 4 * 4;
    }
    MPI_Gatherv(mine, 2, MPI_INT, all, counts, places, MPI_INT, 0, WORLD);
    for (int i = 0; me == 0 && i < size; i++) {
        EXPECT(all[4 * i] == i && all[4 * i + 1] == i + 10 && all[4 * i + 2] == POISON);
        counts[i] = 2;
    }
    MPI_Scatterv(all, counts, places, MPI_INT, back, 4, MPI_INT, 0, WORLD);
    EXPECT(back[0] == me && back[1] == me + 10 && back[2] == POISON);
}

static void negative_displacements(void)
{
    int all[16] = {0}, counts[8], places[8], mine = me + 1;

    for (int i = 0; i < size; i++) {
        counts[i] = 1;
        places[i] = -i;
    }
    MPI_Allgatherv(&mine, 1, MPI_INT, all + 8, counts, places, MPI_INT, WORLD);
    for (int i = 0; i < size; i++) {
        EXPECT(all[8 - i] == i + 1);
    }
}

/* MPI does not promise it, but mpi4py's own tests count on it. */
static void reduce_scatter_keeps_the_rest(void)
{
    for (int count = 1; count < LARGE / 8; count *= 300) {
        int *vector = numbers(count * size);

        MPI_Reduce_scatter_block(MPI_IN_PLACE, vector, count, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < count * size; i++) {
            EXPECT(vector[i] == (i < count ? (me * count + i) * size + sum_of_ranks : i + me));
        }
        free(vector);
    }
}

/* In a periodic dimension of one or two, both neighbours are the same rank. */
static void doubled_neighbors(void)
{
    int out[4], in[4] = {POISON, POISON, POISON, POISON};
    MPI_Comm ring;

    MPI_Cart_create(WORLD, 2, (int[]){2, 1}, (int[]){1, 1}, 0, &ring);
    if (ring == MPI_COMM_NULL) {
        return;
    }
    for (int i = 0; i < 4; i++) {
        out[i] = 10 * me + i;
    }
    MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, ring);
    for (int i = 0; i < 4; i++) {
        EXPECT(in[i] == 10 * (i < 2 ? 1 - me : me) + (i ^ 1));
    }
    MPI_Comm_free(&ring);
}

/* Only the MPI knows the sign of MPI_CHAR. Intel MPI gives the maximum of these reals. */
static void unusual_reductions(void)
{
    char letters[2] = {me + 1, 2 * me};
    double reals[2] = {me, -me};
    short shorts[2] = {300 + me, -me};
    MPI_Datatype real, complex, integer;
    MPI_Request request;

    MPI_Allreduce(MPI_IN_PLACE, letters, 2, MPI_CHAR, MPI_SUM, WORLD);
    EXPECT(letters[0] == sum_of_ranks + size && letters[1] == 2 * sum_of_ranks);
    MPI_Type_create_f90_real(15, 300, &real);
    MPI_Iscan(MPI_IN_PLACE, reals, 2, real, MPI_MIN, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(reals[0] == 0 && reals[1] == -me);
    MPI_Type_create_f90_complex(15, 300, &complex);
    MPI_Allreduce(MPI_IN_PLACE, reals, 1, complex, MPI_SUM, WORLD);
    EXPECT(reals[0] == 0 && reals[1] == -sum_of_ranks);
    MPI_Type_create_f90_integer(4, &integer);
    MPI_Allreduce(MPI_IN_PLACE, shorts, 2, integer, MPI_MIN, WORLD);
    EXPECT(shorts[0] == 300 && shorts[1] == 1 - size);
}

/* ---- Progress ---- */

static void mpi_moves_during_a_collective(void)
{
    for (int derived = 0; derived < 2; derived++) {
        int *vector = numbers(LARGE), flag = me;
        MPI_Request request = MPI_REQUEST_NULL;

        if (me == 0) {
            MPI_Irecv(vector, LARGE, MPI_INT, 1, 0, WORLD, &request);
        }
        MPI_Barrier(WORLD);
        if (me == 1) {
            MPI_Ssend(vector, LARGE, MPI_INT, 0, 0, WORLD);
        }
        if (derived) {
            MPI_Scan(MPI_IN_PLACE, &flag, 1, MPI_INT, MPI_MAX, WORLD);
        }
        MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EXPECT(me != 0 || vector[LARGE - 1] == LARGE);
        free(vector);
    }
}

static void block_in_mpi(int call, bool is_blocked)
{
    MPI_Message message;
    MPI_Status status;
    MPI_Comm comm;
    int token = 5;

    if (call == 0) { /* not intercepted */
        comm = duplicate();
        MPI_Comm_free(&comm);
    } else if (me > 1) {
        return;
    } else if (call == 1) {
        MPI_Sendrecv(&me, 1, MPI_INT, 1 - me, 0, &token, 1, MPI_INT, 1 - me, 0, WORLD, &status);
        EXPECT(token == 1 - me && status.MPI_SOURCE == 1 - me);
    } else if (is_blocked == (call == 2)) {
        MPI_Ssend(&token, 1, MPI_INT, 1 - me, 3, WORLD);
    } else if (call == 3) {
        MPI_Mprobe(1 - me, 3, WORLD, &message, &status);
        MPI_Mrecv(&token, 1, MPI_INT, &message, &status);
    } else {
        if (call == 4) {
            MPI_Probe(1 - me, 3, WORLD, &status);
        }
        MPI_Recv(&token, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        EXPECT(status.MPI_TAG == 3 && status.MPI_SOURCE == 1 - me);
    }
}

/* Rank 0 gets out of each call only after the others have ended the collective. */
static void a_collective_moves_during_mpi(void)
{
    for (int call = 0; call < 6; call++) {
        MPI_Comm fresh = duplicate();
        MPI_Request request;
        int *vector = start_sum(LARGE, fresh, &request);

        if (me != 0) {
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        block_in_mpi(call, me == 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_sums(vector, LARGE);
        MPI_Comm_free(&fresh);
    }
}

/* ---- Requests ---- */

enum { N_COMPLETERS = 9 };

/* Completes up to 4 requests in one way. Returns the first error, from a status if it is there. */
static int complete_with(int way, int count, MPI_Request *requests)
{
    int error = MPI_SUCCESS;

    for (int left = count; left > 0; sched_yield()) {
        int done = 1, index, indices[4], result;
        MPI_Status statuses[4];
        MPI_Request *next = &requests[count - left];

        if (way == 8) {
            MPI_Request_get_status(*next, &done, MPI_STATUS_IGNORE);
        }
        result = way == 0   ? MPI_Test(next, &done, statuses)
                 : way == 1 ? MPI_Testany(count, requests, &index, &done, statuses)
                 : way == 2 ? MPI_Testsome(count, requests, &done, indices, statuses)
                 : way == 3 ? MPI_Testall(count, requests, &done, statuses)
                 : way == 4 ? MPI_Waitall(count, requests, statuses)
                 : way == 5 ? MPI_Waitsome(count, requests, &done, indices, statuses)
                 : way == 6 ? MPI_Waitany(count, requests, &index, statuses)
                 : done     ? MPI_Wait(next, statuses)
                            : MPI_SUCCESS;
        done *= way == 3 || way == 4 ? count : 1;
        EXPECT((result == MPI_ERR_IN_STATUS) == (result != MPI_SUCCESS && way >= 2 && way <= 5));
        for (int i = 0; result == MPI_ERR_IN_STATUS && i < done; i++) {
            result = statuses[i].MPI_ERROR == MPI_SUCCESS ? result : statuses[i].MPI_ERROR;
        }
        error = error == MPI_SUCCESS ? result : error;
        left -= done;
    }
    return error;
}

static void mixed_requests(void)
{
    int mine = 0, sum, token;
    MPI_Request requests[4];

    MPI_Allreduce_init(&mine, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[3]);
    for (int way = 0; way < N_COMPLETERS; way++) {
        mine = me + way;
        sum = token = POISON;
        MPI_Irecv(&token, 1, MPI_INT, (me + 1) % size, 0, WORLD, &requests[0]);
        int *vector = start_sum(50000, WORLD, &requests[1]);
        MPI_Isend(&me, 1, MPI_INT, (me + size - 1) % size, 0, WORLD, &requests[2]);
        MPI_Startall(1, &requests[3]);
        EXPECT(complete_with(way, 4, requests) == MPI_SUCCESS);
        EXPECT(token == (me + 1) % size && sum == sum_of_ranks + way * size);
        EXPECT(requests[1] == MPI_REQUEST_NULL && requests[3] != MPI_REQUEST_NULL);
        expect_sums(vector, 50000);
    }
    MPI_Wait(&requests[3], MPI_STATUS_IGNORE);
    MPI_Request_free(&requests[3]);
    EXPECT(requests[3] == MPI_REQUEST_NULL);
}

/* Twin communicators have their first collectives, and twin requests their starts, in any order. */
static void any_order(void)
{
    int in[2] = {me, 100 * me}, out[2], around[2][2];
    MPI_Request requests[2];
    MPI_Comm twins[2], ring;

    for (int how = 0; how < 2; how++) {
        for (int i = 0; i < 2; i++) {
            requests[i] = MPI_REQUEST_NULL;
            how ? MPI_Comm_idup(WORLD, &twins[i], &requests[i])
                : MPI_Comm_split(WORLD, 0, me, &twins[i]);
        }
        MPI_Wait(&requests[me % 2], MPI_STATUS_IGNORE);
        MPI_Wait(&requests[1 - me % 2], MPI_STATUS_IGNORE);
        for (int n = 0, i = me % 2; n < 2; n++, i = 1 - i) {
            MPI_Iallreduce(&in[i], &out[i], 1, MPI_INT, MPI_SUM, twins[i], &requests[i]);
        }
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        EXPECT(out[0] == sum_of_ranks && out[1] == 100 * sum_of_ranks);
        MPI_Comm_free(&twins[0]);
        MPI_Comm_free(&twins[1]);
    }
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    for (int i = 0; i < 2; i++) {
        MPI_Neighbor_allgather_init(&in[i], 1, MPI_INT, around[i], 1, MPI_INT, ring, MPI_INFO_NULL,
                                    &requests[i]);
    }
    MPI_Start(&requests[me % 2]);
    MPI_Start(&requests[1 - me % 2]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    EXPECT(around[0][1] == (me + 1) % size && around[1][1] == 100 * around[0][1]);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    MPI_Comm_free(&ring);
}

/* So many that some of their names agree in any dozen bits. */
static void many_twins(void)
{
    enum { COUNT = 200 };
    MPI_Request requests[COUNT];
    MPI_Comm twins[COUNT];
    int *vector = numbers(COUNT);

    for (int i = 0; i < COUNT; i++) {
        MPI_Comm_idup(WORLD, &twins[i], &requests[i]);
        complete_with(0, 1, &requests[i]);
    }
    for (int n = 0; n < COUNT; n++) {
        int i = me % 2 ? COUNT - 1 - n : n;
        MPI_Iallreduce(MPI_IN_PLACE, &vector[i], 1, MPI_INT, MPI_SUM, twins[i], &requests[i]);
    }
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    expect_sums(vector, COUNT);
    for (int i = 0; i < COUNT; i++) {
        MPI_Comm_free(&twins[i]);
    }
}

/* These have no parent that all of their ranks have called on. */
static void communicators_of_groups(void)
{
    MPI_Comm half, inter, made[3];
    MPI_Request requests[3];
    MPI_Group group;
    int *vector = numbers(3);

    MPI_Comm_split(WORLD, me % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - me % 2, 0, &inter);
    MPI_Intercomm_merge(inter, me % 2, &made[0]);
    MPI_Comm_group(WORLD, &group);
    MPI_Comm_create_group(WORLD, group, 0, &made[1]);
    MPI_Comm_create_group(WORLD, group, 0, &made[2]);
    for (int n = 0, i = me % 3; n < 3; n++, i = (i + 1) % 3) {
        MPI_Iallreduce(MPI_IN_PLACE, &vector[i], 1, MPI_INT, MPI_SUM, made[i], &requests[i]);
    }
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    expect_sums(vector, 3);
    for (int i = 0; i < 3; i++) {
        MPI_Comm_free(&made[i]);
    }
    MPI_Group_free(&group);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

static void many_outstanding(void)
{
    enum { COUNT = 2000 };
    MPI_Request *requests = calloc(COUNT, sizeof *requests);
    int *vector = numbers(COUNT);

    for (int i = 0; i < COUNT; i++) {
        MPI_Iallreduce(MPI_IN_PLACE, &vector[i], 1, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    }
    MPI_Wait(&requests[COUNT - 1], MPI_STATUS_IGNORE);
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
    expect_sums(vector, COUNT);
    free(requests);
}

/* ---- Lifetimes ---- */

static int types_deleted;

static int count_deletion(MPI_Datatype type, int key, void *value, void *state)
{
    types_deleted++;
    return MPI_SUCCESS;
}

/* On (number, a gap, ten to the power of its length). */
static void append_digits(void *left, void *right, int *count, MPI_Datatype *type)
{
    int *a = left, *b = right;

    EXPECT(types_deleted == 0);
    for (int i = 0; i < *count; i++, a += 3, b += 3) {
        b[0] += a[0] * b[2];
        b[2] *= a[2];
    }
}

static void freed_while_pending(void)
{
    int mine[3] = {me + 1, 0, 10}, all[3] = {POISON, POISON, POISON}, expected = 0, key;
    MPI_Comm comm = duplicate();
    MPI_Request request;
    MPI_Datatype pair;
    MPI_Op append;

    MPI_Type_vector(2, 1, 2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Type_set_attr(pair, key, NULL);
    MPI_Op_create(append_digits, 0, &append);
    if (me > 0) {
        MPI_Barrier(WORLD);
    }
    MPI_Iallreduce(mine, all, 1, pair, append, comm, &request);
    MPI_Type_free(&pair);
    MPI_Op_free(&append);
    MPI_Comm_free(&comm);
    EXPECT(pair == MPI_DATATYPE_NULL && append == MPI_OP_NULL);
    if (me == 0) {
        MPI_Barrier(WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < size; i++) {
        expected = expected * 10 + i + 1;
    }
    EXPECT(all[0] == expected && all[1] == POISON && types_deleted == 1);
    MPI_Type_free_keyval(&key);
}

static void communicators_stay_flat(void)
{
    enum { WARM_UP = 200, ROUNDS = 2000, BYTES_PER_ROUND = 100 };
    size_t before = 0;

    for (int round = 0; round < WARM_UP + ROUNDS; round++) {
        MPI_Request request;
        MPI_Comm comm;

        before = round == WARM_UP ? mallinfo2().uordblks : before;
        MPI_Comm_idup(WORLD, &comm, &request);
        complete_with(0, 1, &request);
        if (round % 4) {
            check_sum(comm);
        }
        MPI_Comm_free(&comm);
    }
    EXPECT(mallinfo2().uordblks <= before + ROUNDS * BYTES_PER_ROUND);
}

static int sum_in_finalize(MPI_Comm self, int key, void *value, void *state)
{
    check_sum(WORLD);
    return MPI_SUCCESS;
}

static void collective_in_finalize(void)
{
    int key;

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_in_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

/* ---- Threads ---- */

static void *sum_repeatedly(void *comm)
{
    for (int round = 0; round < 40; round++) {
        MPI_Request request;
        int count = round % 8 ? 5 : 50000, *vector = start_sum(count, *(MPI_Comm *)comm, &request);

        if (round % 2) {
            check_sum(*(MPI_Comm *)comm);
        }
        EXPECT(complete_with(round % N_COMPLETERS, 1, &request) == MPI_SUCCESS);
        expect_sums(vector, count);
        check_sum(*(MPI_Comm *)comm);
    }
    return NULL;
}

static void threads(void)
{
    pthread_t workers[3];
    MPI_Comm comms[3];

    for (int i = 0; i < 3; i++) {
        comms[i] = duplicate();
    }
    for (int i = 0; i < 3; i++) {
        pthread_create(&workers[i], NULL, sum_repeatedly, &comms[(i + me) % 3]);
    }
    for (int i = 0; i < 3; i++) {
        pthread_join(workers[i], NULL);
    }
    for (int i = 0; i < 3; i++) {
        MPI_Comm_free(&comms[i]);
    }
}

/* ---- Calls that are left to the MPI ---- */

static void left_to_mpi(void)
{
    int side = me % 2, sum = POISON, class;
    MPI_Comm half, inter, merged;
    MPI_Request request;

    MPI_Comm_split(WORLD, side, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - side, 0, &inter);
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, inter);
    EXPECT(sum == (size + side) / 2);
    PMPI_Intercomm_merge(inter, side, &merged); /* which the interposer does not see */
    for (int round = 0; round < 2; round++) {
        int *vector = start_sum(3, merged, &request);
        check_sum(merged);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_sums(vector, 3);
    }
    MPI_Comm_set_errhandler(merged, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Bcast(&sum, 1, MPI_INT, size, merged), &class);
    EXPECT(class == MPI_ERR_ROOT);
    MPI_Error_class(MPI_Bcast(&sum, -1, MPI_INT, 0, merged), &class);
    EXPECT(class == MPI_ERR_COUNT);
    MPI_Error_class(MPI_Allreduce(&(float){1}, &sum, 1, MPI_FLOAT, MPI_BAND, merged), &class);
    EXPECT(class == MPI_ERR_OP);
    check_sum(merged);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

/* Ranks 0 and 1 share a host in every test. */
static void within_a_host(void)
{
    int sum = POISON;
    MPI_Comm pair;

    MPI_Comm_split(WORLD, me / 2, 0, &pair);
    MPI_Scan(&me, &sum, 1, MPI_INT, MPI_SUM, pair);
    EXPECT(sum == (me % 2 ? 2 * me - 1 : me));
    MPI_Comm_free(&pair);
}

/* ---- Errors ---- */

static int n_raised, last_raised;

static void note_error(MPI_Comm *comm, int *code, ...)
{
    n_raised++;
    last_raised = *code;
}

static MPI_Comm comm_that_notes_errors(void)
{
    MPI_Comm comm = duplicate();
    MPI_Errhandler handler;

    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    n_raised = 0;
    return comm;
}

static void expect_raised(int code, const char *words)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;

    EXPECT(code != MPI_SUCCESS && n_raised == 1 && code == last_raised);
    MPI_Error_string(code, text, &length);
    if (!strstr(text, words)) {
        fail(__LINE__, text);
    }
}

static void mismatches(void)
{
    int vector[4] = {0}, count = me == 1 ? 3 : 4, code;

    for (int way = -2; way < N_COMPLETERS; way++) {
        MPI_Comm comm = comm_that_notes_errors();
        MPI_Request requests[2];

        if (way == -2) {
            check_sum(comm);
        }
        if (way < 0) {
            code = MPI_Allreduce(MPI_IN_PLACE, vector, count, MPI_INT, MPI_SUM, comm);
        } else {
            MPI_Ibarrier(WORLD, &requests[0]);
            if (way % 2) {
                MPI_Iallreduce(MPI_IN_PLACE, vector, count, MPI_INT, MPI_SUM, comm, &requests[1]);
            } else {
                MPI_Allreduce_init(MPI_IN_PLACE, vector, count, MPI_INT, MPI_SUM, comm,
                                   MPI_INFO_NULL, &requests[1]);
                MPI_Barrier(WORLD);
                MPI_Start(&requests[1]);
            }
            code = complete_with(way, 2, requests);
            if (way % 2 == 0) {
                MPI_Request_free(&requests[1]);
            }
        }
        expect_raised(code, "the count differs");
        n_raised = 0;
        expect_raised(MPI_Barrier(comm), "the count differs");
        MPI_Comm_free(&comm);
    }
    check_sum(WORLD);
}

/* One rank's arguments contradict each other, and the others must not wait for it. */
static void refusal_on_one_rank(void)
{
    MPI_Comm comm = comm_that_notes_errors();
    int in[2] = {0}, out[8];

    check_sum(comm);
    MPI_Barrier(WORLD);
    expect_raised(MPI_Allgather(in, 1 + (me == 1), MPI_INT, out, 1, MPI_INT, comm), "src.count");
    MPI_Comm_free(&comm);
}

static void fatal_mismatch(void)
{
    MPI_Allreduce(MPI_IN_PLACE, &(int){0}, 1, MPI_INT, me ? MPI_SUM : MPI_MAX, WORLD);
}

static void dead_rank(void)
{
    MPI_Comm comm = comm_that_notes_errors();

    check_sum(comm);
    MPI_Barrier(WORLD);
    if (me == 1) {
        raise(SIGKILL);
    }
    expect_raised(MPI_Allreduce(MPI_IN_PLACE, &(int){0}, 1, MPI_INT, MPI_SUM, comm), "has died");
    puts("all right");
    fflush(stdout);
    _Exit(0);
}

/* ---- Sessions ---- */

static void session(void)
{
#ifdef HAS_SESSIONS
    MPI_Session handle;
    MPI_Request request;
    MPI_Group group;
    MPI_Comm comm, child;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &handle);
    MPI_Group_from_session_pset(handle, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "scenarios", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    sum_of_ranks = size * (size - 1) / 2;
    check_sum(comm);
    MPI_Comm_split(comm, 0, -me, &child);
    check_sum(child);
    int *vector = start_sum(LARGE, child, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_sums(vector, LARGE);
    MPI_Comm_free(&child);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&handle);
#else
    EXPECT(!"an MPI with sessions");
#endif
}

#define SCENARIO(name)                                                                             \
    {                                                                                              \
#name, name                                                                                \
    }

static void run(const char *name)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(roomy_counts),
        SCENARIO(negative_displacements),
        SCENARIO(doubled_neighbors),
        SCENARIO(reduce_scatter_keeps_the_rest),
        SCENARIO(mpi_moves_during_a_collective),
        SCENARIO(a_collective_moves_during_mpi),
        SCENARIO(mixed_requests),
        SCENARIO(any_order),
        SCENARIO(many_twins),
        SCENARIO(communicators_of_groups),
        SCENARIO(unusual_reductions),
        SCENARIO(many_outstanding),
        SCENARIO(freed_while_pending),
        SCENARIO(communicators_stay_flat),
        SCENARIO(collective_in_finalize),
        SCENARIO(threads),
        SCENARIO(left_to_mpi),
        SCENARIO(within_a_host),
        SCENARIO(mismatches),
        SCENARIO(refusal_on_one_rank),
        SCENARIO(fatal_mismatch),
        SCENARIO(dead_rank),
    };

    for (size_t i = 0; i < LENGTH(scenarios); i++) {
        if (strcmp(name, scenarios[i].name) == 0) {
            scenarios[i].run();
            return;
        }
    }
    fail(__LINE__, name);
}

int main(int argc, char **argv)
{
    int level = strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;

    if (strcmp(argv[1], "session") == 0) {
        session();
    } else {
        MPI_Init_thread(&argc, &argv, level, &provided);
        MPI_Comm_rank(WORLD, &me);
        MPI_Comm_size(WORLD, &size);
        EXPECT(provided >= level && size <= 8);
        sum_of_ranks = size * (size - 1) / 2;
        for (int i = 1; i < argc; i++) {
            fprintf(stderr, "rank %d begins %s\n", me, argv[i]);
            run(argv[i]);
        }
        MPI_Finalize();
    }
    puts("all right");
    return 0;
}
