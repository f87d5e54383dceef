#include "runtime/calls.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum {
    SRC_BLOCKS = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_SCATTER |
                 UCC_COLL_TYPE_SCATTERV | UCC_COLL_TYPE_REDUCE_SCATTER |
                 UCC_COLL_TYPE_REDUCE_SCATTERV,
    DST_BLOCKS = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHER |
                 UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
    SRC_VECTOR = UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_SCATTERV,
    DST_VECTOR = UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_ALLGATHERV |
                 UCC_COLL_TYPE_REDUCE_SCATTERV,
    REDUCING = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_REDUCE_SCATTER |
               UCC_COLL_TYPE_REDUCE_SCATTERV,
    TO_ROOT = UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_REDUCE,
    NO_DATA = UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT,
};

static int32_t value_of(int rank, unsigned salt, size_t index)
{
    uint32_t x = ((uint32_t)index + 1) * 2654435761u + salt * 40503u;
    return (int32_t)((x ^ x >> 13) * (2 * (uint32_t)rank + 77) >> 8);
}

static ucc_coll_buffer_info_v_t vector_of(call_t *call, void *buffer)
{
    return (ucc_coll_buffer_info_v_t){buffer, (ucc_count_t *)call->counts,
                                      (ucc_aint_t *)call->displacements, UCC_DT_INT32,
                                      UCC_MEMORY_TYPE_HOST};
}

call_t *call_new(ucc_team_h team, ucc_coll_type_t kind, size_t count, int root, unsigned salt)
{
    call_t *call = test_alloc(sizeof *call);
    int rank = (int)uccx_team_rank(team), size = (int)uccx_team_size(team);

    *call = (call_t){.count = count, .salt = salt, .rank = rank, .size = size};
    call->src_count = kind & SRC_BLOCKS ? count * size : count;
    call->dst_count = kind & DST_BLOCKS ? count * size : count;
    call->src = test_alloc(call->src_count * sizeof(int32_t));
    call->dst = test_alloc(call->dst_count * sizeof(int32_t));
    for (size_t i = 0; i < call->src_count; i++) {
        call->src[i] = value_of(rank, salt, i);
    }
    for (int i = 0; i < size; i++) {
        call->counts[i] = count;
        call->displacements[i] = i * count;
    }
    int32_t *src = kind == UCC_COLL_TYPE_BCAST && rank != root ? call->dst : call->src;
    call->args = (ucc_coll_args_t){
        .coll_type = kind,
        .src.info = {src, call->src_count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
        .dst.info = {call->dst, call->dst_count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
        .op = UCC_OP_SUM,
        .root = root,
    };
    if (kind & SRC_VECTOR) {
        call->args.src.info_v = vector_of(call, call->src);
    }
    if (kind & DST_VECTOR) {
        call->args.dst.info_v = vector_of(call, call->dst);
    }
    return call;
}

static int32_t expected(const call_t *call, size_t index)
{
    ucc_coll_type_t kind = call->args.coll_type;
    size_t from = (kind & SRC_BLOCKS ? call->rank * call->count : 0) + index % call->count;
    int32_t sum = 0;

    if (!(kind & REDUCING)) {
        int owner = (int)(kind & DST_BLOCKS ? index / call->count : call->args.root);
        return value_of(owner, call->salt, from);
    }
    for (int rank = 0; rank < call->size; rank++) {
        sum += value_of(rank, call->salt, from);
    }
    return sum;
}

ucc_status_t call_end(call_t *call, ucc_status_t status)
{
    ucc_coll_type_t kind = call->args.coll_type;
    bool is_root = call->args.root == (uint64_t)call->rank;
    bool has_result =
        kind == UCC_COLL_TYPE_BCAST ? !is_root : (kind & TO_ROOT ? is_root : !(kind & NO_DATA));

    CHECK(status <= UCC_OK);
    for (size_t i = 0; status == UCC_OK && has_result && i < call->dst_count; i++) {
        CHECKF(call->dst[i] == expected(call, i),
               "UCC_OK, but element %zu of collective %#x is wrong", i, kind);
    }
    test_free(call->src);
    test_free(call->dst);
    test_free(call);
    return status;
}

ucc_coll_req_h call_post(call_t *call, ucc_team_h team)
{
    ucc_coll_req_h request;

    CHECK_OK(ucc_collective_init_and_post(&call->args, &request, team));
    return request;
}

ucc_status_t call_finish(call_t *call, ucc_coll_req_h request)
{
    ucc_status_t status = uccx_wait(request);

    CHECK_OK(ucc_collective_finalize(request));
    return call_end(call, status);
}

ucc_status_t call_run(call_t *call, ucc_team_h team)
{
    return call_end(call, uccx_run(&call->args, team));
}

ucc_status_t run_one(ucc_team_h team, ucc_coll_type_t kind, size_t count, int root, unsigned salt)
{
    return call_run(call_new(team, kind, count, root, salt), team);
}

void call_limit(call_t *call, double seconds)
{
    call->args.mask |= UCC_COLL_ARGS_FIELD_FLAGS;
    call->args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
    call->args.timeout = seconds;
}

static void progress_gently(ucc_context_h context)
{
    for (int i = 0; i < 300; i++) {
        CHECK_OK(ucc_context_progress(context));
    }
    test_sleep(0.001);
}

void progress_for(ucc_context_h context, double seconds)
{
    for (double end = test_now() + seconds; test_now() < end;) {
        progress_gently(context);
    }
}

void meet(ucc_context_h context, atomic_int *counter, int count)
{
    for (++*counter; *counter < count;) {
        progress_gently(context);
    }
}

void die(void)
{
    raise(SIGKILL);
    abort();
}

int count_segments(int *open_to_others)
{
    FILE *table = fopen("/proc/sysvipc/shm", "r");
    char line[512];
    int count = 0;

    CHECK(table && fgets(line, sizeof line, table));
    for (*open_to_others = 0; fgets(line, sizeof line, table); count++) {
        char *rest;
        strtol(line, &rest, 10);
        strtol(rest, &rest, 10);
        *open_to_others += (strtol(rest, NULL, 8) & 077) != 0;
    }
    fclose(table);
    return count;
}
