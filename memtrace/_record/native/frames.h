/* The calling thread's Python frames. Nothing here needs the GIL or makes a Python object. */
#pragma once

#include <Python.h>
#include <stdint.h>

#define DEPTH_LIMIT 1024

typedef struct {
    PyCodeObject *code;
    PyObject *globals;
    int line;
} Frame;

/* A non-zero key for the innermost frames, good for as long as their code objects live. */
uint64_t frames_key(int depth, uint64_t seed);
/* Lists the same frames, innermost first, and returns their number. */
int frames_list(Frame *frames, int depth);
