/* The calling thread's Python frames. Nothing here needs the GIL or makes a Python object. */
#pragma once

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

#define DEPTH_LIMIT 1024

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

/* A thread that works for another one goes on with that one's frames, after any of its own. If
 * set, `frames_waiting` returns what frames_innermost() gave on the thread that waits for the
 * calling one, or NULL. It is set and called with the recorders' lock held. */
extern const void *(*frames_waiting)(void);
/* The same for a thread that receives a process pool's results. It is set once, without the lock.
 */
extern const void *(*_Atomic frames_waiting_for_pool)(void);
const void *frames_innermost(void);

/* The main interpreter's. PyGILState_Check always says yes once there has been another. */
bool thread_holds_gil(void);
