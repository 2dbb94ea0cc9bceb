/* Takes an ending from Python, and finishes it at once or as the process exits. */
#include "_native.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "_record/native/core/clock.h"
#include "ending.h"

#define MFD_CLOSE_ON_EXEC 1
#define ROOM_BYTES (4 << 20) /* for the buffers of all spaces, and an arena of Python's */
#define CHECK_PERIOD (SECOND / 20)

/* As in _ending/finishing.py. */
typedef enum { NOW, BEFORE_OS_EXIT, AFTER_PYTHON, AT_EXIT } When;

/* An ending, with the means to say and to stop. */
typedef struct Scheduled {
    Ending ending;
    pid_t process;
    struct Scheduled *next;
    /* Only while the program goes on: */
    PyObject *tell;
    PyThreadState *thread;
    uint64_t next_check;
} Scheduled;

static Scheduled *deferred;

/* A copy of a list of bytes that outlasts Python, in one allocation. NULL with an exception set. */
static char **copy_strings(PyObject *list)
{
    Py_ssize_t count = PyList_GET_SIZE(list), size = (count + 1) * (Py_ssize_t)sizeof(char *);
    for (Py_ssize_t at = 0; at < count; at++) {
        if (PyBytes_Size(PyList_GET_ITEM(list, at)) < 0)
            return NULL;
        size += PyBytes_GET_SIZE(PyList_GET_ITEM(list, at)) + 1;
    }
    char **strings = calloc(1, (size_t)size);
    if (!strings)
        return (char **)PyErr_NoMemory();
    char *text = (char *)(strings + count + 1);
    for (Py_ssize_t at = 0; at < count; at++)
        text = stpcpy(strings[at] = text, PyBytes_AS_STRING(PyList_GET_ITEM(list, at))) + 1;
    return strings;
}

static void dispose(Scheduled *scheduled)
{
    free(scheduled->ending.space_names);
    free(scheduled->ending.paths);
    free(scheduled->ending.messages);
    free(scheduled);
}

static void say_nothing(Ending *Py_UNUSED(ending), const char *Py_UNUSED(line))
{
}

static void say_directly(Ending *Py_UNUSED(ending), const char *line)
{
    dprintf(STDERR_FILENO, "memtrace: %s\n", line);
}

static void say_through_python(Ending *ending, const char *line)
{
    Scheduled *scheduled = (Scheduled *)ending;
    PyEval_RestoreThread(scheduled->thread);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallFunction(scheduled->tell, "N", PyUnicode_DecodeFSDefault(line)));
    if (type)
        PyErr_Restore(type, value, traceback);
    PyEval_SaveThread();
}

/* Runs the program's signal handlers. If one raises, the exception is the program's to get. */
static bool handler_has_raised(Ending *ending)
{
    Scheduled *scheduled = (Scheduled *)ending;
    if (monotonic_time() < scheduled->next_check)
        return false;
    PyEval_RestoreThread(scheduled->thread);
    bool has_raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyEval_SaveThread();
    scheduled->next_check = monotonic_time() + CHECK_PERIOD;
    return has_raised;
}

/* Returns what the reporter wrote to `output`. */
static PyObject *finish_now(Scheduled *scheduled, int output)
{
    scheduled->ending.say = say_through_python;
    scheduled->ending.must_stop = handler_has_raised;
    scheduled->thread = PyEval_SaveThread();
    ending_finish(&scheduled->ending);
    PyEval_RestoreThread(scheduled->thread);
    dispose(scheduled);
    off_t length = output < 0 ? 0 : lseek(output, 0, SEEK_END);
    PyObject *text = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(NULL, length);
    if (text && length && pread(output, PyBytes_AS_STRING(text), (size_t)length, 0) != length)
        Py_SETREF(text, PyErr_SetFromErrno(PyExc_OSError));
    return text;
}

static void finish_deferred(void)
{
    for (Scheduled *first; (first = deferred); dispose(first)) {
        deferred = first->next;
        if (first->process == getpid()) /* not in a child that was forked since */
            ending_finish(&first->ending);
    }
}

#ifdef __GLIBC__
static void finish_last(int Py_UNUSED(status), void *Py_UNUSED(nothing))
{
    fcloseall(); /* the one step of exit() that is still to come */
    finish_deferred();
}
#endif

/* Libraries close files in their own destructors, as Fortran's does. A function that is registered
 * from a destructor runs after all of those. */
__attribute__((destructor)) static void register_last(void)
{
#ifdef __GLIBC__
    if (deferred && on_exit(finish_last, NULL) == 0)
        return;
#endif
    finish_deferred();
}

static void defer(Scheduled *scheduled, When when)
{
    scheduled->process = getpid();
    scheduled->next = deferred;
    deferred = scheduled;
    if (when == AFTER_PYTHON)
        Py_AtExit(finish_deferred);
}

static bool start_reporter(Ending *ending, PyObject *command, PyObject *environment, int output,
                           bool is_tied)
{
    char **words = copy_strings(command), **variables = words ? copy_strings(environment) : NULL;
    bool is_copied = variables;
    if (is_copied && *words)
        reporter_start(&ending->reporter, words, variables, output, is_tied);
    free(words);
    free(variables);
    return is_copied;
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *names, *paths, *messages, *command, *environment, *tell;
    int when, is_long, is_looked_after;
    double patience;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!ipdpO", &PyList_Type, &names, &PyList_Type, &paths,
                          &PyList_Type, &messages, &PyList_Type, &command, &PyList_Type,
                          &environment, &when, &is_long, &patience, &is_looked_after, &tell))
        return NULL;
    if (PyList_GET_SIZE(paths) % (1 + PyList_GET_SIZE(names)) ||
        PyList_GET_SIZE(messages) != MESSAGE_COUNT)
        return PyErr_Format(PyExc_ValueError, "a list has the wrong length");
    Scheduled *scheduled = calloc(1, sizeof *scheduled);
    if (!scheduled)
        return PyErr_NoMemory();
    scheduled->tell = tell;
    Ending *ending = &scheduled->ending;
    ending->patience = (int64_t)(patience * SECOND);
    ending->is_looked_after = is_looked_after;
    /* Without a standard error, descriptor 2 may be one of the program's files. */
    bool has_stderr = PySys_GetObject("__stderr__") != Py_None;
    ending->say = has_stderr ? say_directly : say_nothing;
    int output = when == NOW  ? (int)syscall(SYS_memfd_create, "memtrace", MFD_CLOSE_ON_EXEC)
                 : has_stderr ? STDERR_FILENO
                              : -1;

    PyObject *text = NULL;
    if (!(ending->space_names = copy_strings(names)) || !(ending->paths = copy_strings(paths)) ||
        !(ending->messages = copy_strings(messages)) ||
        !start_reporter(ending, command, environment, output, is_long)) {
        dispose(scheduled);
    } else if (when == NOW) {
        text = finish_now(scheduled, output);
    } else {
        if (!is_long && when != BEFORE_OS_EXIT) /* then a crash during the exit costs nothing */
            ending_write_timelines(ending);
        defer(scheduled, when);
        if (when == BEFORE_OS_EXIT)
            finish_deferred();
        text = PyBytes_FromString("");
    }
    if (when == NOW && output >= 0)
        close(output);
    return text;
}

/* The pages are never touched, so they count against `ulimit -v` and `-d`, but not in RSS. */
static PyObject *keep_room(PyObject *Py_UNUSED(module), PyObject *is_wanted)
{
    static void *room = MAP_FAILED;
    if (is_wanted == Py_True && room == MAP_FAILED)
        room = mmap(NULL, ROOM_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    else if (is_wanted != Py_True && room != MAP_FAILED && munmap(room, ROOM_BYTES) == 0)
        room = MAP_FAILED;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"finish", finish, METH_VARARGS, NULL},
    {"keep_room", keep_room, METH_O, NULL},
    {0},
};

int add_ending(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
