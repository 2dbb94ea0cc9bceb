/* Numba's device memory.
 *
 * Numba has no pool. It takes each block from the driver, and puts a dead one into a queue that is
 * emptied now and then: so a block is live until it is queued, and reserved until the queue is
 * emptied. Three of Numba's Python methods are wrapped, in C, which adds no frame to a traceback.
 */
#include "cpython/frames.h"

#include "core/ledgers.h"
#include "core/segments.h"
#include "cupy.h"
#include "cuda/driver.h"
#include "foreign.h"
#include "module.h"

#define CUDA_ERROR_OUT_OF_MEMORY 2
#define FINALIZER_DEPTH 12

/* Blocks by address. The GIL guards both tables. */
static Table held;   /* by the program. The id is 1 for one that CuPy's allocator took */
static Table queued; /* in a queue of frees, whose own address is the value's */

static PyObject *finalize_at_exit; /* the code of weakref's exit function */

static uint64_t key_of(uint64_t address)
{
    return block_key(NUMBA_CUDA, address);
}

/* These two take over the reference that they are given, which may be NULL, and never fail. */

static PyObject *member(PyObject *object, const char *name)
{
    PyObject *value = object ? PyObject_GetAttrString(object, name) : NULL;
    Py_XDECREF(object);
    PyErr_Clear();
    return value;
}

/* An int, an address of cuda.bindings, or one of ctypes; 0 for anything else. */
static uint64_t number(PyObject *object)
{
    PyNumberMethods *methods = object ? Py_TYPE(object)->tp_as_number : NULL;
    if (methods && methods->nb_int)
        Py_SETREF(object, PyNumber_Long(object));
    else
        object = member(object, "value");
    uint64_t value = object && PyLong_Check(object) ? PyLong_AsUnsignedLongLongMask(object) : 0;
    Py_XDECREF(object);
    PyErr_Clear();
    return value;
}

static uint8_t device_of(PyObject *manager)
{
    return (uint8_t)number(member(member(member(Py_NewRef(manager), "context"), "device"), "id"));
}

static bool hold(Fields block)
{
    Fields *remembered = block.address && block.size ? table_insert(&held, block.address) : NULL;
    if (!remembered)
        return false;
    *remembered = block;
    table_remove(&queued, block.address, &(Fields){0}); /* another thread has just freed it */
    if (!block.id)
        segment_reserve(key_of(block.address), block);
    return true;
}

static void enqueue(PyObject *queue, uint64_t address)
{
    Fields block;
    if (!address || !table_remove(&held, address, &block))
        return;
    record_free(LIVE, key_of(address));
    if (block.id) { /* CuPy has given it back */
        block.id = 0;
        segment_reserve(key_of(address), block);
    }
    Fields *remembered = table_insert(&queued, address);
    if (remembered)
        remembered->address = (uintptr_t)queue;
}

RARE static void failed(PyObject *manager, PyObject *size)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (number(member(Py_XNewRef(error), "code")) == CUDA_ERROR_OUT_OF_MEMORY) {
        uint8_t device = device_of(manager);
        record_failure(NUMBA_CUDA, device, number(Py_NewRef(size)), 0);
        driver_sample(device);
    }
    PyErr_Restore(type, error, traceback);
}

/* weakref runs all finalizers before the trace ends, also those of arrays that are alive. They
 * are left as they are, so that the trace ends with what the program held, as for any library. */
static bool is_finalizing_at_exit(void)
{
    Frame frames[FINALIZER_DEPTH];
    recorders_lock();
    int count = recorders ? frames_list(frames, FINALIZER_DEPTH) : 0;
    recorders_unlock();
    while (count--)
        if ((PyObject *)frames[count].code == finalize_at_exit)
            return true;
    return false;
}

/* The wrappers. Each has the original function for its `self`. */

/* memalloc(manager, size) */
static PyObject *on_memalloc(PyObject *original, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords)
{
    foreign_pause();
    PyObject *pointer = PyObject_Vectorcall(original, args, (size_t)count, keywords);
    foreign_resume();
    if (!count || count + (keywords ? PyTuple_GET_SIZE(keywords) : 0) != 2)
        return pointer;
    if (!pointer) {
        failed(args[0], args[1]);
        return NULL;
    }
    Fields block = {.address = number(member(member(Py_NewRef(pointer), "_view"), "handle")),
                    .size = number(Py_NewRef(args[1])),
                    .id = cupy_is_allocating(),
                    .space = NUMBA_CUDA,
                    .device = device_of(args[0])};
    if (block.size && !block.address)
        record_warning(
            "numba_unsupported", "NumbaCuda",
            "This Numba keeps its addresses in an unknown way, so NumbaCuda is missing.");
    if (hold(block) && !block.id) {
        record_allocation(LIVE, key_of(block.address), &block);
        driver_observe(block.device);
    }
    return pointer;
}

/* add_item(queue, destructor, handle, size). Streams and events come without a size. */
static PyObject *on_add_item(PyObject *original, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords)
{
    if (count == 4 && held.count && !is_finalizing_at_exit())
        enqueue(args[0], number(Py_NewRef(args[2])));
    return PyObject_Vectorcall(original, args, (size_t)count, keywords);
}

static void release_queued(PyObject *queue)
{
    Table remaining = {0};
    EACH_ENTRY (entry, &queued) {
        Fields *kept =
            entry->value.address == (uintptr_t)queue ? NULL : table_insert(&remaining, entry->key);
        if (kept)
            *kept = entry->value;
        else
            segment_release(key_of(entry->key));
    }
    table_clear(&queued);
    queued = remaining;
}

/* clear(queue), which does nothing within defer_cleanup(). */
static PyObject *on_clear(PyObject *original, PyObject *const *args, Py_ssize_t count,
                          PyObject *keywords)
{
    if (held.count && is_finalizing_at_exit())
        Py_RETURN_NONE;
    PyObject *result = PyObject_Vectorcall(original, args, (size_t)count, keywords);
    if (result && count && queued.count && !number(member(Py_NewRef(args[0]), "_disable_count")))
        release_queued(args[0]);
    return result;
}

static void forget(void)
{
    table_clear(&held);
    table_clear(&queued);
}

LISTEN(.forked = forget)

/* Attaching */

#define WRAPPER(name)                                                                              \
    {#name, (PyCFunction)(void (*)(void))on_##name, METH_FASTCALL | METH_KEYWORDS, NULL}

static PyObject *numba_attach(PyObject *Py_UNUSED(module), PyObject *args)
{
    static PyMethodDef wrappers[] = {WRAPPER(memalloc), WRAPPER(add_item), WRAPPER(clear)};
    PyObject *manager_type, *queue_type, *code;
    if (!PyArg_ParseTuple(args, "OOO", &manager_type, &queue_type, &code))
        return NULL;
    Py_XSETREF(finalize_at_exit, Py_NewRef(code));
    /* memalloc comes last: if a method is missing, nothing is counted. */
    for (size_t index = Py_ARRAY_LENGTH(wrappers); index--;) {
        PyObject *type = index ? queue_type : manager_type;
        PyObject *original = PyObject_GetAttrString(type, wrappers[index].ml_name);
        PyObject *function = original ? PyCFunction_New(&wrappers[index], original) : NULL;
        PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
        bool is_set = method && PyObject_SetAttrString(type, wrappers[index].ml_name, method) == 0;
        Py_XDECREF(method);
        Py_XDECREF(function);
        Py_XDECREF(original);
        if (!is_set)
            return NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *numba_adopt(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *manager, *handle, *queue;
    unsigned long long size;
    if (!PyArg_ParseTuple(args, "OOKO", &manager, &handle, &size, &queue))
        return NULL;
    Fields block = {number(Py_NewRef(handle)), size, 0, NUMBA_CUDA, device_of(manager)};
    if (hold(block) && queue != Py_None)
        enqueue(queue, block.address);
    Py_RETURN_NONE;
}

PYTHON_FUNCTIONS({"numba_attach", numba_attach, METH_VARARGS, NULL},
                 {"numba_adopt", numba_adopt, METH_VARARGS, NULL})
