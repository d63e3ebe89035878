/* Calls the programs from many threads, and then with bad arguments. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "network.h"
#include "numbers.h"
#include "sized.h"

#define THREADS 8
#define ROWS 4000

static float inputs[ROWS * 5], bias = 0.5f;
static double ones[] = {1, 1, 1, 1, 1};

static anyshape_array vector(int64_t size) { return anyshape_dense(ANYSHAPE_F64, ones, 1, &size); }

static void refused(const anyshape_array *edges, anyshape_array cells) {
    sized_result result;
    anyshape_error error;
    memset(&result, 0xff, sizeof result);
    assert(sized_call(edges, &cells, 1, &result, &error) == ANYSHAPE_BAD_ARGUMENT);
    assert(sized_call(edges, &cells, 1, NULL, NULL) == ANYSHAPE_BAD_ARGUMENT);
    sized_release(&result);
    printf("%s: %s\n", error.type, error.message);
}

static void *work(void *result) {
    int64_t shape[] = {ROWS, 5};
    anyshape_array x = anyshape_dense(ANYSHAPE_F32, inputs, 2, shape);
    anyshape_array b = anyshape_dense(ANYSHAPE_F32, &bias, 0, NULL);
    anyshape_array edges = vector(1), cells = vector(0);
    for (int iteration = 0; iteration < 20; iteration++) {
        network_release(result);
        assert(network_call(&x, &b, result, NULL) == ANYSHAPE_OK);
        assert(network_call(&x, &b, NULL, NULL) == ANYSHAPE_OK);
        assert(sized_call(&edges, &cells, 9, NULL, NULL) == ANYSHAPE_RAISED);
    }
    return NULL;
}

int main(void) {
    static network_result results[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < ROWS * 5; i++) inputs[i] = i % 17 / 8.0f;
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, &results[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = THREADS - 1; i >= 0; i--) {
        network_result *result = &results[i];
        assert(!memcmp(result->a_key.data, results[0].a_key.data, ROWS * 9 * sizeof(float)));
        assert(result->views_2.data == inputs + 5 && !result->views_2.writable);
        assert(result->views_0.writable && !result->views_3.writable);
        network_release(result);
        network_release(result);
    }

    anyshape_array edges = vector(5), wrong = vector(2);
    refused(NULL, vector(2));
    refused(&edges, vector(3));
    refused(&edges, vector(-1));
    refused(&edges, vector((int64_t)1 << 60));
    wrong.dtype = ANYSHAPE_I32;
    refused(&edges, wrong);
    refused(&edges, anyshape_dense(ANYSHAPE_F64, ones, 0, NULL));
    refused(&edges, anyshape_dense(ANYSHAPE_F64, NULL, 1, wrong.shape));

    anyshape_error error;
    anyshape_array small = anyshape_dense(ANYSHAPE_I8, "ab", 1, wrong.shape);
    anyshape_array halves = anyshape_dense(ANYSHAPE_F16, ones, 1, wrong.shape);
    assert(numbers_call(&small, &halves, false, 1, NULL, &error) == ANYSHAPE_RAISED);
    printf("%s: %.*s\n", error.type, (int)strcspn(error.message, "\n"), error.message);
    return 0;
}
