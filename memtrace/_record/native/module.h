/* Lets any C file add functions to memtrace._record._core. _core.pyi describes them. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

typedef struct FunctionList {
    PyMethodDef *functions;
    struct FunctionList *next;
} FunctionList;

extern FunctionList *function_lists;
extern PyTypeObject RecorderType;

/* Once in a file, as in PYTHON_FUNCTIONS({"numpy_attach", numpy_attach, METH_O, NULL}). */
#define PYTHON_FUNCTIONS(...)                                                                      \
    __attribute__((constructor)) static void add_python_functions(void)                            \
    {                                                                                              \
        static PyMethodDef functions[] = {__VA_ARGS__, {0}};                                       \
        static FunctionList list = {functions, NULL};                                              \
        list.next = function_lists;                                                                \
        function_lists = &list;                                                                    \
    }
