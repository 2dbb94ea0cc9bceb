/* Reads PyTorch's tensors. Their Python methods would call the program's subclasses and modes, so
 * we read the C++ objects, at offsets that adapters/heap.py measures on a sample tensor.
 * Each function returns false if there is no such tensor, or if it has no memory. */
#pragma once

#include "arrays.h"

/* Reads a TENSOR or a TENSOR_STORAGE. */
bool tensor_read(PyObject *object, ObjectKind kind, ArrayInfo *array);
/* The at::Tensor inside a TENSOR. */
const void *tensor_in(PyObject *object);
/* The address of an at::Tensor's block, or 0. It needs no GIL. */
uint64_t tensor_storage(const void *tensor);
/* Reads a tensor's gradient, which may have no Python object. */
bool tensor_read_grad(PyObject *object, ArrayInfo *array);
/* Reads the tensor of which this one is a view, which may have no Python object either. */
bool tensor_read_base(PyObject *object, ArrayInfo *array);
