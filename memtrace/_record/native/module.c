/* memtrace._record._core: the Python face of the recorder. _core.pyi describes it. */
#define PY_SSIZE_T_CLEAN
#include "core/frames.h"

#include "sources/driver.h"
#include "core/recorder.h"
#include "core/regions.h"
#include "core/segments.h"
#include "sources/sources.h"
#include "core/stacks.h"

static PyObject *recorder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    const char *directory;
    unsigned spaces;
    int depth, copies;
    unsigned long long max_size;
    PyObject *notes;
    if (!PyArg_ParseTuple(args, "yIiKpS", &directory, &spaces, &depth, &max_size, &copies, &notes))
        return NULL;
    if (directory[0] != '/' || strlen(directory) >= PATH_MAX || depth < 0 || depth > DEPTH_LIMIT)
        return PyErr_Format(PyExc_ValueError, "the directory or the depth is out of range");
    Recorder *recorder = (Recorder *)type->tp_alloc(type, 0);
    if (!recorder)
        return NULL;
    strcpy(recorder->sink.file.directory, directory);
    recorder->sink.silent = PySys_GetObject("__stderr__") == Py_None;
    recorder->spaces = spaces;
    recorder->depth = depth;
    recorder->max_size = max_size;
    recorder->copies = copies;
    recorder->notes = Py_NewRef(notes);

    recorders_begin_event();
    recorder_start((Recorder *)Py_NewRef(recorder));
    recorders_unlock();
    return (PyObject *)recorder;
}

static void recorder_dealloc(PyObject *self)
{
    Py_DECREF(((Recorder *)self)->notes);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *recorder_stop(PyObject *self, PyObject *args)
{
    Recorder *recorder = (Recorder *)self;
    const char *notes;
    Py_ssize_t length;
    int is_whole_process;
    if (!PyArg_ParseTuple(args, "y#p", &notes, &length, &is_whole_process))
        return NULL;
    if (recorder_is_running(recorder)) {
        driver_sample_all(is_whole_process); /* blocks can end any number of times */
        recorders_begin_event();
        if (length && recorder->state.opened)
            recorder_emit_payload(recorder, KIND_NOTE, (Fields){0}, notes, (size_t)length);
        recorder_finish(recorder);
        recorders_unlock();
        Py_DECREF(self);
    }
    Py_RETURN_NONE;
}

static PyObject *recorder_path(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    char path[PATH_MAX];
    recorders_lock();
    strcpy(path, ((Recorder *)self)->sink.file.path);
    recorders_unlock();
    return path[0] ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
}

static PyObject *recorder_usage(PyObject *self, PyObject *args)
{
    unsigned space;
    if (!PyArg_ParseTuple(args, "I", &space))
        return NULL;
    if (space >= SPACE_COUNT)
        return PyErr_Format(PyExc_ValueError, "no space has the number %u", space);
    const Recorder *recorder = (Recorder *)self;
    recorders_lock();
    long long live = recorder->state.level[LIVE][space], peak = recorder->state.peak[space];
    unsigned long long reserved = recorder_traces(recorder, space) ? segments_in_space(space) : 0;
    recorders_unlock();
    return Py_BuildValue("LLK", live, peak, reserved);
}

static PyObject *recorder_enter(PyObject *self, PyObject *args)
{
    const char *name;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#", &name, &length))
        return NULL;
    return span_enter((Recorder *)self, name, (size_t)length);
}

static PyMethodDef recorder_methods[] = {
    {"stop", recorder_stop, METH_VARARGS, NULL},
    {"path", recorder_path, METH_NOARGS, NULL},
    {"usage", recorder_usage, METH_VARARGS, NULL},
    {"enter", recorder_enter, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject RecorderType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memtrace._record._core.Recorder",
    .tp_basicsize = sizeof(Recorder),
    .tp_new = recorder_new,
    .tp_dealloc = recorder_dealloc,
    .tp_methods = recorder_methods,
};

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

static PyMethodDef functions[] = {
    {"note", note, METH_VARARGS, NULL},
    {"set_task", set_task, METH_O, NULL},
    {"pause_thread", pause_thread, METH_NOARGS, NULL},
    {"resume_thread", resume_thread, METH_NOARGS, NULL},
    {"numpy_attach", numpy_attach, METH_O, NULL},
    {"numpy_is_attached", numpy_is_attached, METH_NOARGS, NULL},
    {"cupy_attach", cupy_attach, METH_VARARGS, NULL},
    {"cupy_is_attached", cupy_is_attached, METH_NOARGS, NULL},
    {"cupy_find_owners", cupy_find_owners, METH_VARARGS, NULL},
    {"cupy_adopt_pool", cupy_adopt_pool, METH_VARARGS, NULL},
    {"cupy_adopt_pinned", cupy_adopt_pinned, METH_O, NULL},
    {"cupti_attach", cupti_attach, METH_O, NULL},
    {"cupti_flush", cupti_flush, METH_NOARGS, NULL},
    {"cupti_detach", cupti_detach, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "memtrace._record._core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddType(module, &RecorderType) < 0 || PyModule_AddType(module, &SpanType) < 0 ||
         PyModule_AddIntConstant(module, "DEPTH_LIMIT", DEPTH_LIMIT) < 0))
        Py_CLEAR(module);
    return module;
}
