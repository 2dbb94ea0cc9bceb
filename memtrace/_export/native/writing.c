/* The writers, for Python. */
#include "tables.h"
#include "timelines.h"

static PyObject *outcome(int error, const char *path)
{
    errno = error;
    return error ? PyErr_SetFromErrnoWithFilename(PyExc_OSError, path) : Py_NewRef(Py_None);
}

typedef struct {
    PyObject_HEAD
    Table table;
} DraftObject;

static PyObject *draft_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    if (path[0] != '/')
        return PyErr_Format(PyExc_ValueError, "the path is not absolute");
    DraftObject *self = (DraftObject *)type->tp_alloc(type, 0);
    if (self && !(self->table.draft = draft_open(path))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void draft_dealloc(PyObject *self)
{
    draft_free(((DraftObject *)self)->table.draft);
    free(((DraftObject *)self)->table.visits);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *draft_write_bytes(PyObject *self, PyObject *args)
{
    Draft *draft = ((DraftObject *)self)->table.draft;
    const char *bytes;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#", &bytes, &length))
        return NULL;
    draft_write(draft, bytes, (size_t)length);
    return outcome(draft->error, draft->path);
}

static PyObject *write_rows(PyObject *self, PyObject *args,
                            bool (*write)(Table *, const Batch *, Labels))
{
    Table *table = &((DraftObject *)self)->table;
    PyObject *events;
    Labels labels = {0};
    Columns columns;
    if (!PyArg_ParseTuple(args, "OO!O!O!", &events, &PyList_Type, &labels.spaces, &PyList_Type,
                          &labels.stacks, &PyList_Type, &labels.regions) ||
        !columns_borrow(&columns, events, false))
        return NULL;
    bool is_written = write(table, &columns.batch, labels);
    columns_return(&columns);
    return is_written ? outcome(table->draft->error, table->draft->path) : NULL;
}

static PyObject *draft_write_csv(PyObject *self, PyObject *args)
{
    return write_rows(self, args, table_write_csv);
}

static PyObject *draft_write_events(PyObject *self, PyObject *args)
{
    return write_rows(self, args, table_write_events);
}

static PyObject *draft_publish_now(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    Draft *draft = ((DraftObject *)self)->table.draft;
    return outcome(draft_publish(draft), draft->path);
}

static PyObject *draft_close_now(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    draft_close(((DraftObject *)self)->table.draft);
    Py_RETURN_NONE;
}

static PyMethodDef draft_methods[] = {
    {"write", draft_write_bytes, METH_VARARGS, NULL},
    {"write_csv", draft_write_csv, METH_VARARGS, NULL},
    {"write_events", draft_write_events, METH_VARARGS, NULL},
    {"publish", draft_publish_now, METH_NOARGS, NULL},
    {"close", draft_close_now, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject DraftType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memtrace._native.Draft",
    .tp_basicsize = sizeof(DraftObject),
    .tp_new = draft_new,
    .tp_dealloc = draft_dealloc,
    .tp_methods = draft_methods,
};

typedef struct {
    PyObject_HEAD
    Timelines timelines;
} TimelinesObject;

static void timelines_dealloc(PyObject *self)
{
    timelines_free(&((TimelinesObject *)self)->timelines);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *timelines_add_space(PyObject *self, PyObject *args)
{
    unsigned char space;
    const char *name, *path;
    if (!PyArg_ParseTuple(args, "byy", &space, &name, &path))
        return NULL;
    if (path[0] != '/')
        return PyErr_Format(PyExc_ValueError, "the path is not absolute");
    if (!timelines_add(&((TimelinesObject *)self)->timelines, space, name, path))
        return PyErr_NoMemory();
    Py_RETURN_NONE;
}

static PyObject *timelines_write_events(PyObject *self, PyObject *events)
{
    Columns columns;
    if (!columns_borrow(&columns, events, false))
        return NULL;
    const char *failed = NULL;
    int error = timelines_write(&((TimelinesObject *)self)->timelines, &columns.batch, &failed);
    columns_return(&columns);
    return outcome(error, failed);
}

static PyObject *timelines_has_rows(PyObject *self, PyObject *args)
{
    unsigned char space;
    if (!PyArg_ParseTuple(args, "b", &space))
        return NULL;
    return PyBool_FromLong(((TimelinesObject *)self)->timelines.spaces[space].draft != NULL);
}

static PyObject *timelines_publish_now(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const char *failed = NULL;
    int error = timelines_publish(&((TimelinesObject *)self)->timelines, &failed);
    return outcome(error, failed);
}

static PyObject *timelines_close_now(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    timelines_free(&((TimelinesObject *)self)->timelines);
    Py_RETURN_NONE;
}

static PyMethodDef timelines_methods[] = {
    {"add", timelines_add_space, METH_VARARGS, NULL},
    {"write", timelines_write_events, METH_O, NULL},
    {"has_rows", timelines_has_rows, METH_VARARGS, NULL},
    {"publish", timelines_publish_now, METH_NOARGS, NULL},
    {"close", timelines_close_now, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject TimelinesType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memtrace._native.Timelines",
    .tp_basicsize = sizeof(TimelinesObject),
    .tp_new = PyType_GenericNew,
    .tp_dealloc = timelines_dealloc,
    .tp_methods = timelines_methods,
};

int add_writing(PyObject *module)
{
    return PyModule_AddType(module, &DraftType) | PyModule_AddType(module, &TimelinesType);
}
