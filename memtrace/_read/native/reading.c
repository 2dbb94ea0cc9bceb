/* The decoder, for Python. */
#include "_native.h"

#include <sys/file.h>

#include "decoder.h"
#include "secrets.h"

#define OPENING_EVENTS 2 /* the notes with which each trace begins */

typedef struct {
    PyObject_HEAD
    Decoder decoder;
} DecoderObject;

static bool collect_payload(void *payloads, Kind kind, const char *bytes, size_t length)
{
    PyObject *payload = Py_BuildValue("iy#", kind, bytes ? bytes : "", (Py_ssize_t)length);
    bool is_added = payload && PyList_Append(payloads, payload) == 0;
    Py_XDECREF(payload);
    return is_added;
}

/* Returns the payloads that came with the batch. */
static PyObject *read_batch(Decoder *decoder, int descriptor, size_t end, Batch *batch)
{
    PyObject *payloads = PyList_New(0);
    if (!payloads)
        return NULL;
    decoder->take_payload = collect_payload;
    decoder->context = payloads;
    errno = decoder_read(decoder, descriptor, end, batch, batch->count);
    if (errno == ENOMEM)
        PyErr_NoMemory();
    else if (errno)
        PyErr_SetFromErrno(PyExc_OSError);
    if (PyErr_Occurred())
        Py_CLEAR(payloads);
    return payloads;
}

static PyObject *decoder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    unsigned version;
    if (!PyArg_ParseTuple(args, "I", &version))
        return NULL;
    DecoderObject *self = (DecoderObject *)type->tp_alloc(type, 0);
    if (self)
        self->decoder.version = version;
    return (PyObject *)self;
}

static void decoder_dealloc(PyObject *self)
{
    decoder_free(&((DecoderObject *)self)->decoder);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *decoder_fill(PyObject *self, PyObject *args)
{
    int descriptor;
    unsigned long end;
    PyObject *events;
    Columns columns;
    if (!PyArg_ParseTuple(args, "ikO", &descriptor, &end, &events) ||
        !columns_borrow(&columns, events, true))
        return NULL;
    PyObject *payloads =
        read_batch(&((DecoderObject *)self)->decoder, descriptor, end, &columns.batch);
    columns_return(&columns);
    return payloads ? Py_BuildValue("kN", columns.batch.count, payloads) : NULL;
}

static PyObject *decoder_state(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const Decoder *decoder = &((DecoderObject *)self)->decoder;
    PyObject *coarse_from =
        decoder->is_coarse ? PyLong_FromLong(decoder->coarse_from) : Py_NewRef(Py_None);
    return Py_BuildValue("kOlN", 1 + decoder->taken, decoder->ended ? Py_True : Py_False,
                         decoder->duration, coarse_from);
}

static PyMethodDef decoder_methods[] = {
    {"fill", decoder_fill, METH_VARARGS, NULL},
    {"state", decoder_state, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject DecoderType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memtrace._native.Decoder",
    .tp_basicsize = sizeof(DecoderObject),
    .tp_new = decoder_new,
    .tp_dealloc = decoder_dealloc,
    .tp_methods = decoder_methods,
};

/* Whether the recorder holds its lock; None on a file system without locks. */
static PyObject *is_locked(int descriptor)
{
    if (flock(descriptor, LOCK_SH | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? Py_True : Py_None;
    flock(descriptor, LOCK_UN);
    return Py_False;
}

static PyObject *peek(PyObject *Py_UNUSED(module), PyObject *args)
{
    int descriptor;
    Header header;
    char fault[FAULT_BYTES];
    if (!PyArg_ParseTuple(args, "i", &descriptor))
        return NULL;
    PyObject *locked = is_locked(descriptor); /* first, since the recorder may finish meanwhile */
    if (!header_read(descriptor, &header, fault))
        return PyErr_Format(PyExc_ValueError, "%s", fault);
    int64_t wide[OPENING_EVENTS];
    uint8_t narrow[OPENING_EVENTS];
    Batch ignored = {OPENING_EVENTS, wide, wide, wide, wide, narrow, narrow, narrow, narrow};
    Decoder decoder = {.version = header.version};
    PyObject *payloads = read_batch(&decoder, descriptor, SIZE_MAX, &ignored);
    decoder_free(&decoder);
    if (!payloads)
        return NULL;
    return Py_BuildValue("IIOON", header.version, header.stop_errno, locked,
                         slots_have_end(descriptor) ? Py_True : Py_False, payloads);
}

static PyObject *masked(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *bytes;
    Py_ssize_t length;
    int is_source;
    if (!PyArg_ParseTuple(args, "y#p", &bytes, &length, &is_source))
        return NULL;
    char *copy = PyMem_Malloc((size_t)length);
    if (!copy)
        return PyErr_NoMemory();
    MaskedText text = {memcpy(copy, bytes, (size_t)length), (size_t)length,
                       .syntax = is_source ? SYNTAX_PYTHON : SYNTAX_PLAIN};
    mask_secrets(&text);
    PyObject *result = PyBytes_FromStringAndSize(copy, (Py_ssize_t)text.length);
    PyMem_Free(copy);
    return result;
}

static PyObject *is_secret(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *bytes;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y#", &bytes, &length))
        return NULL;
    return PyBool_FromLong(looks_like_secret(bytes, (size_t)length));
}

static PyMethodDef functions[] = {
    {"peek", peek, METH_VARARGS, NULL},
    {"masked", masked, METH_VARARGS, NULL},
    {"looks_like_secret", is_secret, METH_VARARGS, NULL},
    {0},
};

int add_reading(PyObject *module)
{
    return PyModule_AddType(module, &DecoderType) | PyModule_AddFunctions(module, functions);
}
