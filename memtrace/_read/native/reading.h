/* The decoder and the masking of secrets, for Python. _native.pyi describes them. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* Adds them to the module. Returns -1 with an exception set if it cannot. */
int add_reading(PyObject *module);
