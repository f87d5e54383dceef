/*
 * A call that may block runs as a job on a thread of its own, so that its owner can go on polling,
 * and can give it up. A job must therefore use nothing that ends with its owner.
 */
#pragma once

#include "utils/common.h"

#include <pthread.h>

/* A job's zeroed data, or NULL without memory. */
void *background_new(size_t bytes);
/* Calls work(job). If no thread can be had, it does so on this one. It can be repeated. */
void background_start(void *job, void (*work)(void *job));
/* Once these return true, the job's results can be read. */
bool background_is_done(void *job);
bool background_wait(void *job, uint64_t nanoseconds);
/* For a loop that only waits for another thread: sleeps a little if it began long ago. */
void background_pause(uint64_t since);
/* The data is freed once the job has ended too. NULL is ignored. */
void background_drop(void *job);

/* A thread that takes none of the application's signals. Returns an errno value. */
int thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument);
