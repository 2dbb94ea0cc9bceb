#include "regions.h"

#include "coarse.h"

struct Span {
    PyObject_HEAD
    Recorder *recorder; /* NULL once closed */
    Span *next;
    Fields mark; /* the name's id and the visit's number; id 0 keeps it out of the trace */
    int64_t base[SPACE_COUNT];
    int64_t peak[SPACE_COUNT];
    int64_t retained[SPACE_COUNT];
};

static void write_entry(Span *span, const char *name, size_t length)
{
    static uint64_t visits;
    Recorder *recorder = span->recorder;
    bool is_new;
    span->mark.id = table_number(&recorder->state.region_names, hash_bytes(name, length), &is_new);
    span->mark.address = ++visits;
    if (is_new)
        recorder_emit_payload(recorder, KIND_REGION_NAME, span->mark, name, length);
    if (span->mark.id)
        recorder_emit(recorder, KIND_REGION_ENTER, span->mark);
}

PyObject *span_enter(Recorder *recorder, const char *name, size_t length)
{
    Span *span = (Span *)PyType_GenericAlloc(&SpanType, 0);
    if (!span || !recorder_is_running(recorder))
        return (PyObject *)span;
    recorders_begin_event();
    span->recorder = recorder;
    span->next = recorder->spans;
    recorder->spans = span;
    memcpy(span->base, recorder->state.level[LIVE], sizeof span->base);
    if (coarse_admits(recorder, KIND_REGION_ENTER))
        write_entry(span, name, length);
    recorders_unlock();
    return (PyObject *)span;
}

void spans_observe(Span *spans, Space space, int64_t level)
{
    for (Span *span = spans; span; span = span->next)
        if (level - span->base[space] > span->peak[space])
            span->peak[space] = level - span->base[space];
}

void spans_restart(Span *spans)
{
    for (Span *span = spans; span; span = span->next) {
        span->mark.id = 0;
        memset(span->base, 0, sizeof span->base);
        memset(span->peak, 0, sizeof span->peak);
    }
}

static void update_retained(Span *span)
{
    for (int space = 0; span->recorder && space < SPACE_COUNT; space++)
        span->retained[space] = span->recorder->state.level[LIVE][space] - span->base[space];
}

static void close_span(Span *span)
{
    Recorder *recorder = span->recorder;
    if (!recorder)
        return;
    update_retained(span);
    Span **link = &recorder->spans;
    while (*link != span)
        link = &(*link)->next;
    *link = span->next;
    span->recorder = NULL;

    if (!span->mark.id)
        return;
    for (uint8_t space = 0; space < SPACE_COUNT; space++)
        if (span->peak[space] || span->retained[space])
            recorder_emit(recorder, KIND_REGION_USE,
                          (Fields){.address = (uint64_t)span->retained[space],
                                   .size = (uint64_t)span->peak[space],
                                   .id = span->mark.id,
                                   .space = space});
    recorder_emit(recorder, KIND_REGION_EXIT, span->mark);
}

void spans_close_all(Recorder *recorder)
{
    while (recorder->spans)
        close_span(recorder->spans);
}

static void leave(Span *span)
{
    recorders_begin_event();
    close_span(span);
    recorders_unlock();
}

static PyObject *span_close(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    leave((Span *)self);
    Py_RETURN_NONE;
}

static void span_dealloc(PyObject *self)
{
    leave((Span *)self);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *span_use(PyObject *self, PyObject *args)
{
    unsigned space;
    if (!PyArg_ParseTuple(args, "I", &space))
        return NULL;
    if (space >= SPACE_COUNT)
        return PyErr_Format(PyExc_ValueError, "no space has the number %u", space);
    Span *span = (Span *)self;
    recorders_lock();
    update_retained(span);
    long long peak = span->peak[space], retained = span->retained[space];
    recorders_unlock();
    return Py_BuildValue("LL", peak, retained);
}

static PyMethodDef span_methods[] = {
    {"close", span_close, METH_NOARGS, NULL},
    {"use", span_use, METH_VARARGS, NULL},
    {0},
};

PyTypeObject SpanType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memtrace._record._core.Span",
    .tp_basicsize = sizeof(Span),
    .tp_dealloc = span_dealloc,
    .tp_methods = span_methods,
};
