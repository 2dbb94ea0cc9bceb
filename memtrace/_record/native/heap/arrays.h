/* Reads where an array's elements are, its shape and its dtype, straight from the object. */
#pragma once

#include "objects.h"

typedef struct {
    uint64_t storage; /* an address in its block; 0 while that is being allocated */
    uint64_t start;   /* of its first element */
    uint64_t bytes;   /* that it covers */
    uint64_t whole;   /* the bytes that were asked for its block, where they were rounded; or 0 */
    const int64_t *shape;
    const char *dtype; /* NULL if it has no shape and dtype to show */
    uint16_t bits;     /* if not 0, they end the dtype's name */
    uint16_t dimensions;
    bool repeats; /* it is broadcast, or its windows overlap, so a copy is larger than `bytes` */
    /* For PyTorch: the C++ tensor, and the counts of references to it and to its storage. */
    const void *tensor;
    uint32_t tensor_references, storage_references;
} Array;

/* False if the object is not yet complete. */
bool array_read(PyObject *object, Sort sort, Array *array);
/* Reads a NumPy array at an address that may be anything at all. */
bool array_peek(const void *address, Array *array);
/* Whether the target is the array's base or data, and so only another way to the same block. */
bool array_rests_on(PyObject *object, Sort sort, PyObject *target);
/* The base of a NumPy array, or the Memory object of a CuPy array; or NULL. */
PyObject *array_memory(PyObject *object, Sort sort);
bool numpy_owns_data(PyObject *object);
/* NumPy does not show the collector an array's base, or the elements of an array of objects. */
int numpy_traverse(PyObject *object, visitproc visit, void *context);

/* Sets the shape and the bytes. A step is a stride in units of `step_bytes`. */
void array_measure(Array *array, int64_t dimensions, const int64_t *shape, const int64_t *steps,
                   uint64_t step_bytes, uint64_t item_bytes);
/* Names a NumPy dtype and gives its size. `is_sound` allows following the pointers in it. */
uint64_t array_name_dtype(Array *array, const void *dtype, bool is_sound);

bool numba_read(PyObject *object, Array *array);
bool tensor_read(PyObject *object, Sort sort, Array *array);
/* A tensor keeps these two in C++, where they need have no Python object. */
bool tensor_read_grad(PyObject *object, Array *array);
bool tensor_read_base(PyObject *object, Array *array);

/* Room for numbers that lasts as long as the look, or NULL. */
int64_t *array_numbers(size_t count);
