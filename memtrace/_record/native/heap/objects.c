#include "objects.h"

PyTypeObject *types_of_sorts[CUPY_MEMORY + 1];
KnownType known_types[KNOWN_TYPES];
PyObject *library_marks;
traverseproc traverse_of_python_classes;

/* Nothing is read from these at a fixed offset, so a name is proof enough. */
static const struct {
    const char *name;
    Sort sort;
} named_types[] = {
    {"DeviceNDArrayBase", NUMBA_ARRAY},
    {"functools._lru_cache_wrapper", FUNCTION_CACHE},
    {"cupy.fft._cache.PlanCache", PLAN_CACHE},
    {"cupy.cuda.pinned_memory._EventWatcher", COPY_WATCHER},
    {"_thread._local", THREAD_LOCAL},
};

void sorts_forget(void)
{
    memset(known_types, 0, sizeof known_types);
}

PyTypeObject *compiled_base(PyTypeObject *type)
{
    while (is_python_class(type))
        type = type->tp_base;
    return type;
}

/* Binding generators make their classes at run time, each with a metaclass of its own. */
static bool is_bound_class(PyTypeObject *type)
{
    PyTypeObject *base = compiled_base(type);
    return base->tp_traverse && !PyType_HasFeature(base, Py_TPFLAGS_IMMUTABLETYPE) &&
           !Py_IS_TYPE(base, &PyType_Type);
}

Sort sort_of_type(PyTypeObject *type)
{
    if (PyType_HasFeature(type, Py_TPFLAGS_TYPE_SUBCLASS))
        return CLASS;
    for (PyTypeObject *base = type; base && base != &PyBaseObject_Type; base = base->tp_base) {
        for (Sort sort = NUMPY_ARRAY; sort <= CUPY_MEMORY; sort++)
            if (base == types_of_sorts[sort])
                return sort;
        for (size_t index = 0; index < sizeof named_types / sizeof *named_types; index++)
            if (*base->tp_name == *named_types[index].name &&
                !strcmp(base->tp_name, named_types[index].name))
                return named_types[index].sort;
    }
    return !PyType_IS_GC(type) ? ATOM : is_bound_class(type) ? BOUND_OBJECT : CONTAINER;
}

bool string_is(PyObject *string, const char *text)
{
    return string && PyUnicode_Check(string) && !PyUnicode_CompareWithASCIIString(string, text);
}

PyObject *stored_item(PyObject *dict, const char *key)
{
    PyObject *name, *value;
    for (Py_ssize_t at = 0; dict && PyDict_Check(dict) && PyDict_Next(dict, &at, &name, &value);)
        if (string_is(name, key))
            return value;
    return NULL;
}

/* A search among an instance's attributes. */
typedef struct {
    const char *name;
    PyObject *value;
} Search;

static void compare_attribute(PyObject *name, PyObject *value, void *context)
{
    Search *search = context;
    if (string_is(name, search->name))
        search->value = value;
}

PyObject *stored_attribute(PyObject *object, const char *name)
{
    Search search = {name, NULL};
    PyObject *dict = object ? each_inline_attribute(object, compare_attribute, &search) : NULL;
    return search.value ? search.value : stored_item(dict, name);
}

bool descends_from(PyObject *object, const char *name)
{
    for (PyTypeObject *type = object ? Py_TYPE(object) : NULL; type; type = type->tp_base)
        if (!strcmp(type->tp_name, name))
            return true;
    return false;
}

const char *type_name(PyTypeObject *type)
{
    const char *dot = strrchr(type->tp_name, '.');
    return dot ? dot + 1 : type->tp_name;
}

bool file_is_own(PyObject *file)
{
    if (!file || !PyUnicode_Check(file))
        return false;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(library_marks); index++)
        if (PyUnicode_Find(file, PyTuple_GET_ITEM(library_marks, index), 0, PY_SSIZE_T_MAX, 1) >= 0)
            return false;
    return true;
}
