/* Standard error, for Python. */
#include "_native.h"

#include "_record/native/core/streams.h"

static PyObject *is_ready(PyObject *Py_UNUSED(module), PyObject *args)
{
    int descriptor;
    if (!PyArg_ParseTuple(args, "i", &descriptor))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread(); /* the pipe's reader may be a thread */
    bool answer = stream_is_ready(descriptor);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(answer);
}

static PyObject *write_stderr(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#", &text, &length))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    stderr_write(text, (size_t)length);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"is_ready", is_ready, METH_VARARGS, NULL},
    {"write_stderr", write_stderr, METH_VARARGS, NULL},
    {0},
};

int add_messages(PyObject *module)
{
    if (PySys_GetObject("__stderr__") != Py_None)
        stderr_remember();
    return PyModule_AddFunctions(module, functions);
}
