/* memtrace._record._core: the Python face of the recorder. _core.pyi describes it. */
#include "module.h"

#include "cpython/frames.h"
#include "core/lifetime.h"
#include "core/regions.h"
#include "core/segments.h"
#include "core/stacks.h"
#include "core/streams.h"

FunctionList *function_lists;

static PyObject *recorder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    const char *directory, *endings, *notes;
    Py_ssize_t endings_length, notes_length;
    unsigned spaces;
    int depth, copies, explain;
    unsigned long long max_size;
    if (!PyArg_ParseTuple(args, "yy#IiKppy#", &directory, &endings, &endings_length, &spaces,
                          &depth, &max_size, &copies, &explain, &notes, &notes_length))
        return NULL;
    if (directory[0] != '/' || strlen(directory) >= PATH_MAX || depth < 0 || depth > DEPTH_LIMIT ||
        (size_t)endings_length + 1 >= sizeof (File){0}.endings)
        return PyErr_Format(PyExc_ValueError, "the folder, endings or depth are out of range");
    Recorder *recorder = (Recorder *)type->tp_alloc(type, 0);
    if (!recorder)
        return NULL;
    strcpy(recorder->sink.file.directory, directory);
    memcpy(recorder->sink.file.endings, endings, (size_t)endings_length);
    recorder->spaces = spaces;
    recorder->depth = depth;
    recorder->max_size = max_size;
    recorder->copies = copies;
    recorder->explain = explain;
    recorder_add_notes(recorder, notes, (size_t)notes_length);
    recorder_start((Recorder *)Py_NewRef(recorder));
    return (PyObject *)recorder;
}

static void recorder_dealloc(PyObject *self)
{
    free(((Recorder *)self)->notes);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *recorder_stop(PyObject *self, PyObject *args)
{
    const char *notes;
    Py_ssize_t length;
    int is_whole_process;
    if (!PyArg_ParseTuple(args, "y#p", &notes, &length, &is_whole_process))
        return NULL;
    if (recorder_is_running((Recorder *)self)) {
        recorder_finish((Recorder *)self, is_whole_process, notes, (size_t)length);
        Py_DECREF(self);
    }
    Py_RETURN_NONE;
}

static PyObject *recorder_path(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    char path[PATH_MAX];
    recorders_lock();
    file_follow(&((Recorder *)self)->sink.file);
    strcpy(path, ((Recorder *)self)->sink.file.path);
    recorders_unlock();
    return path[0] ? PyUnicode_DecodeFSDefault(path) : Py_NewRef(Py_None);
}

static PyObject *recorder_notes(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const Recorder *recorder = (Recorder *)self;
    recorders_lock();
    PyObject *notes =
        PyBytes_FromStringAndSize(recorder->notes, (Py_ssize_t)recorder->notes_length);
    recorders_unlock();
    return notes;
}

static PyObject *recorder_usage(PyObject *self, PyObject *args)
{
    unsigned space;
    if (!PyArg_ParseTuple(args, "I", &space))
        return NULL;
    if (space >= LEVEL_COUNT)
        return PyErr_Format(PyExc_ValueError, "no space has the number %u", space);
    const Recorder *recorder = (Recorder *)self;
    recorders_lock();
    long long live = recorder->state.live[space], peak = recorder->state.peak[space];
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
    return visit_enter((Recorder *)self, name, (size_t)length);
}

static PyMethodDef recorder_methods[] = {
    {"stop", recorder_stop, METH_VARARGS, NULL},   {"path", recorder_path, METH_NOARGS, NULL},
    {"notes", recorder_notes, METH_NOARGS, NULL},  {"usage", recorder_usage, METH_VARARGS, NULL},
    {"enter", recorder_enter, METH_VARARGS, NULL}, {0},
};

PyTypeObject RecorderType = {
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

static PyMethodDef functions[] = {
    {"note", note, METH_VARARGS, NULL},
    {"set_task", set_task, METH_O, NULL},
    {"pause_thread", pause_thread, METH_NOARGS, NULL},
    {"resume_thread", resume_thread, METH_NOARGS, NULL},
    {"file_stem", stem_of_files, METH_VARARGS, NULL},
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
    if (PySys_GetObject("__stderr__") != Py_None)
        stderr_remember();
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddType(module, &RecorderType) < 0 || PyModule_AddType(module, &VisitType) < 0 ||
         PyModule_AddIntConstant(module, "DEPTH_LIMIT", DEPTH_LIMIT) < 0))
        Py_CLEAR(module);
    for (FunctionList *list = function_lists; module && list; list = list->next)
        if (PyModule_AddFunctions(module, list->functions) < 0)
            Py_CLEAR(module);
    return module;
}
