/* The calls with which Python code records: blocks, notes, tasks and pauses. */
#include "base/exports.h"

#include "core/ledgers.h"
#include "core/segments.h"
#include "core/stacks.h"
#include "cpython/frames.h"
#include "cuda/driver.h"

static PyObject *set_spaces(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *names;
    if (!PyArg_ParseTuple(args, "O!II", &PyTuple_Type, &names, &space_table.on_card,
                          &space_table.on_host))
        return NULL;
    if (PyTuple_GET_SIZE(names) > SPACE_COUNT)
        return PyErr_Format(PyExc_ValueError, "a trace has room for %d spaces", SPACE_COUNT);
    for (Py_ssize_t space = 0; space < PyTuple_GET_SIZE(names); space++)
        if (!(space_table.names[space] = PyUnicode_AsUTF8(PyTuple_GET_ITEM(names, space))))
            return NULL;
    Py_INCREF(names); /* it owns the text of the names */
    Py_RETURN_NONE;
}

static PyObject *record(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned char kind, space, device = 0;
    unsigned long long address, size = 0;
    if (!PyArg_ParseTuple(args, "bbK|KB", &kind, &space, &address, &size, &device))
        return NULL;
    if (space >= SPACE_COUNT || !space_table.names[space])
        return PyErr_Format(PyExc_ValueError, "no space has the number %d", space);
    Fields block = {.address = address, .size = size, .space = space, .device = device};
    uint64_t key = block_key(space, address);
    if (!address && kind != KIND_FAILURE)
        Py_RETURN_NONE;

    if (kind == KIND_ALLOCATE)
        record_allocation(LIVE, key, &block);
    else if (kind == KIND_FREE)
        record_free(LIVE, key);
    else if (kind == KIND_RESERVE)
        segment_reserve(key, block);
    else if (kind == KIND_RELEASE)
        segment_release(key);
    else if (kind == KIND_FAILURE)
        record_failure(space, device, size, 0);
    else
        return PyErr_Format(PyExc_ValueError, "events of kind %d cannot be recorded", kind);

    if (is_gpu_space(space) && kind == KIND_ALLOCATE)
        driver_observe(device);
    if (is_gpu_space(space) && kind == KIND_FAILURE)
        driver_sample(device);
    Py_RETURN_NONE;
}

static PyObject *is_recording(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyBool_FromLong(recorders != NULL);
}

static PyObject *hide_frames(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *folder;
    if (!PyArg_ParseTuple(args, "U", &folder))
        return NULL;
    frames_hidden_folder = Py_NewRef(folder);
    Py_RETURN_NONE;
}

static PyObject *note(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *bytes;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#", &bytes, &length))
        return NULL;
    record_note(bytes, (size_t)length);
    Py_RETURN_NONE;
}

static PyObject *set_task(PyObject *Py_UNUSED(module), PyObject *name)
{
    const char *bytes = PyBytes_AsString(name);
    if (!bytes)
        return NULL;
    stacks_set_task(bytes);
    Py_RETURN_NONE;
}

static PyObject *pause_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    pauses++;
    own_pauses++;
    Py_RETURN_NONE;
}

static PyObject *resume_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    own_pauses--;
    pauses--;
    Py_RETURN_NONE;
}

static PyObject *stem_of_files(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *host, *pid;
    unsigned attempt;
    char stem[NAME_MAX];
    if (!PyArg_ParseTuple(args, "sIs", &host, &attempt, &pid))
        return NULL;
    file_stem(stem, host, attempt, pid);
    return PyUnicode_FromString(stem);
}

PYTHON_FUNCTIONS({"set_spaces", set_spaces, METH_VARARGS, NULL},
                 {"record", record, METH_VARARGS, NULL},
                 {"is_recording", is_recording, METH_NOARGS, NULL},
                 {"hide_frames", hide_frames, METH_VARARGS, NULL},
                 {"note", note, METH_VARARGS, NULL}, {"set_task", set_task, METH_O, NULL},
                 {"pause_thread", pause_thread, METH_NOARGS, NULL},
                 {"resume_thread", resume_thread, METH_NOARGS, NULL},
                 {"file_stem", stem_of_files, METH_VARARGS, NULL})
