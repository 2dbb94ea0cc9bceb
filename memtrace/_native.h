/* The parts of memtrace._native, and what they share. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "_read/native/batch.h"

/* Each adds its names to the module, and returns -1 with an exception set if it cannot. */
int add_reading(PyObject *module);
int add_sums(PyObject *module);
int add_writing(PyObject *module);
int add_ending(PyObject *module);
int add_messages(PyObject *module);

#define COLUMN_COUNT 8

/* The columns of an Events object, for as long as they are borrowed. */
typedef struct {
    Batch batch;
    Py_buffer views[COLUMN_COUNT];
} Columns;

/* False with an exception set unless the columns are contiguous and equally long. */
bool columns_borrow(Columns *columns, PyObject *events, bool to_write);
void columns_return(Columns *columns);
