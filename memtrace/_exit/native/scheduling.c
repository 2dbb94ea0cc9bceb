/* Takes an ending from Python, and finishes it at once or as the process exits. */
#include "_native.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "_record/native/core/clock.h"
#include "_record/native/core/streams.h"
#include "ending.h"

#define ROOM_BYTES (4 << 20) /* for the buffers of all spaces, and an arena of Python's */
#define CHECK_PERIOD (SECOND / 20)

/* As in _exit/finishing.py. */
typedef enum { NOW, BEFORE_OS_EXIT, AFTER_PYTHON, AT_EXIT } When;

/* An ending, with the means to say and to stop. */
typedef struct Scheduled {
    Ending ending;
    pid_t process;
    struct Scheduled *next;
    /* Only while the program goes on: */
    PyObject *write_message;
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
    free(scheduled->ending.command);
    free(scheduled->ending.environment);
    free(scheduled);
}

static void say_directly(Ending *Py_UNUSED(ending), const char *text)
{
    stderr_write(text, strlen(text));
}

static void say_through_python(Ending *ending, const char *text)
{
    Scheduled *scheduled = (Scheduled *)ending;
    PyEval_RestoreThread(scheduled->thread);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(
        PyObject_CallFunction(scheduled->write_message, "N", PyUnicode_DecodeFSDefault(text)));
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

static void finish_now(Scheduled *scheduled)
{
    scheduled->ending.say = say_through_python;
    scheduled->ending.must_stop = handler_has_raised;
    scheduled->thread = PyEval_SaveThread();
    ending_finish(&scheduled->ending);
    PyEval_RestoreThread(scheduled->thread);
    dispose(scheduled);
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
    stderr_is_intact(); /* a log is recognised by its other descriptor, which Python will close */
    scheduled->process = getpid();
    scheduled->next = deferred;
    deferred = scheduled;
    if (when == AFTER_PYTHON)
        Py_AtExit(finish_deferred);
    else if (when == BEFORE_OS_EXIT)
        finish_deferred();
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *names, *paths, *messages, *command, *environment, *write_message;
    int when, is_long, is_looked_after;
    double patience;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!ipdpO", &PyList_Type, &names, &PyList_Type, &paths,
                          &PyList_Type, &messages, &PyList_Type, &command, &PyList_Type,
                          &environment, &when, &is_long, &patience, &is_looked_after,
                          &write_message))
        return NULL;
    if (PyList_GET_SIZE(paths) % (1 + PyList_GET_SIZE(names)) ||
        PyList_GET_SIZE(messages) != MESSAGE_COUNT)
        return PyErr_Format(PyExc_ValueError, "a list has the wrong length");
    Scheduled *scheduled = calloc(1, sizeof *scheduled);
    if (!scheduled)
        return PyErr_NoMemory();
    scheduled->write_message = write_message;
    Ending *ending = &scheduled->ending;
    ending->patience = (int64_t)(patience * SECOND);
    ending->is_looked_after = is_looked_after;
    ending->say = say_directly;
    if (!(ending->space_names = copy_strings(names)) || !(ending->paths = copy_strings(paths)) ||
        !(ending->messages = copy_strings(messages)) ||
        !(ending->command = copy_strings(command)) ||
        !(ending->environment = copy_strings(environment))) {
        dispose(scheduled);
    } else if (when == NOW) {
        finish_now(scheduled);
    } else {
        if (!is_long && when != BEFORE_OS_EXIT) /* then a crash during the exit cannot cost them */
            ending_write_timelines(ending);
        defer(scheduled, when);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *die_with_parent(PyObject *Py_UNUSED(module), PyObject *args)
{
    int parent;
    if (!PyArg_ParseTuple(args, "i", &parent))
        return NULL;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        raise(SIGKILL);
    Py_RETURN_NONE;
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
    {"die_with_parent", die_with_parent, METH_VARARGS, NULL},
    {"keep_room", keep_room, METH_O, NULL},
    {0},
};

int add_ending(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
