/* Runs _exit/reporter.py as a child process, at once or while this process exits. */
#pragma once

#include <Python.h>

/* _native.run_reporter(), which _native.pyi describes. */
PyObject *run_reporter(PyObject *module, PyObject *args);
