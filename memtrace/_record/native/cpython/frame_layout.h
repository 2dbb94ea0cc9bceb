/* The interpreter's own frames, in each supported version. The including file must define
 * Py_BUILD_CORE_MODULE before it includes Python.h. */
#pragma once

#include <Python.h>

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

#ifdef Py_GIL_DISABLED
#error "memtrace does not support free-threaded Python"
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define INNERMOST(thread) ((thread)->current_frame)
#define INSTRUCTION(frame) ((frame)->instr_ptr)
#define CODE(frame) _PyFrame_GetCode(frame)
#define ATTACHED_THREAD() PyThreadState_GetUnchecked()
#else
#define INNERMOST(thread) ((thread)->cframe->current_frame)
#define INSTRUCTION(frame) ((frame)->prev_instr)
#define CODE(frame) ((frame)->f_code)
#define ATTACHED_THREAD() _PyThreadState_UncheckedGet()
#endif

/* From 3.12, each call from C into Python puts a frame without code on the stack. */
#if PY_VERSION_HEX >= 0x030E0000
#define IS_SHIM(frame) ((frame)->owner >= FRAME_OWNED_BY_INTERPRETER)
#elif PY_VERSION_HEX >= 0x030C0000
#define IS_SHIM(frame) ((frame)->owner == FRAME_OWNED_BY_CSTACK)
#else
#define IS_SHIM(frame) 0
#endif
