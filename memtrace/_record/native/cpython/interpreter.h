/* What a look needs of the interpreter's insides. The public ways to the same things make objects:
 * a frame's f_locals, for one, leaves a dict behind that keeps the arrays. All need the GIL. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

typedef struct _PyInterpreterFrame RawFrame;

/* Finds the collector's state by its list gc.callbacks, since patch releases move it. */
bool collector_find(PyObject *callbacks);
/* False while the collector runs, in a subinterpreter, and at shutdown. */
bool heap_is_whole(void);
void each_tracked_object(void (*visit)(PyObject *object));

/* A thread's frames, innermost first; NULL after the last. */
RawFrame *frame_innermost(PyThreadState *thread);
RawFrame *frame_caller(RawFrame *frame);
/* The frame inside a generator, a coroutine or the frame object of a finished call, or NULL. */
RawFrame *frame_inside(PyObject *object);

#define EACH_THREAD(thread)                                                                        \
    for (PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Main()); thread; \
         thread = PyThreadState_Next(thread))
#define EACH_FRAME(frame, thread)                                                                  \
    for (RawFrame *frame = frame_innermost(thread); frame; frame = frame_caller(frame))

PyCodeObject *frame_code(RawFrame *frame);
int frame_line(RawFrame *frame);
PyObject *frame_globals(RawFrame *frame);
/* The dict of a class body's or exec()'s locals, or the one that locals() made; or NULL. */
PyObject *frame_namespace(RawFrame *frame);

/* A frame's slots are its variables, and then its stack of operands. While it is inside a C
 * function the height of that stack is not stored: the count is then the most that it can be, and
 * the operands may be stale. */
int frame_slot_count(RawFrame *frame, bool *is_exact);
/* May be NULL. A borrowed reference is not in the object's count. */
PyObject *frame_slot(RawFrame *frame, int index, bool *is_borrowed);

/* Visits the attributes that an instance stores without a dict. Returns its dict, or NULL. */
PyObject *each_inline_attribute(PyObject *object,
                                void (*visit)(PyObject *name, PyObject *value, void *context),
                                void *context);

/* Has the function called between two bytecodes, soon. This alone needs no GIL. */
bool call_soon(int (*function)(void *));
