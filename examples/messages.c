/* Rank 0 takes one line of unknown length from each rank. Run it with: ucc_run -n 3 ./messages */
#include <stdio.h>
#include <ucc/api/uccx.h>

enum { TAG = 7, LONGEST_LINE = 64 };

static ucc_status_t post_and_wait(ucc_coll_req_h request)
{
    ucc_status_t status = ucc_collective_post(request);
    return status == UCC_OK ? uccx_wait(request) : status;
}

static ucc_status_t send_line(ucc_team_h team)
{
    char line[LONGEST_LINE];
    int length = snprintf(line, sizeof line, "hello%.*s", (int)uccx_team_rank(team), "!!!!!!!!");
    uccx_message_t message = {
        .buffer = {line, length, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST},
        .peer = 0,
        .tag = TAG,
    };
    ucc_coll_req_h request;
    ucc_status_t status = uccx_message_send_init(&message, &request, team);
    if (status == UCC_OK) {
        status = post_and_wait(request);
        ucc_collective_finalize(request);
    }
    return status;
}

static ucc_status_t receive_line(ucc_team_h team)
{
    char line[LONGEST_LINE];
    uccx_message_t message = {
        .buffer = {line, sizeof line, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST},
        .peer = UCCX_ANY_SOURCE,
        .tag = TAG,
    };
    ucc_coll_req_h request;
    ucc_status_t status = uccx_message_recv_init(&message, &request, team);
    if (status != UCC_OK) {
        return status;
    }

    uint32_t source;
    size_t bytes;
    status = post_and_wait(request);
    if (status == UCC_OK && uccx_recv_result(request, &source, &bytes) == UCC_OK) {
        printf("rank %u sent %zu bytes: %.*s\n", source, bytes, (int)bytes, line);
    }
    ucc_collective_finalize(request);
    return status;
}

int main(void)
{
    ucc_team_h team;
    if (uccx_init(&team) != UCC_OK) {
        return 1;
    }

    ucc_status_t status = send_line(team); /* rank 0's own does not wait for its receive */
    if (uccx_team_rank(team) == 0) {
        for (uint32_t i = 0; i < uccx_team_size(team) && status == UCC_OK; i++) {
            status = receive_line(team);
        }
    }

    uccx_finalize(team);
    return status != UCC_OK;
}
