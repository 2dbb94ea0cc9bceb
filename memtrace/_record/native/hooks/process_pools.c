#include "process_pools.h"

#include "cpython/frames.h"
#include "core/recorder.h"
#include "heap/objects.h"

/* The ends of the names of the files through which a pool is called, or in which its threads run.
 */
static const char *const pool_files[] = {
    "/multiprocessing/pool.py",     "/concurrent/futures/process.py",
    "/concurrent/futures/_base.py", "/loky/process_executor.py",
    "/joblib/parallel.py",
};

static bool ends_with(PyObject *string, const char *ending)
{
    Py_ssize_t at = PyUnicode_GET_LENGTH(string), length = (Py_ssize_t)strlen(ending);
    while (length && at && PyUnicode_READ_CHAR(string, at - 1) == (Py_UCS4)ending[length - 1])
        at--, length--;
    return !length;
}

static bool is_in_pool(RawFrame *frame)
{
    for (size_t index = 0; index < sizeof pool_files / sizeof *pool_files; index++)
        if (ends_with(frame_code(frame)->co_filename, pool_files[index]))
            return true;
    return false;
}

typedef enum {
    UNRELATED,
    POOL_THREAD, /* runs a pool's code, and none of the user's */
    CALLER,      /* the user's innermost line is inside a call of a pool */
} Role;

static Role role_of(PyThreadState *thread)
{
    bool has_pool_frame = false;
    EACH_FRAME (frame, thread)
        if (is_in_pool(frame))
            has_pool_frame = true;
        else if (frame_is_own(frame))
            return has_pool_frame ? CALLER : UNRELATED;
    return has_pool_frame ? POOL_THREAD : UNRELATED;
}

static _Thread_local bool receives_results;

/* The innermost frame of the one thread that waits for a pool. NULL if none does, or several. */
static const void *caller_frame(void)
{
    if (!receives_results || !thread_holds_gil() || role_of(PyThreadState_Get()) != POOL_THREAD)
        return NULL;
    RawFrame *found = NULL;
    EACH_THREAD (thread) {
        if (role_of(thread) != CALLER)
            continue;
        if (found)
            return NULL;
        found = frame_innermost(thread);
    }
    return found;
}

void process_pools_note_unpickling(void)
{
    if (!recorders || receives_results || !library_marks ||
        role_of(PyThreadState_Get()) != POOL_THREAD)
        return;
    receives_results = true;
    frames_waiting_for_pool = caller_frame;
}
