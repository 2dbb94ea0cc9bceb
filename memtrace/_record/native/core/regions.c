#include "regions.h"

#include "base/exports.h"
#include "coarse.h"

static PyTypeObject VisitType;

struct Visit {
    PyObject_HEAD
    Recorder *recorder; /* NULL once closed */
    Visit *next;
    Fields mark; /* the name's id and the visit's number; id 0 keeps it out of the trace */
    int64_t base[LEVEL_COUNT];
    int64_t peak[LEVEL_COUNT];
    int64_t retained[LEVEL_COUNT];
};

static void write_entry(Visit *visit, const char *name, size_t length)
{
    static uint64_t visits;
    static TableName names;
    Recorder *recorder = visit->recorder;
    bool is_new;
    visit->mark.id =
        table_number(recorder_table(recorder, &names), hash_bytes(name, length), &is_new);
    visit->mark.address = ++visits;
    if (is_new)
        recorder_emit_payload(recorder, KIND_REGION_NAME, visit->mark, name, length);
    if (visit->mark.id)
        recorder_emit(recorder, KIND_REGION_ENTER, visit->mark);
}

PyObject *visit_enter(Recorder *recorder, const char *name, size_t length)
{
    Visit *visit = (Visit *)PyType_GenericAlloc(&VisitType, 0);
    if (!visit || !recorder_is_running(recorder))
        return (PyObject *)visit;
    recorders_begin_event();
    visit->recorder = recorder;
    visit->next = recorder->visits;
    recorder->visits = visit;
    memcpy(visit->base, recorder->state.live, sizeof visit->base);
    if (coarse_admits(recorder, KIND_REGION_ENTER))
        write_entry(visit, name, length);
    recorders_unlock();
    return (PyObject *)visit;
}

void visits_observe(Visit *visits, int level, int64_t live)
{
    for (Visit *visit = visits; visit; visit = visit->next)
        if (live - visit->base[level] > visit->peak[level])
            visit->peak[level] = live - visit->base[level];
}

void visits_restart(Visit *visits)
{
    for (Visit *visit = visits; visit; visit = visit->next) {
        visit->mark.id = 0;
        memset(visit->base, 0, sizeof visit->base);
        memset(visit->peak, 0, sizeof visit->peak);
    }
}

static void update_retained(Visit *visit)
{
    for (int space = 0; visit->recorder && space < LEVEL_COUNT; space++)
        visit->retained[space] = visit->recorder->state.live[space] - visit->base[space];
}

static void close_visit(Visit *visit)
{
    Recorder *recorder = visit->recorder;
    if (!recorder)
        return;
    update_retained(visit);
    Visit **link = &recorder->visits;
    while (*link != visit)
        link = &(*link)->next;
    *link = visit->next;
    visit->recorder = NULL;

    if (!visit->mark.id)
        return;
    for (uint8_t space = 0; space < SPACE_COUNT; space++)
        if (visit->peak[space] || visit->retained[space])
            recorder_emit(recorder, KIND_REGION_USE,
                          (Fields){.address = (uint64_t)visit->retained[space],
                                   .size = (uint64_t)visit->peak[space],
                                   .id = visit->mark.id,
                                   .space = space});
    recorder_emit(recorder, KIND_REGION_EXIT, visit->mark);
}

void visits_close_all(Recorder *recorder)
{
    while (recorder->visits)
        close_visit(recorder->visits);
}

static void leave(Visit *visit)
{
    recorders_begin_event();
    close_visit(visit);
    recorders_unlock();
}

static PyObject *visit_close(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    leave((Visit *)self);
    Py_RETURN_NONE;
}

static void visit_dealloc(PyObject *self)
{
    leave((Visit *)self);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *visit_use(PyObject *self, PyObject *args)
{
    unsigned space;
    if (!PyArg_ParseTuple(args, "I", &space))
        return NULL;
    if (space >= LEVEL_COUNT)
        return PyErr_Format(PyExc_ValueError, "no space has the number %u", space);
    Visit *visit = (Visit *)self;
    recorders_lock();
    update_retained(visit);
    long long peak = visit->peak[space], retained = visit->retained[space];
    recorders_unlock();
    return Py_BuildValue("LL", peak, retained);
}

static PyMethodDef visit_methods[] = {
    {"close", visit_close, METH_NOARGS, NULL},
    {"use", visit_use, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject VisitType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memtrace._record._core.Visit",
    .tp_basicsize = sizeof(Visit),
    .tp_dealloc = visit_dealloc,
    .tp_methods = visit_methods,
};

PYTHON_TYPE(VisitType)
