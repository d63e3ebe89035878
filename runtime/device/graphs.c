/* Replays a batch as a CUDA graph, if its stream has had the same sequence of kernels before.
 *
 * Sizes and addresses are no part of that sequence: a node whose launch differs from the last one
 * is updated. Whatever fails here, the caller can still launch the kernels singly. */
#include <stdlib.h>
#include <string.h>

#include "device.h"

#define MOST_GRAPHS 32 /* for each program on each device; the one unused for longest goes */

struct ash_graph {
    uint64_t order; /* of its stream, since the launches of one graph wait for each other */
    cu_graph source;
    cu_graph_exec exec; /* NULL until the sequence recurs */
    cu_graph_node *nodes;
    bool has_failed;
    ash_graph *next;
    size_t bytes;
    char launches[]; /* as `exec` has them now */
};

static bool has_sequence(const ash_graph *graph, const ash_batch *batch) {
    if (graph->bytes != batch->bytes) return false;
    for (size_t ours = 0, theirs = 0; ours < graph->bytes;) {
        ash_gpu_launch a = ash_next_launch(graph->launches, &ours);
        ash_gpu_launch b = ash_next_launch(batch->launches, &theirs);
        if (a.function != b.function || a.count != b.count) return false;
    }
    return true;
}

/* A call has it to itself until `put_back`, since a graph is not safe for several threads. */
static ash_graph *take_graph(const ash_batch *batch, uint64_t order) {
    pthread_mutex_lock(&batch->graphs->lock);
    ash_graph **link = &batch->graphs->first;
    while (*link && !((*link)->order == order && has_sequence(*link, batch))) link = &(*link)->next;
    ash_graph *graph = *link;
    if (graph) *link = graph->next;
    pthread_mutex_unlock(&batch->graphs->lock);
    return graph;
}

/* The driver lets the launches that are under way finish. */
static void free_graphs(const ash_driver *driver, ash_graph *graph) {
    for (ash_graph *next; graph; graph = next) {
        next = graph->next;
        if (driver && graph->exec) driver->destroy_graph_exec(graph->exec);
        if (driver && graph->source) driver->destroy_graph(graph->source);
        free(graph->nodes);
        free(graph);
    }
}

static void put_back(const ash_driver *driver, ash_graphs *graphs, ash_graph *graph) {
    pthread_mutex_lock(&graphs->lock);
    graph->next = graphs->first;
    graphs->first = graph;
    for (int count = 1; count < MOST_GRAPHS && graph->next; count++) graph = graph->next;
    ash_graph *dropped = graph->next;
    graph->next = NULL;
    pthread_mutex_unlock(&graphs->lock);
    free_graphs(driver, dropped);
}

static cu_kernel_node node_of(const ash_gpu_launch *launch, ash_packed *packed) {
    return (cu_kernel_node){
        .func = launch->function,
        .gridDimX = launch->blocks, .gridDimY = 1, .gridDimZ = 1,
        .blockDimX = ASH_BLOCK_THREADS, .blockDimY = 1, .blockDimZ = 1,
        .extra = ash_pack(launch, packed),
    };
}

/* Each node waits for the one before it, as on a stream. */
static bool instantiate(const ash_driver *driver, ash_graph *graph, const ash_batch *batch) {
    cu_graph source;
    cu_graph_exec exec;
    size_t most = batch->bytes / sizeof(ash_gpu_launch);
    cu_graph_node *nodes = graph->nodes = calloc(most, sizeof *nodes);
    if (!nodes || driver->create_graph(&source, 0)) return false;
    graph->source = source;
    for (size_t at = 0, i = 0; at < batch->bytes; i++) {
        ash_gpu_launch launch = ash_next_launch(batch->launches, &at);
        ash_packed packed;
        cu_kernel_node node = node_of(&launch, &packed);
        if (driver->add_node(&nodes[i], source, i ? &nodes[i - 1] : NULL, i > 0, &node))
            return false;
    }
    if (driver->instantiate(&exec, source, 0)) return false;
    graph->exec = exec;
    return true;
}

static bool update(const ash_driver *driver, ash_graph *graph, const ash_batch *batch) {
    for (size_t at = 0, i = 0; at < batch->bytes; i++) {
        size_t start = at;
        ash_gpu_launch launch = ash_next_launch(batch->launches, &at);
        if (memcmp(graph->launches + start, batch->launches + start, at - start) == 0) continue;
        ash_packed packed;
        cu_kernel_node node = node_of(&launch, &packed);
        if (driver->update_node(graph->exec, graph->nodes[i], &node)) return false;
    }
    return true;
}

bool ash_replay(ash_stream stream) {
    const ash_driver *driver = stream.device->driver;
    const ash_batch *batch = stream.batch;
    uint64_t order = ash_order_of(stream.handle);
    ash_graph *graph = take_graph(batch, order);
    bool is_launched = false;
    if (!graph) {
        if (!(graph = malloc(sizeof *graph + batch->bytes))) return false;
        *graph = (ash_graph){.order = order, .bytes = batch->bytes};
    } else if (!graph->has_failed) {
        is_launched = (graph->exec ? update : instantiate)(driver, graph, batch) &&
                      driver->launch_graph(graph->exec, stream.handle) == DRIVER_SUCCESS;
        graph->has_failed = !is_launched;
    }
    memcpy(graph->launches, batch->launches, batch->bytes);
    put_back(driver, batch->graphs, graph);
    ash_thread_activity.replays += is_launched;
    return is_launched;
}

void ash_free_graphs(const ash_driver *driver, ash_graphs *graphs) {
    free_graphs(driver, graphs->first);
    graphs->first = NULL;
}
