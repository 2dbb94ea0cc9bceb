/* Lets any C file add functions or a type to memtrace._record._core. _core.pyi describes them. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* A list of functions, or a type. */
typedef struct Export {
    PyMethodDef *functions;
    PyTypeObject *type;
    struct Export *next;
} Export;

extern Export *exports;

/* Adds all that is registered to the module. Returns -1 with an exception set if it cannot. */
int exports_add_to(PyObject *module);

#define EXPORT(member, value)                                                                      \
    __attribute__((constructor)) static void export_##member(void)                                 \
    {                                                                                              \
        static Export export = {.member = value};                                                  \
        export.next = exports;                                                                     \
        exports = &export;                                                                         \
    }

/* Each may stand once in a file, as in PYTHON_FUNCTIONS({"note", note, METH_VARARGS, NULL}). */
#define PYTHON_FUNCTIONS(...)                                                                      \
    static PyMethodDef python_functions[] = {__VA_ARGS__, {0}};                                    \
    EXPORT(functions, python_functions)
#define PYTHON_TYPE(name) EXPORT(type, &name)
