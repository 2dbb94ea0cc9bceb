/* Tells an array that keeps its memory alive from one that was made from a bare address. */
#pragma once

#include "objects.h"
#include "format.h"

/* False if all that the array's memory refers to can be seen, and none of it owns the block. What
 * is hidden in compiled code, as behind a capsule or a tensor, is taken to own it. */
bool may_keep_block(PyObject *array, const Fields *block);
