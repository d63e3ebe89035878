/* Runs a plan's size program, which finds the named sizes and checks every dim.
 * It serves both the Python binding and the C export. */
#ifndef ANYSHAPE_SIZES_H
#define ANYSHAPE_SIZES_H

#include <stdbool.h>

#include "abi.h"

#define SIZE_STACK_DEPTH 128 /* `MAX_DIM_LENGTH` keeps expressions within this */

/* As `plan.Opcode` numbers them. */
enum { OP_CONSTANT, OP_LOAD, OP_STORE, OP_REQUIRE, OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_DIVIDE };

static inline bool combine(ash_word opcode, ash_word *left, ash_word right) {
    if (opcode == OP_ADD) return !__builtin_add_overflow(*left, right, left);
    if (opcode == OP_SUBTRACT) return !__builtin_sub_overflow(*left, right, left);
    if (opcode == OP_MULTIPLY) return !__builtin_mul_overflow(*left, right, left);
    if (right == 0 || *left == INT64_MIN) return false;
    *left = *left / right - (*left % right != 0 && (*left < 0) != (right < 0));
    return true;
}

/* If the sizes do not fit, `culprit` is the word of the one to blame, or -1 after an overflow. */
static inline bool solve_sizes(const ash_word *steps, ash_word length, ash_word *words,
                               ash_word *culprit) {
    ash_word stack[SIZE_STACK_DEPTH], depth = 0;
    for (ash_word at = 0; at < length; at += 2) {
        ash_word opcode = steps[at], operand = steps[at + 1];
        if (opcode == OP_CONSTANT || opcode == OP_LOAD) {
            if (depth == 0) *culprit = operand; /* a name is solved from the size loaded first */
            stack[depth++] = opcode == OP_LOAD ? words[operand] : operand;
            continue;
        }
        ash_word top = stack[--depth];
        if (opcode == OP_STORE) {
            if (top < 0 || top > ASH_MAX_SIZE) return false;
            words[operand] = top;
        } else if (opcode == OP_REQUIRE) {
            *culprit = operand;
            if (words[operand] != top) return false;
        } else if (!combine(opcode, &stack[depth - 1], top)) {
            *culprit = -1;
            return false;
        }
    }
    return true;
}

#endif
