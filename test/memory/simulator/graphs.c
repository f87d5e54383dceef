/* A graph is the list of one stream's work. An instance is another reference to it. */
#include "memory/simulator/simulator.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct node {
    struct node *next;
    void (*work)(void *argument);
    _Alignas(16) char argument[];
} node_t;

struct CUuserObject_st {
    CUuserObject next;
    CUhostFn destroy;
    void *data;
};

struct CUgraph_st {
    cuuint64_t id;
    atomic_int references;
    node_t *first, **last;
    CUuserObject objects;
};

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);

    if (!memory) {
        abort();
    }
    return memory;
}

CUresult cuGraphCreate(CUgraph *phGraph, unsigned flags)
{
    static atomic_uint made;
    CUgraph graph = *phGraph = allocate(sizeof *graph);

    *graph = (struct CUgraph_st){made++, 1, NULL, &graph->first, NULL};
    return CUDA_SUCCESS;
}

void simulator_graph_add(void *graph, void (*work)(void *argument), const void *argument,
                         size_t bytes)
{
    node_t *node = allocate(sizeof *node + bytes);

    node->work = work;
    memcpy(node->argument, argument, bytes);
    *((CUgraph)graph)->last = node;
    ((CUgraph)graph)->last = &node->next;
}

#if CUDA_VERSION >= 13000
CUresult cuStreamGetCaptureInfo(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                cuuint64_t *id_out, CUgraph *graph_out,
                                const CUgraphNode **dependencies_out,
                                const CUgraphEdgeData **edgeData_out, size_t *numDependencies_out)
#else
CUresult cuStreamGetCaptureInfo_v2(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                   cuuint64_t *id_out, CUgraph *graph_out,
                                   const CUgraphNode **dependencies_out,
                                   size_t *numDependencies_out)
#endif
{
    CUgraph graph = simulator_capture_of(hStream);

    *captureStatus_out = graph ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    *id_out = graph ? graph->id : 0;
    if (graph_out) {
        *graph_out = graph;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    if (--hGraph->references > 0) {
        return CUDA_SUCCESS;
    }
    for (node_t *node = hGraph->first, *next; node; node = next) {
        next = node->next;
        free(node);
    }
    for (CUuserObject object = hGraph->objects, next; object; object = next) {
        next = object->next;
        object->destroy(object->data);
        free(object);
    }
    free(hGraph);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    hGraph->references++;
    *phGraphExec = (CUgraphExec)hGraph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    return cuGraphDestroy((CUgraph)hGraphExec);
}

static void replay(void *argument)
{
    CUgraph graph = *(CUgraph *)argument;

    for (node_t *node = graph->first; node; node = node->next) {
        node->work(node->argument);
    }
    cuGraphDestroy(graph);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    ((CUgraph)hGraphExec)->references++;
    return simulator_enqueue(hStream, replay, &hGraphExec, sizeof(CUgraph));
}

/* An object ends with the one graph that retains it. */
CUresult cuUserObjectCreate(CUuserObject *object_out, void *ptr, CUhostFn destroy,
                            unsigned initialRefcount, unsigned flags)
{
    *object_out = allocate(sizeof **object_out);
    **object_out = (struct CUuserObject_st){NULL, destroy, ptr};
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    object->next = graph->objects;
    graph->objects = object;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    return CUDA_SUCCESS;
}
