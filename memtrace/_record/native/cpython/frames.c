/* The public frame API would build an object per frame, cost several times as much, need the GIL,
 * and on 3.11 run the garbage collector inside an allocator. So this file reads the
 * interpreter's own frames through its internal headers. */
#define Py_BUILD_CORE_MODULE
#include "frames.h"

#include "base/table.h"
#include "frame_layout.h"

static inline _PyInterpreterFrame *running(_PyInterpreterFrame *frame)
{
    while (frame && IS_SHIM(frame))
        frame = frame->previous;
    return frame;
}

static inline _PyInterpreterFrame *innermost(void)
{
#if PY_VERSION_HEX >= 0x030C0000 /* before 3.12, it may be another thread's */
    PyThreadState *attached = ATTACHED_THREAD();
    if (attached)
        return running(INNERMOST(attached));
#endif
    /* At shutdown, a daemon thread can run on after its state has been freed. */
    PyThreadState *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    return thread ? running(INNERMOST(thread)) : NULL;
}

const void *(*frames_waiting)(void);
const void *(*_Atomic frames_waiting_for_pool)(void);

const void *frames_innermost(void)
{
    return innermost();
}

/* The frame itself or, once past the thread's outermost, the first of the thread that waits. */
static inline _PyInterpreterFrame *or_waiting(_PyInterpreterFrame *frame, bool *has_crossed)
{
    if (frame || *has_crossed || !Py_IsInitialized())
        return frame;
    *has_crossed = true;
    const void *(*for_pool)(void) = frames_waiting_for_pool;
    const void *waiting = frames_waiting ? frames_waiting() : NULL;
    return (_PyInterpreterFrame *)(!waiting && for_pool ? for_pool() : waiting);
}

bool thread_holds_gil(void)
{
    PyThreadState *holder = ATTACHED_THREAD();
#if PY_VERSION_HEX >= 0x030C0000
    return holder && holder->interp == PyInterpreterState_Main();
#else
    return holder && holder == PyGILState_GetThisThreadState();
#endif
}

/* Each step is invertible, so stacks that differ in one frame never share a key. */
static inline uint64_t mix_frames(uint64_t key, _PyInterpreterFrame *frame, int *depth)
{
    for (; frame; frame = frame->previous) {
        if (RARELY(IS_SHIM(frame)))
            continue;
        if (RARELY(--*depth < 0))
            break;
        key = (key ^ (uintptr_t)INSTRUCTION(frame)) * HASH_FACTOR;
        key = key << 32 | key >> 32;
    }
    return key;
}

uint64_t frames_key(int depth, uint64_t seed)
{
    uint64_t key = mix_frames(seed ^ UINT64_C(0x2545F4914F6CDD1D), innermost(), &depth);
    if (RARELY(frames_waiting || frames_waiting_for_pool) && depth > 0)
        key = mix_frames(key, or_waiting(NULL, &(bool){false}), &depth);
    return key ? key : 1;
}

PyObject *frames_hidden_folder;

static bool is_hidden(_PyInterpreterFrame *frame)
{
    PyObject *file = CODE(frame)->co_filename, *folder = frames_hidden_folder;
    return folder && PyUnicode_Tailmatch(file, folder, 0, PY_SSIZE_T_MAX, -1) == 1;
}

int frames_list(Frame *frames, int depth)
{
    int count = 0;
    bool has_crossed = false;
    for (_PyInterpreterFrame *frame = innermost();
         (frame = or_waiting(frame, &has_crossed)) && depth-- > 0;
         frame = running(frame->previous)) {
        if (_PyFrame_IsIncomplete(frame) || is_hidden(frame))
            continue;
        frames[count++] = (Frame){CODE(frame), frame->f_globals, _PyInterpreterFrame_LASTI(frame)};
    }
    return count;
}
