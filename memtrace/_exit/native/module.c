#include "module.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include "_record/native/base/streams.h"
#include "reporter.h"
#include "signals.h"

#define RESERVED_BYTES (4 << 20) /* for the timelines' buffers, and one arena of Python's */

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

static PyObject *open_path(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    int flags;
    if (!PyArg_ParseTuple(args, "yi", &path, &flags))
        return NULL;
    int descriptor = open_private(path, flags);
    return descriptor < 0 ? PyErr_SetFromErrnoWithFilename(PyExc_OSError, path)
                          : PyLong_FromLong(descriptor);
}

static PyObject *hold_signals(PyObject *Py_UNUSED(module), PyObject *is_over)
{
    signals_hold(is_over == Py_True);
    Py_RETURN_NONE;
}

static PyObject *release_signals(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    signals_release();
    Py_RETURN_NONE;
}

static PyObject *die_with_parent(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Py_RETURN_NONE;
}

/* The pages are never touched, so they count against `ulimit -v` and `-d`, but not in RSS. */
static PyObject *reserve_address_space(PyObject *Py_UNUSED(module), PyObject *is_wanted)
{
    static void *pages = MAP_FAILED;
    if (is_wanted == Py_True && pages == MAP_FAILED)
        pages = mmap(NULL, RESERVED_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    else if (is_wanted != Py_True && pages != MAP_FAILED && munmap(pages, RESERVED_BYTES) == 0)
        pages = MAP_FAILED;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"is_ready", is_ready, METH_VARARGS, NULL},
    {"write_stderr", write_stderr, METH_VARARGS, NULL},
    {"open_private", open_path, METH_VARARGS, NULL},
    {"hold_signals", hold_signals, METH_O, NULL},
    {"release_signals", release_signals, METH_NOARGS, NULL},
    {"run_reporter", run_reporter, METH_VARARGS, NULL},
    {"die_with_parent", die_with_parent, METH_NOARGS, NULL},
    {"reserve_address_space", reserve_address_space, METH_O, NULL},
    {0},
};

int add_exit_functions(PyObject *module)
{
    if (PySys_GetObject("__stderr__") != Py_None)
        stderr_remember();
    return PyModule_AddFunctions(module, functions);
}
