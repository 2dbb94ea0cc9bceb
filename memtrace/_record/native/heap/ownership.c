#include "ownership.h"

#include "arrays.h"

#define MOST_OBJECTS 64

/* The objects that the array's memory refers to, in the order in which they were found. */
typedef struct {
    PyObject *objects[MOST_OBJECTS];
    size_t count;
} Search;

static bool is_plain_value(PyObject *object)
{
    return object == Py_None || PyLong_Check(object) || PyFloat_Check(object) ||
           PyUnicode_Check(object) || PyType_Check(object) || descends_from(object, "numpy.dtype");
}

/* A visitproc, which fails when the search is full. */
static int add(PyObject *object, void *context)
{
    Search *search = context;
    if (!object || is_plain_value(object))
        return 0;
    for (size_t index = 0; index < search->count; index++)
        if (search->objects[index] == object)
            return 0;
    if (search->count == MOST_OBJECTS)
        return -1;
    search->objects[search->count++] = object;
    return 0;
}

/* Whether the object can own memory only through the references that its tp_traverse shows. */
static bool is_transparent(PyObject *object)
{
    static const char *const names[] = {
        "tuple",          "list",
        "dict",           "memoryview",
        "managedbuffer",  "types.SimpleNamespace",
        "_ctypes._CData", "cupy.cuda.memory.UnownedMemory",
    };
    PyTypeObject *type = Py_TYPE(object);
    if (is_python_class(type) && type->tp_finalize) /* its __del__ may free the address */
        return false;
    for (size_t index = 0; index < sizeof names / sizeof *names; index++)
        if (descends_from(object, names[index]))
            return true;
    return is_python_class(type) && compiled_base(type) == &PyBaseObject_Type;
}

static bool lies_in(const Fields *block, uint64_t address)
{
    return address - block->address < block->size;
}

/* True if the object may own the block. Otherwise adds what it refers to. */
static bool examine(PyObject *object, const Fields *block, Search *search)
{
    Sort sort = sort_of(object);
    const char *name = Py_TYPE(object)->tp_name;
    Array array;
    if (sort == NUMPY_ARRAY && numpy_owns_data(object))
        return !array_read(object, sort, &array) || lies_in(block, array.storage);
    if (sort == NUMPY_ARRAY || sort == CUPY_ARRAY)
        return add(array_memory(object, sort), search);
    /* Numba's array and its two pointers also refer to their context, which leads everywhere. */
    if (sort == NUMBA_ARRAY)
        return add(stored_attribute(object, "gpu_data"), search);
    if (!strcmp(name, "OwnedPointer") && stored_attribute(object, "_view"))
        return add(stored_attribute(object, "_view"), search);
    if (!strcmp(name, "MemoryPointer") && stored_attribute(object, "_owner"))
        return stored_attribute(object, "_finalizer") ||
               add(stored_attribute(object, "_owner"), search);
    if (!is_transparent(object))
        return true;
    return PyType_IS_GC(Py_TYPE(object)) && Py_TYPE(object)->tp_traverse(object, add, search);
}

bool may_keep_block(PyObject *array, const Fields *block)
{
    Search search;
    search.objects[0] = array;
    search.count = 1;
    for (size_t index = 0; index < search.count; index++)
        if (examine(search.objects[index], block, &search))
            return true;
    return false;
}
