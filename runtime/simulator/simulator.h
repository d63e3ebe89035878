/* What the files of the GPU simulator share. `driver.c` holds one lock around the memory and the
 * threads. */
#ifndef ANYSHAPE_SIMULATOR_H
#define ANYSHAPE_SIMULATOR_H

#include "../core/abi.h"
#include "../device/driver.h"

#define FAULT_BYTES 256 /* of the text that describes a kernel's fault */

/* memory.c */
bool sim_open_memory(void); /* false if ANYSHAPE_SIMULATOR_MB is malformed */
size_t sim_total_memory(void);
cu_result sim_allocate(cu_address *address, size_t bytes);
cu_result sim_free(cu_address address);

/* Lets this thread reach the allocation around `address`, or all of them for 0; or stops it. */
void sim_expose(cu_address address, bool is_reachable);

void sim_reuse(cu_address address, size_t bytes);
bool sim_is_in_use(cu_address address, size_t bytes);

/* Whether the bytes around the buffer at `address`, if there is one, are as they were left. */
bool sim_has_clean_margins(cu_address address);

/* threads.c */
typedef struct {
    void (*code)(const ash_word *parameters);
    const ash_simulator **in_use;
} sim_kernel;

float sim_from_half(uint16_t bits);

/* False after a fault, which it describes. */
bool sim_run_grid(sim_kernel kernel, ash_word blocks, const ash_word *parameters, char *fault);

/* driver.c */
#define SIM_PARAMETER_BYTES 4096

struct CUfunc_st {
    sim_kernel kernel;
    bool (*routine)(const ash_word *parameters, char *fault); /* runs once, in place of a kernel */
    char name[32];
    cu_function next;
};

/* Checks a launch, and finds its parameters. */
cu_result sim_read_launch(const cu_kernel_node *launch, const void **parameters, size_t *bytes);
cu_result sim_launch(cu_function function, ash_word blocks, const void *parameters, size_t bytes,
                     cu_stream stream);

/* graphs.c */
#define DECLARE(name, symbol, parameters) cu_result sim_##name parameters;
DRIVER_GRAPH_CALLS(DECLARE)
#undef DECLARE

#endif
