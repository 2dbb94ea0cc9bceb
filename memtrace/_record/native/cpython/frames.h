/* The calling thread's Python frames. Nothing here needs the GIL or makes a Python object. */
#pragma once

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

#define DEPTH_LIMIT 1024

/* A running frame. The pointers are borrowed. */
typedef struct {
    PyCodeObject *code;
    PyObject *globals;
    int instruction; /* its index in the code */
} Frame;

/* A non-zero key for the innermost frames, good for as long as their code objects live. */
uint64_t frames_key(int depth, uint64_t seed);
/* Lists the same frames, innermost first, and returns their number. It leaves out those whose file
 * is in `frames_hidden_folder`, a string, although they count towards the depth. */
int frames_list(Frame *frames, int depth);
extern PyObject *frames_hidden_folder;

/* A thread that works for another one gets that thread's frames after its own. If set,
 * `frames_waiting` returns what frames_innermost() gave on the thread that waits for the calling
 * one, or NULL. It is set and called with the recorders' lock held. */
extern const void *(*frames_waiting)(void);
/* The same, for a thread that receives a process pool's results. It is set once, with no lock. */
extern const void *(*_Atomic frames_waiting_for_pool)(void);
/* An opaque pointer to the calling thread's innermost frame, or NULL. */
const void *frames_innermost(void);

/* Whether this thread holds the main interpreter's GIL. PyGILState_Check will not do, since it
 * always returns true once a subinterpreter has existed. */
bool thread_holds_gil(void);
