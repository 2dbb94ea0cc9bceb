/* The sources of events, as the module offers them to Python. _core.pyi describes each. */
#pragma once

#include <Python.h>

PyObject *numpy_attach(PyObject *module, PyObject *api_capsule);
PyObject *numpy_is_attached(PyObject *module, PyObject *nothing);

PyObject *cupy_attach(PyObject *module, PyObject *args);
PyObject *cupy_is_attached(PyObject *module, PyObject *nothing);
PyObject *cupy_find_owners(PyObject *module, PyObject *args);
PyObject *cupy_adopt_pool(PyObject *module, PyObject *args);
PyObject *cupy_adopt_pinned(PyObject *module, PyObject *memory);

PyObject *cupti_attach(PyObject *module, PyObject *path);
PyObject *cupti_flush(PyObject *module, PyObject *nothing);
PyObject *cupti_detach(PyObject *module, PyObject *nothing);

/* Tells the user, in the summary, that some memory went unseen. */
#define RECORD_GAP(text) record_note("gap=" text, sizeof("gap=" text))
