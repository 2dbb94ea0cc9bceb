/* CuPy's memory. cupy_attach.c reroutes CuPy's allocators through the functions declared here.
 *
 * Every object that the program gets is CuPy's own. Nothing here runs Python bytecode, and an
 * exception that CuPy raises passes through untouched. */
#pragma once

#include "cupy_objects.h"

typedef PyObject *(*Method)(PyObject *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords);

/* A call that was meant for one of CuPy's functions. */
typedef struct {
    Method original;
    PyObject *self;
    PyObject *const *args;
    Py_ssize_t count;
    PyObject *keywords;
} Call;

/* By position and by keyword. */
static inline Py_ssize_t argument_count(Call call)
{
    return call.count + (call.keywords ? PyTuple_GET_SIZE(call.keywords) : 0);
}

static inline PyObject *call_original(Call call)
{
    return call.original(call.self, call.args, call.count, call.keywords);
}

PyObject *on_pool_malloc(Call call);
PyObject *on_pinned_pool_malloc(Call call);
PyObject *on_async_pool_malloc(Call call);
PyObject *on_async_pool_trim(Call call);
PyObject *on_pooled_free(Call call);
PyObject *on_pinned_init(Call call);
PyObject *on_pinned_free(Call call);
int on_memory_init(initproc original, Space space, PyObject *self, PyObject *args,
                   PyObject *keywords);
void on_memory_dealloc(PyObject *self, Space space_of_older_pools);

/* These stand in for whatever allocator the program has set, which is their first argument. */
PyObject *on_device_allocator(PyObject *allocator, PyObject *size);
PyObject *on_pinned_allocator(PyObject *allocator, PyObject *size);

/* Whether this thread is inside one of the functions above, whose memory is counted already. */
bool cupy_is_allocating(void);
