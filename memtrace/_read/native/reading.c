#include "reading.h"

#include <sys/file.h>

#include "decoder.h"
#include "secrets.h"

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

static PyObject *decoder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    unsigned version, space_count;
    if (!PyArg_ParseTuple(args, "II", &version, &space_count))
        return NULL;
    DecoderObject *self = (DecoderObject *)type->tp_alloc(type, 0);
    if (self)
        self->decoder = (Decoder){.version = version, .space_count = space_count};
    return (PyObject *)self;
}

static void decoder_dealloc(PyObject *self)
{
    decoder_free(&((DecoderObject *)self)->decoder);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *decoder_fill(PyObject *self, PyObject *args)
{
    Decoder *decoder = &((DecoderObject *)self)->decoder;
    int descriptor;
    unsigned long end;
    PyObject *payloads;
    Py_buffer memory;
    if (!PyArg_ParseTuple(args, "ikw*O!", &descriptor, &end, &memory, &PyList_Type, &payloads))
        return NULL;
    size_t rows = (size_t)memory.len / (4 * sizeof(int64_t) + 4);
    int64_t *wide = memory.buf;
    uint8_t *narrow = (uint8_t *)(wide + 4 * rows);
    Batch batch = {0,      wide,          wide + rows,       wide + 2 * rows,  wide + 3 * rows,
                   narrow, narrow + rows, narrow + 2 * rows, narrow + 3 * rows};
    decoder->take_payload = collect_payload;
    decoder->context = payloads;
    int error = decoder_read(decoder, descriptor, end, &batch, rows);
    PyBuffer_Release(&memory);
    if (error == ENOMEM)
        return PyErr_NoMemory();
    if ((errno = error))
        return PyErr_SetFromErrno(PyExc_OSError);
    return PyErr_Occurred() ? NULL : PyLong_FromSize_t(batch.count);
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

/* Python's fcntl is not built in, and the recorder loads no library into the program for it. */
static PyObject *is_locked(PyObject *Py_UNUSED(module), PyObject *args)
{
    int descriptor;
    if (!PyArg_ParseTuple(args, "i", &descriptor))
        return NULL;
    if (flock(descriptor, LOCK_SH | LOCK_NB) != 0)
        return Py_NewRef(errno == EWOULDBLOCK ? Py_True : Py_None);
    flock(descriptor, LOCK_UN);
    Py_RETURN_FALSE;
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
    {"is_locked", is_locked, METH_VARARGS, NULL},
    {"masked", masked, METH_VARARGS, NULL},
    {"looks_like_secret", is_secret, METH_VARARGS, NULL},
    {0},
};

int add_reading(PyObject *module)
{
    return PyModule_AddType(module, &DecoderType) | PyModule_AddFunctions(module, functions);
}
