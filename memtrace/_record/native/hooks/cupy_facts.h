/* Questions about CuPy's objects. None of these leaves an exception behind. */
#pragma once

#include "cupy.h"

/* These give 0 where there is no such number. The first takes over the reference. */
uint64_t fact_number(PyObject *number);
RARE uint64_t fact_attribute(PyObject *object, const char *name);

/* A new reference to the memory behind a pointer, or NULL. */
PyObject *fact_memory_of(PyObject *pointer);
Fields fact_block(PyObject *memory, Space space);
/* The space of a pool's block. `borrowed` is set if the pool got it from another library. */
Space fact_pooled_space(PyObject *memory, bool *borrowed);
/* The space that a pool serves, as far as its backing allocator tells. */
Space fact_space_of_pool(PyObject *pool);
int fact_current_device(void);
uint64_t fact_current_stream(void);
/* Whether the exception being raised says that memory ran out, and under which pool limit. */
bool fact_out_of_memory(uint64_t *pool_limit);
