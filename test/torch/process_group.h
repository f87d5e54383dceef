/* Calls the library as PyTorch's ProcessGroupUCC does. */
#ifndef TEST_TORCH_PROCESS_GROUP_H
#define TEST_TORCH_PROCESS_GROUP_H

#include "harness/harness.h"

#include <pthread.h>
#include <stdatomic.h>

#define GROUP_MAX_RANKS 4

enum { ENGINE_COLLECTIVES, ENGINE_SENDS, ENGINE_RECEIVES, ENGINES };

/* One group's keys in the store: memory that the ranks share, zero at first. */
typedef struct {
    atomic_uint written[GROUP_MAX_RANKS], freed[GROUP_MAX_RANKS];
    char values[GROUP_MAX_RANKS][1 << 17];
} group_store_t;

typedef struct work {
    ucc_coll_req_h request;
    ucc_status_t status; /* UCC_INPROGRESS until the progress thread has finalized the request */
    struct work *next;
} work_t;

/* The library, context and progress thread that all groups of a process share. Starts as zero. */
typedef struct {
    int groups;
    ucc_lib_h lib;
    ucc_context_h context;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    work_t *queue;
    bool stopping;
} comm_t;

typedef struct {
    comm_t *comm;
    group_store_t *store;
    int rank, size;
    double timeout;
    ucc_team_h team;
    ucc_ee_h engines[ENGINES];
    /* The one allgather that may be outstanding. */
    unsigned gathers;
    char *gather_to;
    size_t gather_bytes;
} process_group_t;

void group_create(process_group_t *group, comm_t *comm, group_store_t *store, int rank, int size);
void group_create_engines(process_group_t *group, ucc_ee_type_t type, void *const streams[ENGINES]);
void group_destroy(process_group_t *group);

/* Garbage in all but the mask, the type, the flags and the timeout. */
ucc_coll_args_t group_args(const process_group_t *group, ucc_coll_type_t type, uint64_t flags);
ucc_coll_args_t group_message_args(const process_group_t *group, ucc_coll_buffer_info_t buffer,
                                   int from, int to, int tag);
/* Through an engine, if the group has them. Afterwards *args is garbage. */
void group_post(process_group_t *group, ucc_coll_args_t *args, int engine, work_t *work);
ucc_status_t group_wait(process_group_t *group, work_t *work);
ucc_status_t group_run(process_group_t *group, ucc_coll_args_t *args);

#endif
