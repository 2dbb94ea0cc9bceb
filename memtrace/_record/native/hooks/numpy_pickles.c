/* The data of unpickled arrays. NumPy does not copy it, but makes the array over the bytes or
 * bytearray that the unpickler has read, so its allocator never hears of it.
 *
 * Such a buffer becomes one block of Host when the first array is unpickled over it. Nothing here
 * keeps a reference to an array or a buffer. The main interpreter's GIL guards the state. */
#include "cpython/builtins.h"

#include "base/exports.h"
#include "core/ledgers.h"
#include "cpython/frames.h"
#include "heap/objects.h"

static HashTable counted; /* the buffers, by the address of their data */

static PyObject *base_descriptor; /* ndarray.base, which a subclass may override */
static Builtin original_setstate;
static vectorcallfunc original_frombuffer;
static destructor original_bytes_dealloc;
static releasebufferproc original_bytearray_release;

static void uncount_buffer(const char *data)
{
    if (thread_holds_gil() && table_remove(&counted, (uintptr_t)data, &(Fields){0}))
        record_free(LIVE, block_key(HOST, (uintptr_t)data));
}

static void on_bytes_dealloc(PyObject *bytes)
{
    uncount_buffer(PyBytes_AS_STRING(bytes));
    original_bytes_dealloc(bytes);
}

/* A bytearray that nothing views any more can be resized unseen, so its block ends here. One that
 * the unpickler made is freed right after this. */
static void on_bytearray_release(PyObject *bytearray, Py_buffer *view)
{
    original_bytearray_release(bytearray, view);
    if (!((PyByteArrayObject *)bytearray)->ob_exports)
        uncount_buffer(PyByteArray_AS_STRING(bytearray));
}

/* Hooks the frees of bytes and bytearray at the first buffer, so other programs do not pay for
 * it. */
static void watch_frees(void)
{
    if (original_bytes_dealloc)
        return;
    original_bytes_dealloc = PyBytes_Type.tp_dealloc;
    original_bytearray_release = PyByteArray_Type.tp_as_buffer->bf_releasebuffer;
    PyBytes_Type.tp_dealloc = on_bytes_dealloc;
    PyByteArray_Type.tp_as_buffer->bf_releasebuffer = on_bytearray_release;
}

/* The object whose memory a memoryview or a PickleBuffer shows; NULL if it is bare memory. */
static PyObject *owner_of(PyObject *buffer)
{
    while (buffer && (PyMemoryView_Check(buffer) || PyPickleBuffer_Check(buffer))) {
        const Py_buffer *view = PyMemoryView_Check(buffer) ? PyMemoryView_GET_BUFFER(buffer)
                                                           : PyPickleBuffer_GetBuffer(buffer);
        if (!view) /* another thread has just released the PickleBuffer */
            PyErr_Clear();
        buffer = view ? view->obj : NULL;
    }
    return buffer;
}

/* Python keeps each bytes object of one byte in a static table. */
static bool is_static(PyObject *bytes)
{
    if (PyBytes_GET_SIZE(bytes) != 1)
        return false;
    PyObject *shared = PyBytes_FromStringAndSize(PyBytes_AS_STRING(bytes), 1);
    Py_DECREF(shared);
    return shared == bytes;
}

/* Any other owner has memory that is not new: an array's, a mapped file's or another library's. */
static void count_buffer(PyObject *owner)
{
    if (!owner || !recorders || thread_is_paused() || !thread_holds_gil())
        return;
    const char *data = PyByteArray_CheckExact(owner) ? PyByteArray_AS_STRING(owner)
                       : PyBytes_CheckExact(owner) && !is_static(owner) ? PyBytes_AS_STRING(owner)
                                                                        : NULL;
    if (!data || !Py_SIZE(owner) || table_find(&counted, (uintptr_t)data) ||
        !table_insert(&counted, (uintptr_t)data))
        return;
    watch_frees();
    Fields block = {.address = (uintptr_t)data, .size = (uint64_t)Py_SIZE(owner), .space = HOST};
    record_allocation(LIVE, block_key(HOST, block.address), &block);
}

/* A process pool unpickles its results on a thread of its own, which runs none of the user's code.
 * That thread's allocations get the stack of the line that waits for the results. */

/* The files through which a pool is called, or in which its threads run, end in these names. */
static const char *const pool_files[] = {
    "/multiprocessing/pool.py",     "/concurrent/futures/process.py",
    "/concurrent/futures/_base.py", "/loky/process_executor.py",
    "/joblib/parallel.py",
};

static bool ends_with(PyObject *string, const char *ending)
{
    Py_ssize_t at = PyUnicode_GET_LENGTH(string), length = (Py_ssize_t)strlen(ending);
    while (length && at && PyUnicode_READ_CHAR(string, at - 1) == (Py_UCS4)ending[length - 1])
        at--, length--;
    return !length;
}

static bool is_in_pool(RawFrame *frame)
{
    for (size_t index = 0; index < sizeof pool_files / sizeof *pool_files; index++)
        if (ends_with(frame_code(frame)->co_filename, pool_files[index]))
            return true;
    return false;
}

typedef enum {
    UNRELATED,
    POOL_THREAD, /* runs a pool's code, and none of the user's */
    CALLER,      /* the user's innermost line is inside a call of a pool */
} Role;

static Role role_of(PyThreadState *thread)
{
    bool has_pool_frame = false;
    EACH_FRAME (frame, thread)
        if (is_in_pool(frame))
            has_pool_frame = true;
        else if (is_user_frame(frame))
            return has_pool_frame ? CALLER : UNRELATED;
    return has_pool_frame ? POOL_THREAD : UNRELATED;
}

static _Thread_local bool receives_results;

/* The innermost frame of the one thread that waits for a pool. NULL if none does, or several. */
static const void *caller_frame(void)
{
    if (!receives_results || !thread_holds_gil() || role_of(PyThreadState_Get()) != POOL_THREAD)
        return NULL;
    RawFrame *found = NULL;
    EACH_THREAD (thread) {
        if (role_of(thread) != CALLER)
            continue;
        if (found)
            return NULL;
        found = frame_innermost(thread);
    }
    return found;
}

/* Checks whether the calling thread, which is unpickling an array, belongs to a pool. */
static void note_unpickling(void)
{
    if (!recorders || receives_results || !library_marks ||
        role_of(PyThreadState_Get()) != POOL_THREAD)
        return;
    receives_results = true;
    frames_waiting_for_pool = caller_frame;
}

/* The hooks */

/* ndarray.__setstate__, for protocols 0 to 4, and in 5 for subclasses and strided arrays. It copies
 * small or byte-swapped data, and otherwise keeps the bytes as the array's base. */
static PyObject *on_setstate(PyObject *array, void *first, void *second, void *third)
{
    note_unpickling();
    PyObject *result = original_setstate(array, first, second, third);
    if (result) {
        PyObject *base = Py_TYPE(base_descriptor)->tp_descr_get(base_descriptor, array, NULL);
        Py_DECREF(base); /* the array keeps it, and a heap scan counts its references */
        count_buffer(base);
    }
    return result;
}

/* numeric._frombuffer(buffer, ...), for protocol 5, whether the buffer came in band or not. */
static PyObject *on_frombuffer(PyObject *function, PyObject *const *arguments, size_t count,
                               PyObject *keywords)
{
    PyObject *array = original_frombuffer(function, arguments, count, keywords);
    if (array && PyVectorcall_NARGS(count)) {
        note_unpickling();
        count_buffer(owner_of(arguments[0]));
    }
    return array;
}

static PyObject *numpy_attach_pickles(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *setstate, *base;
    PyFunctionObject *frombuffer;
    if (!PyArg_ParseTuple(args, "O!O!O!", &PyMethodDescr_Type, &setstate, &PyGetSetDescr_Type,
                          &base, &PyFunction_Type, &frombuffer))
        return NULL;
    if (base_descriptor)
        Py_RETURN_NONE;
    if (!builtin_replace(setstate, on_setstate, &original_setstate))
        return PyErr_Format(PyExc_TypeError, "ndarray.__setstate__ is of an unknown kind");
    base_descriptor = Py_NewRef(base);
    /* Replacing the C function of numpy.frombuffer instead would change that built-in's hash, by
     * which Numba and others look it up. */
    original_frombuffer = frombuffer->vectorcall;
#if PY_VERSION_HEX >= 0x030C0000
    PyFunction_SetVectorcall(frombuffer, on_frombuffer);
#else
    frombuffer->vectorcall = on_frombuffer;
#endif
    Py_RETURN_NONE;
}

PYTHON_FUNCTIONS({"numpy_attach_pickles", numpy_attach_pickles, METH_VARARGS, NULL})
