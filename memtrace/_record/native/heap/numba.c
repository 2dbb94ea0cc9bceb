/* Numba's device arrays, which are plain Python objects. */
#include "arrays.h"

/* A ctypes.c_void_p or c_size_t. */
typedef struct {
    PyObject_HEAD
    const uint64_t *value;
} CtypesPointer;

static bool read_number(PyObject *number, int64_t *value)
{
    int overflow = 1;
    if (PyLong_Check(number))
        *value = PyLong_AsLongLongAndOverflow(number, &overflow);
    return !overflow;
}

static const int64_t *read_numbers(PyObject *tuple, Py_ssize_t count)
{
    if (!tuple || !PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) != count)
        return NULL;
    int64_t *numbers = array_numbers((size_t)count);
    for (Py_ssize_t index = 0; numbers && index < count; index++)
        if (!read_number(PyTuple_GET_ITEM(tuple, index), &numbers[index]))
            return NULL;
    return numbers;
}

bool numba_read(PyObject *object, Array *array)
{
    PyObject *memory = stored_attribute(object, "gpu_data");
    PyObject *pointer = stored_attribute(memory, "device_ctypes_pointer");
    if (!descends_from(pointer, "_ctypes._SimpleCData") ||
        !(descends_from(pointer, "c_void_p") || descends_from(pointer, "c_ulong")))
        return false;
    uint64_t address = *((const CtypesPointer *)pointer)->value;
    *array = (Array){.storage = address, .start = address, .bytes = UINT64_MAX};

    PyObject *sizes = stored_attribute(object, "shape"), *dtype = stored_attribute(object, "dtype");
    Py_ssize_t dimensions = sizes && PyTuple_Check(sizes) ? PyTuple_GET_SIZE(sizes) : 0;
    const int64_t *shape = read_numbers(sizes, dimensions);
    const int64_t *strides = read_numbers(stored_attribute(object, "strides"), dimensions);
    if (shape && strides && descends_from(dtype, "numpy.dtype"))
        array_measure(array, dimensions, shape, strides, 1, array_name_dtype(array, dtype, true));
    return address;
}
