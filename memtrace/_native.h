/* The functions of _model/native/sums.c. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

/* Adds them to the module. Returns -1 with an exception set if it cannot. */
int add_sums(PyObject *module);
