/* The Python type AtomicFile, with its row printer. _native.pyi describes it. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* Adds it to the module. Returns -1 with an exception set if it cannot. */
int add_writing(PyObject *module);
