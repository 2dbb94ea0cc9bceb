/* Records the data of NumPy's arrays. PyDataMem_SetHandler would reach one thread only, so we
 * replace the default handler itself with one of the same name that delegates to it. */
#include "core/ledgers.h"
#include "heap/schedule.h"
#include "base/exports.h"

/* Positions in NumPy's C API table, which its ABI fixes. */
#define API_SET_HANDLER 304
#define API_DEFAULT_HANDLER 306
#define CAPSULE_NAME "mem_handler"

typedef struct {
    char name[127];
    uint8_t version;
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t item_size);
    void *(*realloc)(void *context, void *pointer, size_t size);
    void (*free)(void *context, void *pointer, size_t size);
} Handler;

static Handler original, traced;
static PyObject *default_capsule;
static PyObject *(*original_set_handler)(PyObject *handler);

#define KEY(pointer) block_key(HOST, (uintptr_t)(pointer))
#define HOST_BLOCK(pointer, bytes)                                                                 \
    &(Fields){.address = (uintptr_t)pointer, .size = bytes, .space = HOST}

static void *allocated(void *pointer, size_t size)
{
    if (pointer)
        record_allocation(LIVE, KEY(pointer), HOST_BLOCK(pointer, size));
    else
        record_failure(HOST, 0, size, 0);
    return pointer;
}

PER_EVENT static void *traced_malloc(void *context, size_t size)
{
    return allocated(original.malloc(context, size), size);
}

static void *traced_calloc(void *context, size_t count, size_t item_size)
{
    return allocated(original.calloc(context, count, item_size), count * item_size);
}

static void *traced_realloc(void *context, void *pointer, size_t size)
{
    if (!recorders)
        return original.realloc(context, pointer, size);
    if (!pointer)
        return allocated(original.realloc(context, NULL, size), size);
    /* NumPy's realloc may wait for the GIL, so the lock cannot be held across it. Another thread
     * may then be given the old address, so meanwhile the block's key is an address on our
     * stack. */
    uint64_t old_key = KEY(pointer), passing_key = KEY(&old_key);
    rekey_block(old_key, passing_key);
    void *moved = original.realloc(context, pointer, size);
    if (!moved && size) {
        rekey_block(passing_key, old_key);
        return allocated(NULL, size);
    }
    scans_are_deferred = true; /* the array still points to its old memory */
    record_replacement(passing_key, KEY(moved), HOST_BLOCK(moved, size));
    scans_are_deferred = false;
    return moved;
}

PER_EVENT static void traced_free(void *context, void *pointer, size_t size)
{
    if (pointer)
        record_free(LIVE, KEY(pointer)); /* by pointer: NumPy's `size` can be wrong */
    original.free(context, pointer, size);
}

static PyObject *traced_set_handler(PyObject *handler)
{
    if (handler && handler != default_capsule)
        record_warning("numpy_allocator", space_table.names[HOST],
                       "The program set a NumPy allocator of its own; its arrays are not in %s.",
                       space_table.names[HOST]);
    return original_set_handler(handler);
}

static PyObject *numpy_attach(PyObject *Py_UNUSED(module), PyObject *api_capsule)
{
    if (default_capsule)
        Py_RETURN_NONE;
    void **api = PyCapsule_GetPointer(api_capsule, NULL);
    if (!api)
        return NULL;
    PyObject *capsule = *(PyObject **)api[API_DEFAULT_HANDLER];
    const Handler *handler = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    if (!handler)
        return NULL;
    if (handler->version != 1)
        return PyErr_Format(PyExc_TypeError, "its handler has version %d", handler->version);

    original = traced = *handler;
    traced.malloc = traced_malloc;
    traced.calloc = traced_calloc;
    traced.realloc = traced_realloc;
    traced.free = traced_free;
    if (PyCapsule_SetPointer(capsule, &traced) < 0)
        return NULL;
    default_capsule = Py_NewRef(capsule);
    original_set_handler = api[API_SET_HANDLER];
    api[API_SET_HANDLER] = traced_set_handler;
    Py_RETURN_NONE;
}

static PyObject *numpy_is_attached(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyBool_FromLong(default_capsule &&
                           PyCapsule_GetPointer(default_capsule, CAPSULE_NAME) == &traced);
}

PYTHON_FUNCTIONS({"numpy_attach", numpy_attach, METH_O, NULL},
                 {"numpy_is_attached", numpy_is_attached, METH_NOARGS, NULL})
