/*
 * How a new process and a running team find each other in a store. The process applies for a seat,
 * which is a rank as the job's launcher counts them. Of the team, only rank 0 uses the store.
 *
 *   seat.S.G                 the Gth application for seat S: a process and a random nonce
 *   seat.S.NONCE.invited.K   its Kth invitation, which ends any earlier attempt
 *   seat.S.NONCE.ATTEMPT.N   its value in round N of an attempt's exchange
 *   seat.S.NONCE.closed      it has joined, given up or been turned away
 *   grow.ATTEMPT.N           everybody's values in that round
 *
 * No key is set twice. A directory is also cleaned, so that it does not grow with the joins.
 */
#pragma once

#include "bootstrap/process.h"
#include "bootstrap/store.h"

typedef struct {
    store_t store;
    ucc_status_t status; /* after an error it holds nothing, and takes nothing */
    process_t self;
} join_store_t;

typedef struct {
    uint64_t attempt, job;
    uint32_t rank, size;
} invitation_t;

typedef struct {
    join_store_t *store;
    uint32_t seat, n_invitations;
    struct {
        uint64_t format, nonce;
        process_t process;
    } application;
    invitation_t invitation; /* the latest */
} applicant_t;

/* `values` may be NULL, for the directory UCC_STORE. */
ucc_status_t join_store_open(join_store_t *store, const uccx_store_t *values);
void join_store_close(join_store_t *store);

void applicant_apply(applicant_t *applicant, join_store_t *store, uint32_t seat);
/* False unless the seat's latest application is open. */
bool applicant_find(applicant_t *applicant, join_store_t *store, uint32_t seat);
/* NULL while its application is open; or else what has become of it. */
const char *applicant_fate(const applicant_t *applicant);
/* By the team, or by the applicant itself. */
void applicant_close(const applicant_t *applicant);

void applicant_invite(applicant_t *applicant, invitation_t invitation);
/* Whether there is a later invitation than the one it has; and taking the latest. */
bool applicant_is_invited(const applicant_t *applicant);
void applicant_accept(applicant_t *applicant);

void applicant_put_value(const applicant_t *applicant, unsigned round, const void *value,
                         size_t size);
bool applicant_get_value(const applicant_t *applicant, unsigned round, void *value, size_t size);
void attempt_put_values(join_store_t *store, uint64_t attempt, unsigned round, const void *values,
                        size_t size);
bool attempt_get_values(join_store_t *store, uint64_t attempt, unsigned round, void *values,
                        size_t size);
void attempt_forget(const join_store_t *store, uint64_t attempt);
