/* The Python side of the model of a pool. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* Adds the type Pool to the module. Returns -1 on an error. */
int add_replaying(PyObject *module);
