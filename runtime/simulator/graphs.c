/* The driver's graphs of kernels, over the simulator's streams.
 *
 * As `cuda.h` describes them: a node copies its parameters, an executable graph is a snapshot, and
 * updating or destroying that leaves its queued launches alone. Nodes run in the reverse of the
 * order in which they were added, as far as their dependencies allow, so a missing one shows. */
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

typedef struct {
    cu_function function;
    unsigned blocks;
    size_t bytes;
    char parameters[SIM_PARAMETER_BYTES];
} launch;

struct CUgraphNode_st {
    cu_graph graph;
    cu_graph_node earlier;
    launch launch;
    size_t number, dependency_count;
    cu_graph_node dependencies[];
};

struct CUgraph_st {
    cu_graph_node last;
    size_t count;
};

struct CUgraphExec_st {
    cu_graph source;
    cu_event finished; /* its last launch, for which the next one waits */
    size_t count;
    struct {
        size_t node; /* its number */
        launch launch;
    } steps[];
};

static cu_result read_node(const cu_kernel_node *node, launch *read) {
    const void *words;
    cu_result result = sim_read_launch(node, &words, &read->bytes);
    if (result) return result;
    read->function = node->func;
    read->blocks = node->gridDimX;
    if (read->bytes) memcpy(read->parameters, words, read->bytes);
    return DRIVER_SUCCESS;
}

cu_result sim_create_graph(cu_graph *graph, unsigned flags) {
    if (flags) return DRIVER_ERROR_INVALID_VALUE;
    return (*graph = calloc(1, sizeof **graph)) ? DRIVER_SUCCESS : DRIVER_ERROR_OUT_OF_MEMORY;
}

cu_result sim_add_node(cu_graph_node *added, cu_graph graph, const cu_graph_node *dependencies,
                       size_t count, const cu_kernel_node *given) {
    for (size_t i = 0; i < count; i++)
        if (dependencies[i]->graph != graph) return DRIVER_ERROR_INVALID_VALUE;
    cu_graph_node node = malloc(sizeof *node + count * sizeof *dependencies);
    cu_result result = node ? read_node(given, &node->launch) : DRIVER_ERROR_OUT_OF_MEMORY;
    if (result) return free(node), result;
    node->graph = graph;
    node->earlier = graph->last;
    node->number = graph->count++;
    node->dependency_count = count;
    if (count) memcpy(node->dependencies, dependencies, count * sizeof *dependencies);
    *added = graph->last = node;
    return DRIVER_SUCCESS;
}

static void schedule(cu_graph_exec exec, cu_graph_node node) {
    for (size_t i = 0; i < exec->count; i++)
        if (exec->steps[i].node == node->number) return;
    for (size_t i = 0; i < node->dependency_count; i++) schedule(exec, node->dependencies[i]);
    exec->steps[exec->count].node = node->number;
    exec->steps[exec->count++].launch = node->launch;
}

cu_result sim_instantiate(cu_graph_exec *made, cu_graph graph, unsigned long long flags) {
    if (flags) return DRIVER_ERROR_INVALID_VALUE;
    cu_graph_exec exec = malloc(sizeof *exec + graph->count * sizeof *exec->steps);
    if (!exec || ash_simulated_driver.create_event(&exec->finished, 0))
        return free(exec), DRIVER_ERROR_OUT_OF_MEMORY;
    exec->source = graph;
    exec->count = 0;
    for (cu_graph_node node = graph->last; node; node = node->earlier) schedule(exec, node);
    return *made = exec, DRIVER_SUCCESS;
}

cu_result sim_update_node(cu_graph_exec exec, cu_graph_node node, const cu_kernel_node *given) {
    for (size_t i = 0; node->graph == exec->source && i < exec->count; i++)
        if (exec->steps[i].node == node->number) return read_node(given, &exec->steps[i].launch);
    return DRIVER_ERROR_INVALID_VALUE;
}

cu_result sim_launch_graph(cu_graph_exec exec, cu_stream stream) {
    cu_result result = ash_simulated_driver.queue_wait(stream, exec->finished, 0);
    for (size_t i = 0; !result && i < exec->count; i++) {
        const launch *step = &exec->steps[i].launch;
        result = sim_launch(step->function, step->blocks, step->parameters, step->bytes, stream);
    }
    return result ?: ash_simulated_driver.record_event(exec->finished, stream);
}

cu_result sim_destroy_graph_exec(cu_graph_exec exec) {
    ash_simulated_driver.destroy_event(exec->finished);
    return free(exec), DRIVER_SUCCESS;
}

cu_result sim_destroy_graph(cu_graph graph) {
    for (cu_graph_node node; (node = graph->last); free(node)) graph->last = node->earlier;
    return free(graph), DRIVER_SUCCESS;
}
