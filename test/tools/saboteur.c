/* Linked between ucc_perftest and the library, to commit the fault that SABOTAGE names. */
#include <ucc/api/uccx.h>

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ucc_status_t __real_ucc_collective_init(ucc_coll_args_t *args, ucc_coll_req_h *request,
                                        ucc_team_h team);
ucc_status_t __wrap_ucc_collective_init(ucc_coll_args_t *args, ucc_coll_req_h *request,
                                        ucc_team_h team);
ucc_status_t __real_uccx_wait(ucc_coll_req_h request);
ucc_status_t __wrap_uccx_wait(ucc_coll_req_h request);

/* Only for float32 and the collectives without counts. */
static ucc_coll_args_t last;
static bool is_victim;

static bool fault_is(const char *name)
{
    const char *fault = getenv("SABOTAGE");
    return fault && strcmp(fault, name) == 0;
}

ucc_status_t __wrap_ucc_collective_init(ucc_coll_args_t *args, ucc_coll_req_h *request,
                                        ucc_team_h team)
{
    last = *args;
    is_victim = uccx_team_rank(team) == 1;
    if (fault_is("skip")) { /* an empty collective waits for nobody, and writes nothing */
        last.coll_type = UCC_COLL_TYPE_ALLREDUCE;
        last.src.info.count = last.dst.info.count = 0;
    }
    return __real_ucc_collective_init(&last, request, team);
}

ucc_status_t __wrap_uccx_wait(ucc_coll_req_h request)
{
    ucc_status_t status = __real_uccx_wait(request);
    const ucc_coll_buffer_info_t *result =
        last.coll_type == UCC_COLL_TYPE_BCAST ? &last.src.info : &last.dst.info;
    char *end = (char *)result->buffer + result->count * sizeof(float);
    const char *component, *algorithm;

    if (is_victim && fault_is("last_bit")) {
        end[-4] ^= 1;
    } else if (is_victim && fault_is("overrun")) {
        end[0] ^= 1;
    } else if (is_victim && fault_is("source")) {
        *(char *)last.src.info.buffer ^= 1;
    }
    uccx_request_choice(request, &component, &algorithm);
    if (fault_is(algorithm)) {
        usleep(5000);
    }
    return status;
}
