/* C entry points with the signatures of CuPy's CUDA calls, each forwarding to hostcuda.py. */
#include <Python.h>

#include "../../../memtrace/_record/native/cuda/nvidia.h"

static PyObject *backend;

/* CuPy frees memory while the interpreter shuts down, when the backend can no longer run. */
#define FORWARD(name, ...)                                                                         \
    (Py_IsInitialized() ? PyObject_CallMethod(backend, #name, __VA_ARGS__) : PyLong_FromLong(0))

static long as_long(PyObject *result, long on_error)
{
    long value = result ? PyLong_AsLong(result) : on_error;
    Py_XDECREF(result);
    return value;
}

/* For each: its name, its C parameters, then the format and the arguments to forward. */
#define CALLS(OBJECT, INT, POINTER)                                                                \
    INT(getDevice, (void), NULL)                                                                   \
    INT(getDeviceCount, (void), NULL)                                                              \
    INT(driverGetVersion, (void), NULL)                                                            \
    INT(deviceGetAttribute, (int a, int b), "ii", a, b)                                            \
    INT(streamIsCapturing, (long a), "l", a)                                                       \
    INT(pointerGetMemoryType, (long a), "l", a)                                                    \
    POINTER(malloc, (long a), "l", a)                                                              \
    POINTER(mallocManaged, (long a), "l", a)                                                       \
    POINTER(mallocAsync, (long a), "l", a)                                                         \
    POINTER(hostAlloc, (long a), "l", a)                                                           \
    POINTER(streamCreate, (void), NULL)                                                            \
    POINTER(streamCreateWithFlags, (void), NULL)                                                   \
    POINTER(streamCreateWithPriority, (void), NULL)                                                \
    POINTER(eventCreateWithFlags, (void), NULL)                                                    \
    OBJECT(setDevice, (int a), "i", a)                                                             \
    OBJECT(free, (long a), "l", a)                                                                 \
    OBJECT(freeAsync, (long a), "l", a)                                                            \
    OBJECT(freeHost, (long a), "l", a)                                                             \
    OBJECT(memGetInfo, (void), NULL)                                                               \
    OBJECT(memcpy, (long a, long b, long c), "lll", a, b, c)                                       \
    OBJECT(memcpyAsync, (long a, long b, long c), "lll", a, b, c)                                  \
    OBJECT(memset, (long a, int b, long c), "lil", a, b, c)                                        \
    OBJECT(memsetAsync, (long a, int b, long c), "lil", a, b, c)                                   \
    OBJECT(pointerGetAttributes, (long a), "l", a)                                                 \
    OBJECT(memPrefetchAsync, (void), NULL)                                                         \
    OBJECT(deviceSynchronize, (void), NULL)                                                        \
    OBJECT(streamSynchronize, (void), NULL)                                                        \
    OBJECT(streamDestroy, (void), NULL)                                                            \
    OBJECT(eventRecord, (long a), "l", a)                                                          \
    OBJECT(eventQuery, (void), NULL)                                                               \
    OBJECT(eventSynchronize, (void), NULL)                                                         \
    OBJECT(eventDestroy, (void), NULL)                                                             \
    OBJECT(_ensure_context, (void), NULL)

#define DEFINE_OBJECT(name, parameters, ...)                                                       \
    static PyObject *host_##name parameters                                                        \
    {                                                                                              \
        return FORWARD(name, __VA_ARGS__);                                                         \
    }
#define DEFINE_INT(name, parameters, ...)                                                          \
    static int host_##name parameters                                                              \
    {                                                                                              \
        return (int)as_long(FORWARD(name, __VA_ARGS__), -1);                                       \
    }
#define DEFINE_POINTER(name, parameters, ...)                                                      \
    static long host_##name parameters                                                             \
    {                                                                                              \
        return as_long(FORWARD(name, __VA_ARGS__), 0);                                             \
    }
CALLS(DEFINE_OBJECT, DEFINE_INT, DEFINE_POINTER)

static float host_eventElapsedTime(long start, long end)
{
    return (float)as_long(FORWARD(nanoseconds_between, "ll", start, end), 0) / 1e6f;
}

static void point(PyObject *capsules, const char *name, void *function)
{
    PyObject *capsule = PyDict_GetItemString(capsules, name);
    if (capsule)
        PyCapsule_SetPointer(capsule, function);
}

void install(PyObject *capsules, PyObject *module)
{
    backend = Py_NewRef(module);
#define POINT(name, ...) point(capsules, #name, host_##name);
    CALLS(POINT, POINT, POINT)
    POINT(eventElapsedTime)
}

/* The library is named libcuda.so.1, and answers the driver's two calls that identify a GPU. */

int cuDeviceGet(int *device, int number)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    *device = visible && *visible ? atoi(visible) + number : number;
    return 0;
}

int cuDeviceGetUuid(void *uuid, int device)
{
    memset(uuid, device, UUID_BYTES);
    return 0;
}
