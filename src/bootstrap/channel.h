/* The ranks of a job, before they have a context: a blocking allgather, and a way to give up. */
#pragma once

#include "ucc/api/uccx.h"
#include "utils/common.h"

#define CHANNEL_MAX_RANKS (UINT32_C(1) << 20)

/* Why start-up failed. Ranks pass this on as it is. */
typedef struct {
    int32_t status;
    char text[252];
} start_failure_t;

typedef struct channel channel_t;

typedef struct {
    ucc_status_t (*join)(channel_t *channel); /* optional */
    ucc_status_t (*allgather)(channel_t *channel, const void *own, void *all, size_t size);
    /* Optional. Succeeds only if every rank got this far. */
    ucc_status_t (*finish)(channel_t *channel);
    /* Tells the others of the failure, if there is one, and frees the channel. */
    void (*close)(channel_t *channel);
} channel_ops_t;

struct channel {
    const channel_ops_t *ops;
    uint32_t rank, size;
    double timeout;
    uint64_t deadline;
    start_failure_t failure;
};

/* How long a rank that has already failed waits for the others, in order to tell them. */
#define CHANNEL_LEAVE_SECONDS 1.0

/* Record and log the first failure only, and return its status. */
ucc_status_t channel_fail(channel_t *channel, ucc_status_t status, const char *format, ...)
    TUTTI_PRINTF_LIKE(3);
ucc_status_t channel_adopt_failure(channel_t *channel, uint32_t from,
                                   const start_failure_t *failure);

/* Fails with the list of ranks for which `came` is false. */
ucc_status_t channel_time_out(channel_t *channel, const char *predicate,
                              bool (*came)(channel_t *channel, uint32_t rank));

/* Sleeps for a small share of the time since `start`. */
void channel_nap(uint64_t start);

/* req_test and req_free of an out-of-band allgather that blocks. */
ucc_status_t channel_oob_is_done(void *request);

/* Opens the right channel for the way that the job was started; see launch.c. */
ucc_status_t launch_open_channel(const uccx_params_t *params, channel_t **channel);
ucc_status_t channel_open_alone(channel_t **channel);
ucc_status_t channel_open_pmix(channel_t **channel);

/* Whether the launcher has started this process to join a running job (UCC_JOIN). */
ucc_status_t launch_asks_to_join(const uccx_params_t *params, bool *joins);
ucc_status_t launch_read_seat(const uccx_params_t *params, uint32_t *seat);
/* Under ucc_run --restart a member holds this descriptor, or -1, for replacements to look for. */
int launch_hold_job(void);
bool launch_job_has_ended(void);
