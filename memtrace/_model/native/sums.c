/* The sums that the analysis forms for every event, each in one pass. _native.pyi describes them.
 *
 * All arrays are contiguous and of 64-bit integers. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct {
    Py_buffer view;
    int64_t *at;
    size_t length;
} Array;

/* Takes a tuple of arrays. The first `inputs` are only read, and must be equally long. */
static bool borrow(PyObject *tuple, Array *arrays, size_t count, size_t inputs)
{
    if ((size_t)PyTuple_GET_SIZE(tuple) != count)
        return PyErr_Format(PyExc_TypeError, "expected %zu arrays", count);
    for (size_t index = 0; index < count; index++) {
        Array *array = &arrays[index];
        int flags = index < inputs ? PyBUF_SIMPLE : PyBUF_WRITABLE;
        if (PyObject_GetBuffer(PyTuple_GET_ITEM(tuple, index), &array->view, flags) < 0)
            return false;
        array->at = array->view.buf;
        array->length = (size_t)array->view.len / sizeof(int64_t);
        if (index < inputs && array->length != arrays[0].length)
            return PyErr_Format(PyExc_ValueError, "the arrays differ in length");
    }
    return true;
}

static bool has(const Array *array, uint64_t index)
{
    return index < array->length || PyErr_Format(PyExc_IndexError, "a table is too short");
}

static PyObject *give_back(Array *arrays, size_t count, int64_t result)
{
    for (size_t index = 0; index < count; index++)
        PyBuffer_Release(&arrays[index].view);
    return PyErr_Occurred() ? NULL : PyLong_FromLongLong(result);
}

/* Sums wrap, as NumPy's do: the sizes of a damaged trace may add up to anything. */
static void add_to(int64_t *sum, int64_t term)
{
    *sum = (int64_t)((uint64_t)*sum + (uint64_t)term);
}

static PyObject *sum_by_id(PyObject *Py_UNUSED(module), PyObject *args)
{
    Array arrays[4] = {0}, *ids = arrays, *change = ids + 1, *held = ids + 2, *blocks = ids + 3;
    size_t count = borrow(args, arrays, COUNT(arrays), 2) ? ids->length : 0;
    for (size_t index = 0; index < count; index++) {
        int64_t id = ids->at[index], size = change->at[index];
        if (!has(held, id) || !has(blocks, id))
            break;
        add_to(&held->at[id], size);
        blocks->at[id] += (size > 0) - (size < 0);
    }
    return give_back(arrays, COUNT(arrays), 0);
}

static PyObject *count_allocations(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *tuple;
    long long last_line;
    if (!PyArg_ParseTuple(args, "O!L", &PyTuple_Type, &tuple, &last_line))
        return NULL;
    Array arrays[6] = {0}, *stacks = arrays, *lines = arrays + 1, *change = arrays + 2;
    Array *allocations = arrays + 3, *taken = arrays + 4, *bursts = arrays + 5;
    size_t count = borrow(tuple, arrays, COUNT(arrays), 3) ? stacks->length : 0;
    for (size_t index = 0; index < count; index++) {
        int64_t stack = stacks->at[index], line = lines->at[index];
        if (change->at[index] <= 0)
            continue;
        if (!has(allocations, stack) || !has(taken, stack) || !has(bursts, line))
            break;
        allocations->at[stack]++;
        add_to(&taken->at[stack], change->at[index]);
        bursts->at[line] += line != last_line;
        last_line = line;
    }
    return give_back(arrays, COUNT(arrays), last_line);
}

static PyObject *sum_by_period(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *tuple;
    long long start, end;
    unsigned char shift, periods;
    int by_bytes;
    if (!PyArg_ParseTuple(args, "O!LLbbp", &PyTuple_Type, &tuple, &start, &end, &shift, &periods,
                          &by_bytes))
        return NULL;
    Array arrays[4] = {0}, *lines = arrays, *change = arrays + 1;
    Array *gains = arrays + 2, *latest = arrays + 3;
    size_t count = borrow(tuple, arrays, COUNT(arrays), 2) ? lines->length : 0;
    int64_t clock = start;
    for (size_t index = 0; index < count; index++) {
        int64_t line = lines->at[index], size = change->at[index];
        if (!has(latest, line))
            break;
        if (size > 0) {
            int64_t step = by_bytes ? size : 1;
            latest->at[line] = clock = step < end - clock ? clock + step : end;
        }
        uint64_t cell = (uint64_t)line * periods + ((uint64_t)(clock - !!clock) >> shift % 64);
        if (!has(gains, cell))
            break;
        add_to(&gains->at[cell], size);
    }
    return give_back(arrays, COUNT(arrays), 0);
}

int add_sums(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"sum_by_id", sum_by_id, METH_VARARGS, NULL},
        {"count_allocations", count_allocations, METH_VARARGS, NULL},
        {"sum_by_period", sum_by_period, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
