/* What imports.py needs of C. */
#include "module.h"

#include "core/loading.h"

/* `functions` is what bracket() was given. */
static PyObject *call_bracketed(PyObject *functions, PyObject *argument)
{
    PyObject *ready = PyObject_CallOneArg(PyTuple_GET_ITEM(functions, 0), argument);
    if (!ready)
        return NULL;
    Py_DECREF(ready);
    PyObject *result = PyObject_CallOneArg(PyTuple_GET_ITEM(functions, 1), argument);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *done = PyObject_CallFunctionObjArgs(PyTuple_GET_ITEM(functions, 2), argument,
                                                  result ? Py_True : Py_False, NULL);
    if (type)
        PyErr_Restore(type, value, traceback);
    if (!done)
        Py_CLEAR(result);
    Py_XDECREF(done);
    return result;
}

static PyObject *bracket(PyObject *Py_UNUSED(module), PyObject *functions)
{
    static PyMethodDef definition = {"exec_module", call_bracketed, METH_O, NULL};
    PyObject *before, *function, *after;
    if (!PyArg_ParseTuple(functions, "OOO", &before, &function, &after))
        return NULL;
    return PyCFunction_New(&definition, functions);
}

static PyObject *watch_loading(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long start;
    if (!PyArg_ParseTuple(args, "K", &start))
        return NULL;
    loading_watch(start);
    Py_RETURN_NONE;
}

static PyObject *note_import(PyObject *Py_UNUSED(module), PyObject *name)
{
    if (PyUnicode_Check(name))
        loading_note_import(name);
    Py_RETURN_NONE;
}

PYTHON_FUNCTIONS({"bracket", bracket, METH_VARARGS, NULL},
                 {"watch_loading", watch_loading, METH_VARARGS, NULL},
                 {"note_import", note_import, METH_O, NULL})
