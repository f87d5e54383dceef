/*
 * Carries ended requests from the library's threads, which never take the GIL, to a Python thread.
 * Most requests are waited for by their caller, so that thread lingers, and then takes a batch. An
 * urgent request, which nobody may be waiting for, wakes it at once.
 */
#include "core.h"

#include <errno.h>
#include <pthread.h>
#include <time.h>

#define LINGER_NANOSECONDS 20000000L

struct queue {
    PyObject base;
    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    request_t *first, *last;
    bool due, closed;
};

queue_t *queue_new(void)
{
    queue_t *queue = object_new(queue_type);
    pthread_condattr_t monotonic;

    if (queue) {
        pthread_mutex_init(&queue->mutex, NULL);
        pthread_condattr_init(&monotonic);
        pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
        pthread_cond_init(&queue->changed, &monotonic);
        pthread_condattr_destroy(&monotonic);
    }
    return queue;
}

void queue_push(void *data, ucc_status_t status)
{
    request_t *request = data;
    queue_t *queue = request->queue;

    pthread_mutex_lock(&queue->mutex);
    if (!queue->first || request->urgent) {
        pthread_cond_signal(&queue->changed);
    }
    *(queue->first ? &queue->last->next : &queue->first) = request;
    queue->last = request;
    queue->due |= request->urgent;
    request->queued = true;
    pthread_mutex_unlock(&queue->mutex);
}

void queue_hurry(request_t *request)
{
    queue_t *queue = request->queue;

    pthread_mutex_lock(&queue->mutex);
    request->urgent = true;
    if (request->queued) {
        queue->due = true;
        pthread_cond_signal(&queue->changed);
    }
    pthread_mutex_unlock(&queue->mutex);
}

void queue_close(queue_t *queue)
{
    pthread_mutex_lock(&queue->mutex);
    queue->closed = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->mutex);
}

static void await_due(queue_t *queue)
{
    pthread_mutex_lock(&queue->mutex);
    while (!queue->due && !queue->closed) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec += (until.tv_nsec + LINGER_NANOSECONDS) / 1000000000L;
        until.tv_nsec = (until.tv_nsec + LINGER_NANOSECONDS) % 1000000000L;
        if (!queue->first) {
            pthread_cond_wait(&queue->changed, &queue->mutex);
        } else if (pthread_cond_timedwait(&queue->changed, &queue->mutex, &until) == ETIMEDOUT) {
            queue->due = queue->first != NULL;
        }
    }
    pthread_mutex_unlock(&queue->mutex);
}

static request_t *pop(queue_t *queue, bool *closed)
{
    pthread_mutex_lock(&queue->mutex);
    request_t *request = queue->due || queue->closed ? queue->first : NULL;
    if (request) {
        request->queued = false;
        queue->first = request->next;
        queue->due = queue->first != NULL;
    }
    if (queue->due) {
        pthread_cond_signal(&queue->changed); /* this thread may not come back soon */
    }
    *closed = queue->closed;
    pthread_mutex_unlock(&queue->mutex);
    return request;
}

static PyObject *queue_take(queue_t *queue, PyObject *unused)
{
    for (;;) {
        bool closed;
        request_t *request = pop(queue, &closed);
        if (request) {
            PyObject *owner = Py_XNewRef(request->owner);
            request_retire(request);
            Py_DECREF(request);
            if (owner) {
                return owner;
            }
        } else if (closed) {
            Py_RETURN_NONE;
        } else {
            PyThreadState *python = PyEval_SaveThread();
            await_due(queue);
            PyEval_RestoreThread(python);
        }
    }
}

static PyMethodDef methods[] = {METHOD("take", queue_take, METH_NOARGS), {NULL}};

static PyType_Slot slots[] = {{Py_tp_dealloc, object_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec queue_spec = {"tutti._core.Queue", sizeof(queue_t), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
