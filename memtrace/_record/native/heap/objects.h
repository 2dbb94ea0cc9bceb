/* Questions about objects that can be answered without running any of their code. */
#pragma once

#include "cpython/interpreter.h"

/* The sorts of objects that a look treats in their own way. */
typedef enum {
    ATOM, /* leads to no array, as far as can be seen */
    CONTAINER,
    NUMPY_ARRAY,
    CUPY_ARRAY,
    NUMBA_ARRAY,
    TENSOR,
    TENSOR_STORAGE,
    CUPY_MEMORY,
    CLASS,
    FUNCTION_CACHE,
    PLAN_CACHE,
    COPY_WATCHER, /* CuPy's list of the buffers that copies still use */
    THREAD_LOCAL,
    BOUND_OBJECT, /* of a C++ class, as bound by pybind11 or nanobind */
    /* The rest are no types, but where paths start. */
    GLOBALS,
    VARIABLES, /* of a running frame */
    OPERANDS,  /* likewise */
} Sort;

/* The libraries' types, by their sort; NULL until they are imported. */
extern PyTypeObject *types_of_sorts[CUPY_MEMORY + 1];

typedef struct {
    PyTypeObject *type;
    Sort sort;
} KnownType;

#define KNOWN_TYPES 2048
extern KnownType known_types[KNOWN_TYPES];

/* The tp_traverse of every class that a `class` statement makes. */
extern traverseproc traverse_of_python_classes;

static inline bool is_python_class(PyTypeObject *type)
{
    return type->tp_traverse == traverse_of_python_classes;
}

/* The type itself, or the nearest of its bases that is not written in Python. */
PyTypeObject *compiled_base(PyTypeObject *type);

/* Types die, so each look starts with this. */
void sorts_forget(void);
Sort sort_of_type(PyTypeObject *type);

static inline Sort sort_of(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    KnownType *known = &known_types[((uintptr_t)type >> 4) % KNOWN_TYPES];
    if (known->type != type)
        *known = (KnownType){type, sort_of_type(type)};
    return known->sort;
}

static inline bool sort_is_array(Sort sort)
{
    return sort >= NUMPY_ARRAY && sort <= TENSOR_STORAGE;
}

/* All of these take NULL, and the references that they give are borrowed. */
bool string_is(PyObject *string, const char *text);
/* Unlike a look-up, this calls no key's __eq__. */
PyObject *stored_item(PyObject *dict, const char *key);
PyObject *stored_attribute(PyObject *object, const char *name);
/* Whether the object's type, or one of its bases, has this full name. */
bool descends_from(PyObject *object, const char *name);
/* The last part of a dotted name. */
const char *type_name(PyTypeObject *type);

/* A file whose name contains one of these strings, a tuple, is a library's. */
extern PyObject *library_marks;
bool file_is_own(PyObject *file);

static inline bool frame_is_own(RawFrame *frame)
{
    return file_is_own(frame_code(frame)->co_filename);
}
