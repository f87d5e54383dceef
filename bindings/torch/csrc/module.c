/* The module's constants, types and exceptions. */
#include "core.h"

#include <pthread.h>
#include <time.h>

PyObject *failure_type, *team_type, *request_type, *queue_type;
unsigned process_generation;

PyObject *text_from_library(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *raise_failure(ucc_status_t status, const char *reason)
{
    PyObject *args = Py_BuildValue("(iN)", status, text_from_library(reason));

    if (args) {
        PyErr_SetObject(failure_type, args);
        Py_DECREF(args);
    }
    return NULL;
}

PyObject *raise_forked(void)
{
    return raise_failure(UCC_ERR_INVALID_PARAM,
                         "this process is a forked child, such as a DataLoader worker, and cannot "
                         "use its parent's group");
}

double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void *object_new(PyObject *type)
{
    return PyType_GenericAlloc((PyTypeObject *)type, 0);
}

void object_free(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);

    PyObject_Free(object);
    Py_DECREF(type);
}

static void count_fork(void)
{
    process_generation++;
}

/* In the stable ABI, but no longer in its headers. Its successor is in that ABI only from 3.11. */
/* NOLINTNEXTLINE(readability-redundant-declaration) */
PyAPI_FUNC(int) PyObject_AsReadBuffer(PyObject *object, const void **address, Py_ssize_t *bytes);

static PyObject *address_of(PyObject *module, PyObject *view)
{
    const void *address;
    Py_ssize_t bytes;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return PyObject_AsReadBuffer(view, &address, &bytes) ? NULL
                                                         : PyLong_FromVoidPtr((void *)address);
#pragma GCC diagnostic pop
}

static PyObject *open_capsule(PyObject *module, PyObject *capsule)
{
    const char *name = PyCapsule_GetName(capsule);
    void *pointer = PyCapsule_GetPointer(capsule, name);

    return pointer ? Py_BuildValue("zN", name, PyLong_FromVoidPtr(pointer)) : NULL;
}

#define CONSTANT(prefix, name)                                                                     \
    {                                                                                              \
#name, prefix##name                                                                        \
    }
static const struct {
    const char *name;
    long value;
} constants[] = {
    CONSTANT(UCC_COLL_TYPE_, ALLGATHER),
    CONSTANT(UCC_COLL_TYPE_, ALLGATHERV),
    CONSTANT(UCC_COLL_TYPE_, ALLREDUCE),
    CONSTANT(UCC_COLL_TYPE_, ALLTOALL),
    CONSTANT(UCC_COLL_TYPE_, ALLTOALLV),
    CONSTANT(UCC_COLL_TYPE_, BARRIER),
    CONSTANT(UCC_COLL_TYPE_, BCAST),
    CONSTANT(UCC_COLL_TYPE_, GATHER),
    CONSTANT(UCC_COLL_TYPE_, GATHERV),
    CONSTANT(UCC_COLL_TYPE_, REDUCE),
    CONSTANT(UCC_COLL_TYPE_, REDUCE_SCATTER),
    CONSTANT(UCC_COLL_TYPE_, REDUCE_SCATTERV),
    CONSTANT(UCC_COLL_TYPE_, SCATTER),
    CONSTANT(UCC_COLL_TYPE_, SCATTERV),
    CONSTANT(UCC_OP_, SUM),
    CONSTANT(UCC_OP_, PROD),
    CONSTANT(UCC_OP_, MIN),
    CONSTANT(UCC_OP_, MAX),
    CONSTANT(UCC_OP_, BAND),
    CONSTANT(UCC_OP_, BOR),
    CONSTANT(UCC_OP_, BXOR),
    CONSTANT(UCC_OP_, AVG),
    CONSTANT(UCC_DT_, INT8),
    CONSTANT(UCC_DT_, INT16),
    CONSTANT(UCC_DT_, INT32),
    CONSTANT(UCC_DT_, INT64),
    CONSTANT(UCC_DT_, UINT8),
    CONSTANT(UCC_DT_, UINT16),
    CONSTANT(UCC_DT_, UINT32),
    CONSTANT(UCC_DT_, UINT64),
    CONSTANT(UCC_DT_, FLOAT16),
    CONSTANT(UCC_DT_, BFLOAT16),
    CONSTANT(UCC_DT_, FLOAT32),
    CONSTANT(UCC_DT_, FLOAT64),
    CONSTANT(UCC_DT_, FLOAT32_COMPLEX),
    CONSTANT(UCC_DT_, FLOAT64_COMPLEX),
    CONSTANT(UCC_MEMORY_TYPE_, HOST),
    CONSTANT(UCC_MEMORY_TYPE_, CUDA),
    CONSTANT(UCC_ERR_, TIMED_OUT),
    CONSTANT(UCC_ERR_, NOT_FOUND),
    CONSTANT(UCCX_, ANY_SOURCE),
};

static bool add(PyObject *module, const char *name, PyObject **variable, PyObject *value)
{
    *variable = value;
    return value && PyModule_AddObjectRef(module, name, value) == 0;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void)
{
    static PyMethodDef functions[] = {METHOD("start", team_start, METH_VARARGS),
                                      METHOD("address_of", address_of, METH_O),
                                      METHOD("open_capsule", open_capsule, METH_O),
                                      {NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tutti._core", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    bool made = module &&
                add(module, "Failure", &failure_type,
                    PyErr_NewException("tutti._core.Failure", NULL, NULL)) &&
                add(module, "Team", &team_type, PyType_FromSpec(&team_spec)) &&
                add(module, "Request", &request_type, PyType_FromSpec(&request_spec)) &&
                add(module, "Queue", &queue_type, PyType_FromSpec(&queue_spec));

    for (size_t i = 0; made && i < sizeof constants / sizeof constants[0]; i++) {
        made = PyModule_AddIntConstant(module, constants[i].name, constants[i].value) == 0;
    }
    if (!made) {
        Py_XDECREF(module);
        return NULL;
    }
    pthread_atfork(NULL, NULL, count_fork);
    return module;
}
