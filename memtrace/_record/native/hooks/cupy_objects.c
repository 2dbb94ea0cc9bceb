#include "cupy_objects.h"

#include <pthread.h>

#define CUDA_ERROR_MEMORY_ALLOCATION 2
#define CUDA_MEMORY_TYPE_HOST 1
#define CUDA_MEMORY_TYPE_MANAGED 3
#define CUDA_STREAM_PER_THREAD 2

Cupy cupy;

uint64_t take_number(PyObject *number)
{
#if PY_VERSION_HEX >= 0x030C0000
    if (USUALLY(number && PyLong_CheckExact(number) &&
                PyUnstable_Long_IsCompact((PyLongObject *)number))) {
        Py_ssize_t small = PyUnstable_Long_CompactValue((PyLongObject *)number);
        Py_DECREF(number);
        return small > 0 ? (uint64_t)small : 0;
    }
#endif
    if (RARELY(number && !PyLong_CheckExact(number)))
        Py_SETREF(number, PyNumber_Index(number));
    uint64_t value = number ? PyLong_AsSize_t(number) : UINT64_MAX;
    Py_XDECREF(number);
    if (RARELY(value == UINT64_MAX)) {
        PyErr_Clear();
        return 0;
    }
    return value;
}

uint64_t number_attribute(PyObject *object, const char *name)
{
    return take_number(object ? PyObject_GetAttrString(object, name) : NULL);
}

/* Gets the attribute by name. If exactly one word of the object has its value, remembers which. */
RARE static PyObject *find_attribute(PyObject *object, Attribute *attribute)
{
    PyObject *value = PyObject_GetAttr(object, PyDescr_NAME(attribute->descriptor));
    if (!value)
        PyErr_Clear();
    if (!value || value == Py_None || !Py_IS_TYPE(object, PyDescr_TYPE(attribute->descriptor)))
        return value;
    size_t found = 0;
    for (size_t index = 0; index < (size_t)Py_TYPE(object)->tp_basicsize / sizeof value; index++)
        if (((PyObject **)object)[index] == value && !found++)
            attribute->index = index;
    attribute->type = found == 1 ? Py_TYPE(object) : NULL;
    return value;
}

/* Reads the field directly, since a call into CuPy would be a large part of an event's cost. */
static PyObject *attribute(PyObject *object, Attribute *attribute)
{
    if (RARELY(!Py_IS_TYPE(object, attribute->type)))
        return find_attribute(object, attribute);
    return Py_XNewRef(((PyObject **)object)[attribute->index]);
}

PyObject *cupy_memory_of(PyObject *pointer)
{
    return attribute(pointer, &cupy.pointer_mem);
}

RARE static Space space_of_address(uint64_t address)
{
    PyObject *attributes = PyObject_CallFunction(cupy.pointer_attributes, "K", address);
    uint64_t type = number_attribute(attributes, "type");
    Py_XDECREF(attributes);
    return type == CUDA_MEMORY_TYPE_MANAGED ? CUDA_UVM
           : type == CUDA_MEMORY_TYPE_HOST  ? CUDA_HOST_PINNED
                                            : CUDA;
}

Fields cupy_block(PyObject *memory, Space space)
{
    const BaseMemory *base = (const BaseMemory *)memory;
    bool is_base = USUALLY(Py_IS_TYPE(memory, cupy.pooled_memory)) ||
                   PyObject_TypeCheck(memory, cupy.base_memory);
    uint64_t address = is_base ? (uint64_t)base->ptr : number_attribute(memory, "ptr");
    if (RARELY(!address))
        return (Fields){0};
    if (space == ASK_CUDA)
        space = space_of_address(address);
    return (Fields){
        .address = address,
        .size = is_base ? base->size : number_attribute(memory, "size"),
        .space = space,
        .device = is_base && space != CUDA_HOST_PINNED ? (uint8_t)base->device_id : 0,
    };
}

static bool equals(PyObject *string, const char *text)
{
    return string && PyUnicode_Check(string) && !PyUnicode_CompareWithASCIIString(string, text);
}

static PyObject *device_identity; /* CuPy gives the same string object each time */

NOT_INLINE static Space space_of_identity(PyObject *identity, bool *borrowed)
{
    if (!device_identity && equals(identity, "Memory"))
        device_identity = Py_NewRef(identity);
    if (equals(identity, "Memory") || equals(identity, "MemoryAsync"))
        return CUDA;
    if (equals(identity, "ManagedMemory") || equals(identity, "SystemMemory"))
        return CUDA_UVM;
    *borrowed = equals(identity, "UnownedMemory");
    return ASK_CUDA;
}

Space cupy_pooled_space(PyObject *memory, bool *borrowed)
{
    PyObject *identity = attribute(memory, &cupy.pooled_identity);
    if (RARELY(!identity))
        return ASK_CUDA;
    Space space =
        USUALLY(identity == device_identity) ? CUDA : space_of_identity(identity, borrowed);
    Py_DECREF(identity);
    return space;
}

/* A pool keeps its allocator private, but must show it to the garbage collector. CuPy 13 has it
 * four objects down: in the closure of the function that makes the pool of each device. */
static int find_managed_allocator(PyObject *object, void *levels)
{
    if (object == cupy.malloc_managed)
        return 1;
    if (!levels || !PyObject_IS_GC(object) || PyType_Check(object) || PyDict_CheckExact(object) ||
        PyModule_Check(object))
        return 0;
    return Py_TYPE(object)->tp_traverse(object, find_managed_allocator,
                                        (void *)((uintptr_t)levels - 1));
}

Space cupy_space_of_pool(PyObject *pool)
{
    return find_managed_allocator(pool, (void *)4) ? CUDA_UVM : CUDA;
}

int cupy_current_device(void)
{
    return (int)(take_number(PyObject_CallNoArgs(cupy.current_device)) % DEVICE_COUNT);
}

uint64_t cupy_stream_key(PyObject *stream)
{
    uint64_t handle = number_attribute(stream, "ptr");
    return handle == CUDA_STREAM_PER_THREAD ? (uint64_t)pthread_self() : handle;
}

uint64_t cupy_current_stream(void)
{
    PyObject *stream = PyObject_CallNoArgs(cupy.current_stream);
    uint64_t key = cupy_stream_key(stream);
    Py_XDECREF(stream);
    return key;
}

bool cupy_is_out_of_memory(uint64_t *pool_limit)
{
    bool is_memory_error = PyErr_ExceptionMatches(PyExc_MemoryError);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool ran_out =
        is_memory_error || number_attribute(value, "status") == CUDA_ERROR_MEMORY_ALLOCATION;
    *pool_limit = is_memory_error ? number_attribute(value, "_limit") : 0;
    PyErr_Restore(type, value, traceback);
    return ran_out;
}
