/* Replaces the C function pointer of a built-in function or method. The program's objects stay the
 * same, and its tracebacks gain no frame. */
#pragma once

#include <Python.h>
#include <stdbool.h>

/* Has room for the arguments of every calling convention, and passes on those that there are. */
typedef PyObject *(*Builtin)(PyObject *self, void *first, void *second, void *third);

/* Replaces the function once, and stores the old one in `original`. False if it is not a
 * built-in. */
static inline bool builtin_replace(PyObject *callable, Builtin replacement, Builtin *original)
{
    PyMethodDef *method = PyCFunction_Check(callable) ? ((PyCFunctionObject *)callable)->m_ml
                          : Py_IS_TYPE(callable, &PyMethodDescr_Type)
                              ? ((PyMethodDescrObject *)callable)->d_method
                              : NULL;
    if (method && !(method->ml_flags & METH_METHOD) && !*original) {
        *original = (Builtin)(void (*)(void))method->ml_meth;
        method->ml_meth = (PyCFunction)(void (*)(void))replacement;
    }
    return *original != NULL;
}
