/* The contract between generated code and the runtime.
 *
 * Stored artifacts depend on every line here, so the table only grows at its end, and each
 * addition raises ASH_ABI_VERSION. Generated code has no undefined symbols: it reaches the
 * runtime through the table alone.
 *
 * A "view" is 2 + 2 * rank words: its ash_buffer, the address of its first element, its sizes,
 * and its strides in bytes. Elements need not be aligned.
 *
 * A "nest" describes a loop nest in rank + operands * (1 + rank) words: the sizes, outermost
 * first, then for each operand its value at the first point and its step along each axis.
 * Operands are addresses, or plain counters.
 */
#ifndef ANYSHAPE_ABI_H
#define ANYSHAPE_ABI_H

#include <stdint.h>

#define ASH_ABI_VERSION 7
#define ASH_MAX_RANK 32
#define ASH_MAX_SIZE ((int64_t)1 << 48) /* of one axis, and of a whole array in elements */
#define ASH_MAX_CHUNKS 256
#define ASH_MAX_ERROR_VALUES 128

typedef int64_t ash_word;

/* Both structs go on privately: generated code uses only the fields named here.
 *   ash_buffer: word 0 is the address of its memory, word 1 is 1 if it may be written.
 *   ash_call:   word 0 is the address of the ash_runtime table. Since version 2, the code keeps
 *               in word 1 the number of the kernel that it is about to run, for profiles. */
typedef struct ash_buffer ash_buffer;
typedef struct ash_call ash_call;

/* The library's one export, "ash_main". It returns only on success: a failure jumps out of it,
 * and the runtime then frees every buffer of the call.
 *
 * arguments: the leaves of the parameters in order, the weights, then the named sizes. An array
 *   is a view; an int, a float (double), a bool (0 or 1) or a size is one word; a complex is two.
 * results: word 0 says which of the signature's outcomes was returned, and its leaves follow. An
 *   array is a view that holds one reference to its buffer. A scalar takes two words and starts
 *   with the bytes of its NumPy dtype. */
typedef void (*ash_main)(ash_call *call, const ash_word *arguments, ash_word *results);

/* Runs one block of a nest. `block` is the number of its chunk, its rows, the count of points in
 * a row, then three words for each operand: its value at the block's first point, its step from
 * row to row, and its step within a row. Neither rows nor count is 0.
 * Of the table, a task uses only `poll`. */
typedef void (*ash_task)(ash_call *call, const void *frame, const ash_word *block);

enum { ASH_LAYOUT_UFUNC = 0, ASH_LAYOUT_LIKE = 1 };
enum { ASH_ORDERED = 1, ASH_SHORT_ROWS = 2, ASH_MAY_OVERLAP = 4, ASH_IN_STRIPS = 8 };
enum { ASH_SEARCHES = 16 };
enum { ASH_AVX_VNNI = 1, ASH_AVX512_VNNI = 2, ASH_ARM_DOT = 4 };
enum { ASH_REACH_OPERANDS, ASH_REACH_STATE, ASH_REACH_KEEPS, ASH_REACH_MEMORY };
enum { ASH_READS = 0x100, ASH_WRITES = 0x200, ASH_IN_PLACE = 0x400 };

typedef struct ash_runtime {
    /* Ends the call with the error that the artifact lists for `site`. Never returns. */
    void (*fail)(ash_call *call, ash_word site, const ash_word *values, ash_word count);

    /* Long loops call this now and then, from any thread. Does not return once the call is
     * cancelled. */
    void (*poll)(ash_call *call);

    /* A buffer with one reference, aligned to 64 bytes. Fails at `site` as NumPy would: with
     * ValueError if the byte count overflows, otherwise with MemoryError. */
    ash_buffer *(*allocate)(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                            const ash_word *sizes, ash_word zeroed);

    /* Both accept NULL, and the buffers of arguments. */
    void (*retain)(ash_call *call, ash_buffer *buffer);
    void (*release)(ash_call *call, ash_buffer *buffer);

    /* Dense strides, in elements, with the axis order that NumPy gives the result of a ufunc on
     * these operands, or `empty_like` of the one operand. `words` holds the sizes, then `rank`
     * strides for each operand, in any unit. */
    void (*layout)(ash_word rule, ash_word rank, ash_word operands, const ash_word *words,
                   ash_word *strides);

    /* Completes `result`, a view whose sizes are filled in, as NumPy's C-order reshape of
     * `source`: in place if the strides allow it, otherwise as a copy. Either way `result` holds
     * a reference of its own. */
    void (*reshape)(ash_call *call, ash_word site, ash_word itemsize, ash_word source_rank,
                    const ash_word *source, ash_word result_rank, ash_word *result);

    /* 0 only if the two views certainly share no byte. */
    ash_word (*overlaps)(ash_word itemsize_a, ash_word rank_a, const ash_word *a,
                         ash_word itemsize_b, ash_word rank_b, const ash_word *b);

    /* Copies between views of one shape that do not overlap. */
    void (*copy)(ash_call *call, ash_word itemsize, ash_word rank, const ash_word *target,
                 const ash_word *source);

    /* Rewrites a nest to visit the same points faster: the axis that suits the first `addresses`
     * operands goes last, and axes that every operand can walk as one are merged, leaving axes of
     * size 1 at the front. With ASH_ORDERED the points keep their order. A short last axis changes
     * places with a long one, unless ASH_SHORT_ROWS is given. */
    void (*arrange)(ash_word rank, ash_word operands, ash_word addresses, ash_word flags,
                    ash_word *nest);

    /* Runs `task` over a nest whose points take about `cost` sixteenths of a cycle each, on
     * several threads if that pays. Rows are cut only at multiples of `lanes`. The nest is split
     * into at most ASH_MAX_CHUNKS chunks that depend on the sizes, `cost` and `lanes` alone; one
     * thread runs the blocks of a chunk, in order. With ASH_ORDERED the calling thread visits all
     * points in order, as chunk 0. Returns the number of chunks: 0 for a nest with no points.
     * ASH_IN_STRIPS is a hint that a point reads much, and the same as those in other rows do.
     *
     * If `partials` is not NULL it has two words for each possible chunk, and those of chunk 0
     * are copied to the others in use before any task runs. With ASH_SEARCHES, a point may be
     * visited twice, and once a task has set the second word of its chunk, later points need not
     * be visited at all. */
    ash_word (*launch)(ash_call *call, ash_task task, const void *frame, ash_word rank,
                       ash_word operands, const ash_word *nest, ash_word cost, ash_word lanes,
                       ash_word flags, ash_word *partials);

    /* out = a @ b for float (itemsize 4) or double views with equal leading sizes. `out` is dense
     * in C order and overlaps neither. */
    void (*matmul)(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                   const ash_word *out, const ash_word *a, const ash_word *b);

    /* The next four serve programs for a GPU. There a view's address is one of the device, and is
     * aligned to its item size, as are its strides; `allocate` aligns to 256 bytes. Such a program
     * never uses `reshape`, `copy`, `launch` or `matmul`. All its work goes in order to one stream.
     */

    /* As `reshape`, but it never copies and takes no reference. 0 if there is no such view. */
    ash_word (*restride)(ash_word itemsize, ash_word source_rank, const ash_word *source,
                         ash_word result_rank, ash_word *result);

    /* Queues "kernel<number>", whose parameters are `count` words, on a one-dimensional grid of
     * ASH_BLOCK_THREADS threads a block. Does nothing if `blocks` is 0. */
    void (*queue)(ash_call *call, ash_word number, ash_word blocks, const ash_word *parameters,
                  ash_word count);

    /* How many blocks fill the device: kernels loop over what their grid does not cover. */
    ash_word (*capacity)(ash_call *call);

    /* Waits for the queued work, and copies up to 16 bytes from the device. */
    void (*fetch)(ash_call *call, void *target, ash_word address, ash_word bytes);

    /* Since version 2. These serve programs for a CPU. */

    /* As `matmul`, but it sums over `depth` axes: the last ones of `a`, and those before the last
     * of `b`. `rank` is that of `out`. */
    void (*contract)(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                     ash_word depth, const ash_word *out, const ash_word *a, const ash_word *b);

    /* As `launch`, for a nest that is not yet arranged and has at least one axis. One more word
     * for each operand follows it: 0 for a counter, and those come last; otherwise its item size,
     * plus ASH_READS and ASH_WRITES if the task uses just the one item at each point. The task may
     * be given copies of such operands.
     *
     * With ASH_MAY_OVERLAP, the first operand is the only one written, and the result is as if all
     * the others had been read before that. One marked ASH_IN_PLACE is that operand itself. */
    ash_word (*sweep)(ash_call *call, ash_task task, const void *frame, ash_word rank,
                      ash_word operands, ash_word *nest, ash_word cost, ash_word lanes,
                      ash_word flags, ash_word *partials);

    /* Fills `target`, which has `room` for items of `itemsize`, with the values whose flags are 1,
     * in C order. The task stores each point's value and flag at two more operands, which follow
     * those of the nest. The nest is not yet arranged, and has at least one axis. */
    void (*compact)(ash_call *call, ash_task task, const void *frame, ash_word rank,
                    ash_word operands, ash_word *nest, ash_word cost, ash_word itemsize,
                    ash_word target, ash_word room);

    /* Runs the iterations from `first` up to `stop`, on several threads if there are at least
     * `least` and that pays. The task's block is 0, a first iteration and a stop, and it may use
     * the whole table. If iterations fail, the earliest decides the error, but later ones may have
     * run. Since version 4, a `least` of 0 says that sharing is known to pay. Since version 5, one
     * below 0 also says that the loop is one kernel, which a profile need not run on one thread. */
    void (*share)(ash_call *call, ash_task task, const void *frame, ash_word first, ash_word stop,
                  ash_word least);

    /* Sorts each row of a view of signed integers of 4 or 8 bytes, which is dense in C order. With
     * `gives_positions`, keys of 8 bytes are replaced by the positions that sort them stably. */
    void (*sort)(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                 const ash_word *keys, ash_word gives_positions);

    /* Since version 3. */

    /* As `launch`, for a nest of at least one axis in which each point walks rows of its own. A
     * count follows the nest, and for each such row its operand, its use as in `sweep`, and its
     * length. The last operands stand still, and hold the steps within those rows. The task may be
     * given copies of the rows, with other steps. */
    ash_word (*launch_rows)(ash_call *call, ash_task task, const void *frame, ash_word rank,
                            ash_word operands, const ash_word *nest, ash_word cost, ash_word lanes,
                            ash_word flags, ash_word *partials);

    /* Since version 4. */

    /* As `sort`, but only the ranks from `first` up to `end` are sure to be in their places. Each
     * other key is on its side of those. Positions are always sorted whole. */
    void (*partition)(ash_call *call, ash_word site, ash_word itemsize, ash_word rank,
                      const ash_word *keys, ash_word gives_positions, ash_word first, ash_word end);

    /* Makes the host call that the artifact lists under `number`. `words` holds its operands, which
     * it borrows, and then room for its results, all laid out as the results of `ash_main` are. */
    void (*host)(ash_call *call, ash_word number, ash_word *words);

    /* The address of the C function that the artifact lists under `number`. */
    ash_word (*symbol)(ash_call *call, ash_word number);

    /* 0 if this thread's stack has too little room for a recursion to go deeper. */
    ash_word (*has_stack)(void);

    /* What this processor has beyond its target, as ASH_*_VNNI and ASH_ARM_DOT flags. */
    ash_word (*extensions)(void);

    /* Since version 6. These serve programs for a GPU, which no longer use `fetch`, and never use
     * `host`. The runtime keeps the host's copies of device memory in step with it. */

    /* Load and store an element of up to 16 bytes. `is_in_loop` is a hint that many more of the
     * buffer's elements follow before the next kernel, as they do after any store. */
    void (*read)(ash_call *call, ash_buffer *buffer, ash_word address, ash_word bytes, void *target,
                 ash_word is_in_loop);
    void (*write)(ash_call *call, ash_buffer *buffer, ash_word address, ash_word bytes,
                  const void *source);

    /* Where the host finds that address of the buffer, until the next kernel. */
    ash_word (*host_address)(ash_call *call, ash_buffer *buffer, ash_word address, ash_word writes);

    /* As `host`. `reach` is an ASH_REACH_*, as the dialect's `REACHES` describes them. Below
     * ASH_REACH_MEMORY, each operand that it writes to goes through `host_address` first. */
    void (*host_from_gpu)(ash_call *call, ash_word number, ash_word *words, ash_word reach);

    /* Since version 7. */

    /* For a GPU. Queues out = a @ b in a library and gives 1, or gives 0 if the program has to
     * multiply. `words` holds the item sizes of the result and of the factors, which are floats, a
     * rank, and a nest of `out`, `a` and `b` whose last axes are the rows, the columns and the terms.
     * With an `out` at address 0, it only says whether to try. */
    ash_word (*offer_product)(ash_call *call, const ash_word *words);

    /* For a CPU. The buffer consists of items of `width` words. Those words whose bits are set in
     * `links` are NULL or references to buffers, which are released when this one is. */
    void (*hold)(ash_call *call, ash_buffer *buffer, ash_word width, ash_word links);
} ash_runtime;

#define ASH_BLOCK_THREADS 256

/* A library for a GPU also exports:
 *   const ash_word ash_kernel_count;
 *   const ash_word ash_writes_arguments;   0 if it never writes to an array that it is given, and 2
 *                                          if it and Python may both write to a weight
 *   const char ash_ptx[];                  ends with a NUL
 * One for the simulator has no `ash_ptx`, and instead:
 *   void kernel<number>(const ash_word *parameters);    runs one thread
 *   const ash_simulator *ash_simulator_in_use;          set before a kernel runs
 * Its shared memory is a variable of the library, so blocks must run one after another. */
typedef struct ash_simulator {
    ash_word thread, block, blocks; /* of the thread that is running */
    void (*barrier)(void);          /* bar.sync 0 */

    /* shfl.sync.idx.b32 with every lane taking part: gives the `value` of lane `source`. */
    uint32_t (*shuffle)(uint32_t value, uint32_t source);

    /* mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32. `registers` holds this lane's four of A,
     * two of B and four of C, and those of C are replaced by those of D. */
    void (*multiply)(uint32_t *registers);

    /* A kernel may store a number here just before one of the three calls. Threads that meet with
     * different numbers have diverged, which is an error. */
    ash_word site;
} ash_simulator;

#endif
