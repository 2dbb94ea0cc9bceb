/* The public frame API would build an object per frame, cost several times as much, need the GIL,
 * and on 3.11 run the garbage collector inside an allocator. So this file, alone, reads the
 * interpreter's own frames through its internal headers. */
#define Py_BUILD_CORE_MODULE
#include "frames.h"

#include "table.h"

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

static inline _PyInterpreterFrame *running(_PyInterpreterFrame *frame)
{
    while (frame && IS_SHIM(frame))
        frame = frame->previous;
    return frame;
}

static inline _PyInterpreterFrame *innermost(void)
{
#if PY_VERSION_HEX >= 0x030C0000 /* before, it may be another thread's */
    PyThreadState *attached = ATTACHED_THREAD();
    if (attached)
        return running(INNERMOST(attached));
#endif
    /* At shutdown, a daemon thread can run on after its state has been freed. */
    PyThreadState *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    return thread ? running(INNERMOST(thread)) : NULL;
}

const void *(*frames_waiting)(void);

const void *frames_innermost(void)
{
    return innermost();
}

/* The frame itself or, once past the thread's outermost, the first of the thread that waits. */
static inline _PyInterpreterFrame *or_waiting(_PyInterpreterFrame *frame, bool *has_crossed)
{
    if (frame || !frames_waiting || *has_crossed || !Py_IsInitialized())
        return frame;
    *has_crossed = true;
    return (_PyInterpreterFrame *)frames_waiting();
}

bool thread_holds_gil(void)
{
    PyThreadState *holder = ATTACHED_THREAD();
    return holder && holder == PyGILState_GetThisThreadState();
}

uint64_t frames_key(int depth, uint64_t seed)
{
    uint64_t key = seed ^ UINT64_C(0x2545F4914F6CDD1D);
    bool has_crossed = false;
    for (_PyInterpreterFrame *frame = innermost();
         (frame = or_waiting(frame, &has_crossed)) && depth-- > 0; frame = running(frame->previous))
        key = hash_mix(key, (uintptr_t)INSTRUCTION(frame));
    return key ? key : 1;
}

int frames_list(Frame *frames, int depth)
{
    int count = 0;
    bool has_crossed = false;
    for (_PyInterpreterFrame *frame = innermost();
         (frame = or_waiting(frame, &has_crossed)) && depth-- > 0;
         frame = running(frame->previous)) {
        if (_PyFrame_IsIncomplete(frame))
            continue;
        frames[count++] = (Frame){CODE(frame), frame->f_globals, _PyInterpreterFrame_LASTI(frame)};
    }
    return count;
}
