/* JAX's arena, and how much of it is in use.
 *
 * JAX tells of no single block, so its devices are asked for their sums: now and then as other
 * memory is allocated, before a failure is recorded, and at the end. Only a back end that JAX has
 * started by itself is asked, and only through functions written in C. */
#include "cpython/frames.h"

#include <stdatomic.h>

#include "core/recorder.h"
#include "cuda/driver.h"
#include "module.h"

#define ASKING_PERIOD (SECOND / 100)

static PyObject *bridge; /* the globals of jax._src.xla_bridge */
/* A weak reference. At exit JAX drops its back end before the trace ends, but not its memory. */
static PyObject *client;

static struct {
    uint64_t in_use, arena;
} written[DEVICE_COUNT];
static _Atomic uint64_t next_time;
static atomic_flag is_queued = ATOMIC_FLAG_INIT;

static uint64_t figure(PyObject *stats, const char *name)
{
    PyObject *value = PyDict_GetItemString(stats, name);
    return value && PyLong_Check(value) ? PyLong_AsUnsignedLongLongMask(value) : 0;
}

static void publish(int device, uint64_t in_use, uint64_t arena)
{
    if (in_use != written[device].in_use)
        driver_set_gauge(device, GAUGE_JAX_IN_USE, written[device].in_use = in_use);
    if (arena != written[device].arena) {
        driver_set_gauge(device, GAUGE_JAX_ARENA, written[device].arena = arena);
        driver_sample(device);
    }
}

static void ask_device(PyObject *device)
{
    PyObject *number = PyObject_GetAttrString(device, "local_hardware_id");
    PyObject *stats = number ? PyObject_CallMethod(device, "memory_stats", NULL) : NULL;
    if (stats && PyDict_Check(stats) && PyLong_Check(number)) {
        /* Its asynchronous allocator has no arena of its own. */
        uint64_t in_use = figure(stats, "bytes_in_use"), arena = figure(stats, "pool_bytes");
        publish((uint8_t)PyLong_AsLong(number), in_use, Py_MAX(arena, in_use));
    } else {
        record_warning("jax_unsupported", "",
                       "JAX's allocator gives no figures, so its memory is missing.");
    }
    PyErr_Clear();
    Py_XDECREF(stats);
    Py_XDECREF(number);
}

static void ask_client(void)
{
    PyObject *started = PyDict_GetItemString(bridge, "_backends");
    PyObject *cuda = started ? PyDict_GetItemString(started, "cuda") : NULL;
    if (cuda)
        Py_XSETREF(client, PyWeakref_NewRef(cuda, NULL));
    cuda = cuda ? Py_NewRef(cuda) : client ? PyObject_CallNoArgs(client) : NULL;
    PyErr_Clear();
    for (int device = 0; cuda == Py_None && device < DEVICE_COUNT; device++)
        publish(device, 0, 0);
    PyObject *devices =
        cuda && cuda != Py_None ? PyObject_CallMethod(cuda, "local_devices", NULL) : NULL;
    for (Py_ssize_t index = 0; devices && index < PyList_Size(devices); index++)
        ask_device(PyList_GET_ITEM(devices, index));
    Py_XDECREF(devices);
    Py_XDECREF(cuda);
}

/* Needs the GIL. */
static void ask(void)
{
    if (!bridge || !recorders)
        return;
    next_time = event_time + ASKING_PERIOD;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    int was_collecting = PyGC_Disable();
    ask_client();
    if (was_collecting)
        PyGC_Enable();
    PyErr_Restore(type, value, traceback);
}

static int ask_between_bytecodes(void *Py_UNUSED(nothing))
{
    atomic_flag_clear(&is_queued);
    ask();
    return 0;
}

/* CuPy and Numba have left their allocators by now. NumPy and PyTorch have not. */
static bool can_ask_after(Space space)
{
    return space != HOST && space != TORCH_CUDA && thread_holds_gil();
}

static void on_allocated(uint64_t Py_UNUSED(key), const Fields *block)
{
    if (event_time < next_time || !bridge)
        return;
    if (can_ask_after(block->space))
        ask();
    else if (Py_IsInitialized() && !atomic_flag_test_and_set(&is_queued) &&
             Py_AddPendingCall(ask_between_bytecodes, NULL))
        atomic_flag_clear(&is_queued);
}

static void before_failure(Space space)
{
    if (is_gpu_space(space) && thread_holds_gil())
        ask();
}

static void on_started(Recorder *Py_UNUSED(recorder))
{
    memset(written, 0, sizeof written);
    next_time = 0;
}

/* A back end is of no use in a forked child, and its locks may be held. Compiled code may fork
 * without the GIL, and then Python cannot be asked whether there is one. */
static void after_fork(void)
{
    if (!thread_holds_gil())
        bridge = NULL;
    PyObject *started = bridge ? PyDict_GetItemString(bridge, "_backends") : NULL;
    if (client || (started && PyDict_Size(started)))
        bridge = NULL;
}

static PyObject *jax_attach(PyObject *Py_UNUSED(module), PyObject *globals)
{
    static Listener listener = {.allocated = on_allocated,
                                .failing = before_failure,
                                .started = on_started,
                                .forked = after_fork};
    Py_XSETREF(bridge, Py_NewRef(globals));
    listener_add(&listener);
    Py_RETURN_NONE;
}

static PyObject *jax_ask(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    ask();
    Py_RETURN_NONE;
}

PYTHON_FUNCTIONS({"jax_attach", jax_attach, METH_O, NULL}, {"jax_ask", jax_ask, METH_NOARGS, NULL})
