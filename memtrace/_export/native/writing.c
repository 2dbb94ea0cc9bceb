#include "writing.h"

#include "atomic_file.h"
#include "digits.h"

#define MOST_COLUMNS 8
#define LONGEST_NUMBER 24
#define EMPTY_CELL INT64_MIN

typedef struct {
    PyObject_HEAD
    AtomicFile *file;
} FileObject;

/* One column of a table to be printed. */
typedef struct {
    Py_buffer values; /* 64-bit integers */
    PyObject *labels; /* a list of bytes that the values index, or NULL for numbers */
    Py_UCS4 format;   /* of numbers */
    /* The latest number and its text, since a column such as the RSS seldom changes. */
    int64_t latest;
    size_t length;
    char text[LONGEST_NUMBER + 24];
} Column;

static AtomicFile *file_of(PyObject *self)
{
    return ((FileObject *)self)->file;
}

static PyObject *none_or_error(const AtomicFile *file)
{
    errno = file->error;
    return errno ? PyErr_SetFromErrnoWithFilename(PyExc_OSError, file->path) : Py_NewRef(Py_None);
}

static PyObject *file_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    if (path[0] != '/')
        return PyErr_Format(PyExc_ValueError, "the path is not absolute");
    FileObject *self = (FileObject *)type->tp_alloc(type, 0);
    if (self && !(self->file = atomic_open(path))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void file_dealloc(PyObject *self)
{
    atomic_free(file_of(self));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *file_write(PyObject *self, PyObject *args)
{
    const char *bytes;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#", &bytes, &length))
        return NULL;
    atomic_write(file_of(self), bytes, (size_t)length);
    return none_or_error(file_of(self));
}

static char *put_number(char *out, Py_UCS4 format, int64_t value)
{
    switch (format) {
    case 's':
        return put_seconds(out, value);
    case 'S':
        return put_exact_seconds(out, value);
    case 'm':
        return put_mebibytes(out, value);
    case 'p':
        return put_pointer(out, (uint64_t)value);
    case 'D':
        return put_padded(out, value);
    default:
        return put_signed(out, value);
    }
}

static char *put_cell(char *out, Column *column, int64_t value)
{
    if (value != column->latest) {
        column->latest = value;
        column->length = 0;
        return put_number(out, column->format, value);
    }
    if (!column->length)
        column->length = (size_t)(put_number(column->text, column->format, value) - column->text);
    memcpy(out, column->text, LONGEST_NUMBER);
    return out + column->length;
}

/* Returns NULL with an exception set if there is no such label. */
static char *put_label(AtomicFile *file, char *out, PyObject *labels, int64_t number)
{
    if (number < 0 || number >= PyList_GET_SIZE(labels) ||
        !PyBytes_Check(PyList_GET_ITEM(labels, number)))
        return (char *)PyErr_Format(PyExc_ValueError, "number %ld has no label", number);
    PyObject *label = PyList_GET_ITEM(labels, number);
    atomic_extend_to(file, out);
    atomic_write(file, PyBytes_AS_STRING(label), (size_t)PyBytes_GET_SIZE(label));
    return atomic_end(file);
}

static void print_rows(AtomicFile *file, Column *columns, int count, char separator)
{
    for (Py_ssize_t row = 0; row < columns[0].values.len / 8; row++) {
        if (row % 4096 == 0 && PyErr_CheckSignals() < 0) /* the disk may be slow */
            return;
        char *out = atomic_end(file);
        for (Column *column = columns; column < columns + count; column++) {
            int64_t value = ((const int64_t *)column->values.buf)[row];
            if (value == EMPTY_CELL)
                continue;
            if (column > columns)
                *out++ = separator;
            out = column->labels ? put_label(file, out, column->labels, value)
                                 : put_cell(out, column, value);
            if (!out)
                return;
        }
        *out++ = '\n';
        atomic_extend_to(file, out);
    }
}

/* Returns false with an exception set. Otherwise the caller must release the values. */
static bool parse_column(PyObject *pair, Column *column)
{
    PyObject *format;
    if (!PyArg_Parse(pair, "(y*O)", &column->values, &format))
        return false;
    column->labels = PyList_Check(format) ? format : NULL;
    column->format = column->labels ? 0 : PyUnicode_ReadChar(format, 0);
    return true;
}

static PyObject *file_write_rows(PyObject *self, PyObject *args)
{
    PyObject *pairs;
    char separator;
    if (!PyArg_ParseTuple(args, "O!c", &PyList_Type, &pairs, &separator))
        return NULL;
    Py_ssize_t wanted = PyList_GET_SIZE(pairs);
    if (wanted < 1 || wanted > MOST_COLUMNS)
        return PyErr_Format(PyExc_ValueError, "a table has 1 to %d columns", MOST_COLUMNS);
    Column columns[MOST_COLUMNS] = {0};
    int count = 0;
    while (count < wanted && !PyErr_Occurred() &&
           parse_column(PyList_GET_ITEM(pairs, count), &columns[count]))
        if (columns[count++].values.len != columns[0].values.len)
            PyErr_Format(PyExc_ValueError, "the columns differ in length");
    if (!PyErr_Occurred())
        print_rows(file_of(self), columns, count, separator);
    while (count)
        PyBuffer_Release(&columns[--count].values);
    return PyErr_Occurred() ? NULL : none_or_error(file_of(self));
}

static PyObject *file_publish(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    atomic_publish(file_of(self));
    return none_or_error(file_of(self));
}

static PyObject *file_close(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    atomic_close(file_of(self));
    Py_RETURN_NONE;
}

static PyMethodDef file_methods[] = {
    {"write", file_write, METH_VARARGS, NULL},
    {"write_rows", file_write_rows, METH_VARARGS, NULL},
    {"publish", file_publish, METH_NOARGS, NULL},
    {"close", file_close, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject FileType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memtrace._native.AtomicFile",
    .tp_basicsize = sizeof(FileObject),
    .tp_new = file_new,
    .tp_dealloc = file_dealloc,
    .tp_methods = file_methods,
};

int add_writing(PyObject *module)
{
    return PyModule_AddType(module, &FileType);
}
