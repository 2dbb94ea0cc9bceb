/* The parts of memtrace._native. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

/* Each adds its names to the module, and returns -1 with an exception set if it cannot. */
int add_reading(PyObject *module);
int add_sums(PyObject *module);
int add_writing(PyObject *module);
