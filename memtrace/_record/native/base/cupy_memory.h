/* The one struct of CuPy's that both the hooks and the heap scan read. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* The layout of cupy.cuda.BaseMemory, which hooks/cupy_attach.c checks. */
typedef struct {
    PyObject_HEAD
    intptr_t ptr;
    size_t size;
    int device_id;
} BaseMemory;
