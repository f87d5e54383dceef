/*
 * A message gets onto the GPU only when both its ends are posted, so a later collective can get
 * there first. The driver may then keep the message behind it. If the other end waits for the
 * message before it joins the collective, that is a deadlock, although both ranks have kept one
 * order. So such a collective stays off its stream until the message is on one, or until all ranks
 * have come, which shows that none waits for the message. All under the lock.
 */
#pragma once

#include "core/request.h"

/* It starts as zeros. */
typedef struct {
    tutti_list_t link;
    const tutti_task_t *task;
} unplaced_message_t;

void unplaced_message_begin(unplaced_message_t *message, const tutti_task_t *task);
void unplaced_message_end(unplaced_message_t *message); /* if it has begun and not ended */

/* For a triggered collective, which asks until this is false. *since starts as 0. */
bool overtaking_must_wait(const tutti_task_t *task, uint64_t *since);
