#include "tensors.h"

#include "base/exports.h"

#define INLINE_DIMENSIONS 5
#define DTYPE_COUNT 256

/* A c10::TensorImpl. An at::Tensor is one pointer to it. */
typedef const char *Tensor;

/* The part of a TensorImpl that has its shape, strides and dtype. */
typedef struct {
    int64_t dimensions;
    union {
        int64_t sizes_and_strides[2 * INLINE_DIMENSIONS];
        const int64_t *out_of_line;
    };
    int64_t first_element, element_count;
    uint16_t dtype;
} TensorGeometry;

static struct {
    Py_ssize_t tensor, storage_of_object; /* in a Python tensor, and in a Python storage */
    Py_ssize_t storage, geometry;         /* in a tensor */
    Py_ssize_t data, size;                /* in a storage */
} offsets;

static struct {
    char name[32];
    unsigned size;
} dtypes[DTYPE_COUNT];

/* Three C++ member functions of PyTorch. Each only returns a field. */
static const Tensor *(*grad_of)(Tensor tensor);
static bool (*is_view)(const Tensor *tensor);
static const Tensor *(*base_of)(const Tensor *tensor);

static const char *pointer_at(const void *object, Py_ssize_t offset)
{
    return object ? *(const char *const *)((const char *)object + offset) : NULL;
}

/* In both a tensor and a storage, the reference count follows the vtable pointer. */
static uint32_t reference_count(const char *object)
{
    return *(const uint32_t *)(object + sizeof(void *));
}

static bool read_storage(const char *storage, ArrayInfo *array)
{
    uint64_t data = (uintptr_t)pointer_at(storage, offsets.data);
    uint64_t size = (uintptr_t)pointer_at(storage, offsets.size);
    *array = (ArrayInfo){.storage = data, .start = data, .bytes = size, .storage_bytes = size};
    array->storage_references = data ? reference_count(storage) : 0;
    return data;
}

static bool read_tensor(Tensor tensor, ArrayInfo *array)
{
    if (!read_storage(pointer_at(tensor, offsets.storage), array))
        return false;
    array->tensor = tensor;
    array->tensor_references = reference_count(tensor);
    const TensorGeometry *geometry = (const TensorGeometry *)(tensor + offsets.geometry);
    unsigned item_bytes = geometry->dtype < DTYPE_COUNT ? dtypes[geometry->dtype].size : 0;
    if (!item_bytes)
        return true;
    int64_t dimensions = geometry->dimensions;
    bool is_inline = dimensions <= INLINE_DIMENSIONS;
    const int64_t *shape = is_inline ? geometry->sizes_and_strides : geometry->out_of_line;
    array->dtype = dtypes[geometry->dtype].name;
    array->start += (uint64_t)geometry->first_element * item_bytes;
    array_set_shape(array, dimensions, shape, shape + (is_inline ? INLINE_DIMENSIONS : dimensions),
                    item_bytes, item_bytes);
    return true;
}

bool tensor_read(PyObject *object, ObjectKind kind, ArrayInfo *array)
{
    return kind == TENSOR ? read_tensor(pointer_at(object, offsets.tensor), array)
                          : read_storage(pointer_at(object, offsets.storage_of_object), array);
}

const void *tensor_in(PyObject *object)
{
    return (const char *)object + offsets.tensor;
}

uint64_t tensor_storage(const void *tensor)
{
    return (uintptr_t)pointer_at(pointer_at(pointer_at(tensor, 0), offsets.storage), offsets.data);
}

bool tensor_read_grad(PyObject *object, ArrayInfo *array)
{
    Tensor tensor = pointer_at(object, offsets.tensor);
    return tensor && read_tensor(*grad_of(tensor), array);
}

bool tensor_read_base(PyObject *object, ArrayInfo *array)
{
    Tensor tensor = pointer_at(object, offsets.tensor);
    return is_view(&tensor) && read_tensor(*base_of(&tensor), array);
}

static PyObject *heap_register_torch_dtype(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned char code;
    const char *name;
    unsigned size;
    if (!PyArg_ParseTuple(args, "bsI", &code, &name, &size))
        return NULL;
    snprintf(dtypes[code].name, sizeof dtypes[code].name, "%s", name);
    dtypes[code].size = size;
    Py_RETURN_NONE;
}

static PyObject *heap_register_torch(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *tensor_type, *storage_type;
    Py_ssize_t functions[3];
    if (!PyArg_ParseTuple(args, "O!O!(nnnnnn)(nnn)", &PyType_Type, &tensor_type, &PyType_Type,
                          &storage_type, &offsets.tensor, &offsets.storage_of_object,
                          &offsets.storage, &offsets.geometry, &offsets.data, &offsets.size,
                          &functions[0], &functions[1], &functions[2]))
        return NULL;
    grad_of = (void *)functions[0];
    is_view = (void *)functions[1];
    base_of = (void *)functions[2];
    library_types[TENSOR] = (PyTypeObject *)Py_NewRef(tensor_type);
    library_types[TENSOR_STORAGE] = (PyTypeObject *)Py_NewRef(storage_type);
    Py_RETURN_NONE;
}

PYTHON_FUNCTIONS({"heap_register_torch", heap_register_torch, METH_VARARGS, NULL},
                 {"heap_register_torch_dtype", heap_register_torch_dtype, METH_VARARGS, NULL})
