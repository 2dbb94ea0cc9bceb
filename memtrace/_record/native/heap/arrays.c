/* NumPy's and CuPy's arrays. */
#include "arrays.h"

#include "module.h"
#include "scratch.h"
#include "hooks/cupy.h"

#define MOST_DIMENSIONS 64
#define MOST_NUMBERS (1 << 20)
#define LIKELY_REFERENCES 1000
#define NUMPY_OWNS_DATA 4

/* The starts of two structs that NumPy's ABI fixes. */
typedef struct {
    PyObject_HEAD
    PyTypeObject *scalar_type;
    char kind, code, byte_order, old_flags;
    int number;
    int size_in_numpy1, unused;
    int64_t size_in_numpy2;
} NumpyDtype;

typedef struct {
    PyObject_HEAD
    void *data;
    int dimensions;
    int64_t *shape, *strides;
    PyObject *base;
    NumpyDtype *dtype;
    int flags;
} NumpyArray;

/* A C++ vector. */
typedef struct {
    int64_t *begin, *end, *limit;
} Numbers;

/* The fields that end a CuPy array. */
typedef struct {
    PyObject *dtype, *data, *base;
} CupyParts;

static int is_numpy2;
static struct {
    Py_ssize_t shape, strides, parts; /* in an array */
    Py_ssize_t address, memory;       /* in a pointer */
} cupy_offsets;

#define FIELD(type, object, offset) ((const type *)((const char *)(object) + (offset)))

int64_t *array_numbers(size_t count)
{
    static VECTOR(int64_t) numbers; /* mapped whole, so that it never moves */
    size_t most = scratch_is_bounded() ? MOST_NUMBERS / 16 : MOST_NUMBERS;
    if (numbers.count + count > most || (!numbers.items && !HAS_ROOM(numbers, most)))
        return NULL;
    numbers.count += count;
    return numbers.items + numbers.count - count;
}

void array_measure(Array *array, int64_t dimensions, const int64_t *shape, const int64_t *steps,
                   uint64_t step_bytes, uint64_t item_bytes)
{
    uint64_t bytes = item_bytes, distinct = item_bytes, extent = item_bytes;
    for (int64_t axis = 0; axis < dimensions; axis++) {
        uint64_t length = (uint64_t)shape[axis], step = (uint64_t)steps[axis];
        bytes *= length;
        distinct *= step || !length ? length : 1;
        extent += (length - 1) * (steps[axis] < 0 ? -step : step) * step_bytes;
    }
    array->shape = shape;
    array->dimensions = (uint16_t)dimensions;
    array->bytes = Py_MIN(distinct, extent);
    array->repeats = array->bytes != bytes;
    if (array->repeats) /* so its shape says nothing of the block */
        array->dtype = NULL;
}

uint64_t array_name_dtype(Array *array, const void *pointer, bool is_sound)
{
    static const char kinds[] = "iufc";
    static const char *const names[] = {"int", "uint", "float", "complex"};
    const NumpyDtype *dtype = pointer;
    uint64_t size = (uint64_t)(is_numpy2 ? dtype->size_in_numpy2 : dtype->size_in_numpy1);
    bool is_numpys_own = dtype->number >= 0 && dtype->number < 256;
    const char *kind = is_numpys_own ? memchr(kinds, dtype->kind, 4) : NULL;
    array->bits = kind ? (uint16_t)(8 * size) : 0;
    array->dtype = kind                             ? names[kind - kinds]
                   : dtype->kind == 'b'             ? "bool"
                   : dtype->kind == 'O'             ? "object"
                   : is_sound && dtype->scalar_type ? type_name(dtype->scalar_type)
                                                    : NULL;
    return size;
}

static bool numpy_read(const NumpyArray *object, bool is_sound, Array *array)
{
    if (!object->dtype || (object->dimensions && !object->shape))
        return false;
    *array = (Array){.storage = (uintptr_t)object->data, .start = (uintptr_t)object->data};
    uint64_t item_bytes = array_name_dtype(array, object->dtype, is_sound);
    array_measure(array, object->dimensions, object->shape, object->strides, 1, item_bytes);
    /* An empty view may point just past its block. */
    if (is_sound && !array->bytes && object->base && sort_of(object->base) == NUMPY_ARRAY)
        array->storage = (uintptr_t)((const NumpyArray *)object->base)->data;
    return true;
}

static bool cupy_read(PyObject *object, Array *array)
{
    const Numbers *shape = FIELD(Numbers, object, cupy_offsets.shape);
    const Numbers *strides = FIELD(Numbers, object, cupy_offsets.strides);
    const CupyParts *parts = FIELD(CupyParts, object, cupy_offsets.parts);
    if (!parts->dtype || parts->dtype == Py_None || !parts->data ||
        shape->end - shape->begin != strides->end - strides->begin)
        return false;
    *array = (Array){0};
    if (parts->data != Py_None) {
        const BaseMemory *memory = *FIELD(BaseMemory *, parts->data, cupy_offsets.memory);
        if (!memory || (PyObject *)memory == Py_None || !memory->ptr)
            return false;
        array->storage = (uint64_t)memory->ptr;
        array->start = *FIELD(uint64_t, parts->data, cupy_offsets.address);
    }
    uint64_t item_bytes = array_name_dtype(array, parts->dtype, true);
    array_measure(array, shape->end - shape->begin, shape->begin, strides->begin, 1, item_bytes);
    return true;
}

bool array_read(PyObject *object, Sort sort, Array *array)
{
    return sort == NUMPY_ARRAY   ? numpy_read((const NumpyArray *)object, true, array)
           : sort == CUPY_ARRAY  ? cupy_read(object, array)
           : sort == NUMBA_ARRAY ? numba_read(object, array)
                                 : tensor_read(object, sort, array);
}

bool array_peek(const void *address, Array *array)
{
    /* An allocator leaves a freed object's count at zero, or overwrites it with a pointer. */
    NumpyArray copy;
    if (!types_of_sorts[NUMPY_ARRAY] || !peek(&copy, address, sizeof copy) ||
        !Py_IS_TYPE(&copy, types_of_sorts[NUMPY_ARRAY]) || Py_REFCNT(&copy) < 1 ||
        Py_REFCNT(&copy) > LIKELY_REFERENCES || (unsigned)copy.dimensions > MOST_DIMENSIONS)
        return false;
    NumpyDtype dtype;
    size_t count = (size_t)copy.dimensions;
    int64_t *numbers = array_numbers(2 * count);
    if (!numbers || !peek(&dtype, copy.dtype, sizeof dtype) ||
        !peek(numbers, copy.shape, count * sizeof *numbers) ||
        !peek(numbers + count, copy.strides, count * sizeof *numbers))
        return false;
    copy.dtype = &dtype;
    copy.shape = numbers;
    copy.strides = numbers + count;
    return numpy_read(&copy, false, array);
}

bool array_rests_on(PyObject *object, Sort sort, PyObject *target)
{
    if (sort == NUMPY_ARRAY)
        return target == ((const NumpyArray *)object)->base;
    if (sort != CUPY_ARRAY)
        return false;
    const CupyParts *parts = FIELD(CupyParts, object, cupy_offsets.parts);
    return target == parts->data || target == parts->base;
}

PyObject *array_memory(PyObject *object, Sort sort)
{
    if (sort == NUMPY_ARRAY)
        return ((const NumpyArray *)object)->base;
    PyObject *pointer = FIELD(CupyParts, object, cupy_offsets.parts)->data;
    return pointer && pointer != Py_None
               ? (PyObject *)*FIELD(PyObject *, pointer, cupy_offsets.memory)
               : NULL;
}

bool numpy_owns_data(PyObject *object)
{
    return ((const NumpyArray *)object)->flags & NUMPY_OWNS_DATA;
}

int numpy_traverse(PyObject *object, visitproc visit, void *arg)
{
    const NumpyArray *array = (const NumpyArray *)object;
    Py_VISIT(array->base);
    Array read;
    if (numpy_owns_data(object) && array->data && array->dtype && array->dtype->kind == 'O' &&
        numpy_read(array, true, &read)) {
        PyObject **elements = array->data;
        for (size_t index = 0; index < read.bytes / sizeof *elements; index++)
            Py_VISIT(elements[index]);
    }
    return 0;
}

static PyObject *heap_know_numpy(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *type;
    if (!PyArg_ParseTuple(args, "O!p", &PyType_Type, &type, &is_numpy2))
        return NULL;
    types_of_sorts[NUMPY_ARRAY] = (PyTypeObject *)Py_NewRef(type);
    Py_RETURN_NONE;
}

static PyObject *heap_know_cupy(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *array_type, *memory_type;
    if (!PyArg_ParseTuple(args, "O!O!nnnnn", &PyType_Type, &array_type, &PyType_Type, &memory_type,
                          &cupy_offsets.shape, &cupy_offsets.strides, &cupy_offsets.parts,
                          &cupy_offsets.address, &cupy_offsets.memory))
        return NULL;
    types_of_sorts[CUPY_ARRAY] = (PyTypeObject *)Py_NewRef(array_type);
    types_of_sorts[CUPY_MEMORY] = (PyTypeObject *)Py_NewRef(memory_type);
    Py_RETURN_NONE;
}

PYTHON_FUNCTIONS({"heap_know_numpy", heap_know_numpy, METH_VARARGS, NULL},
                 {"heap_know_cupy", heap_know_cupy, METH_VARARGS, NULL})
