#include "reporter.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include "_record/native/base/clock.h"
#include "_record/native/base/streams.h"
#include "signals.h"

#define POLL_MILLISECONDS 20
#define TIME_TO_STOP (5 * SECOND) /* after which a reporter that was asked to stop is killed */

/* As in _exit/finishing.py. */
typedef enum { NOW, BEFORE_OS_EXIT, AFTER_PYTHON, AT_EXIT } When;

/* One run of the reporter. It holds copies of its strings, since it may outlast Python. */
typedef struct Reporter {
    char **command, **environment;
    char *failure_message;
    PyObject *write_message; /* NULL once the program is over; Python is then never called */
    pid_t parent;
    struct Reporter *next;
    size_t length; /* of the output that has not been passed on yet */
    char output[1 << 16];
} Reporter;

static Reporter *deferred;

/* Copies a list of bytes into one allocation that ends with NULL. NULL with an exception set. */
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

static void reporter_free(Reporter *reporter)
{
    free(reporter->command);
    free(reporter->environment);
    free(reporter->failure_message);
    free(reporter);
}

/* The child starts with every signal blocked, so only this process decides what one means. Its
 * standard error is the pipe `output`. Returns its pid, or 0 if it cannot be started. */
static pid_t spawn(const Reporter *reporter, int output)
{
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    pid_t pid;
    char **command = reporter->command;
    if (posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDWR, 0) ||
        posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO) ||
        posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO) ||
        posix_spawn(&pid, command[0], &files, &attributes, command, reporter->environment))
        pid = 0;
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return pid;
}

static void print(const Reporter *reporter, const char *text, size_t length)
{
    if (!reporter->write_message) {
        stderr_write(text, length);
        return;
    }
    PyObject *type, *value, *traceback; /* an exception from the program's signal handler */
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallFunction(reporter->write_message, "N",
                                     PyUnicode_DecodeFSDefaultAndSize(text, (Py_ssize_t)length)));
    if (type)
        PyErr_Restore(type, value, traceback);
}

/* Waits a little for output, and prints it in whole lines. False if there was none. */
static bool forward_output(Reporter *reporter, int pipe, int milliseconds)
{
    PyThreadState *thread = reporter->write_message ? PyEval_SaveThread() : NULL;
    poll(&(struct pollfd){.fd = pipe, .events = POLLIN}, 1, milliseconds);
    if (thread)
        PyEval_RestoreThread(thread);
    size_t room = sizeof reporter->output - reporter->length;
    ssize_t count = read(pipe, reporter->output + reporter->length, room);
    if (count <= 0)
        return false;
    reporter->length += (size_t)count;
    if (reporter->output[reporter->length - 1] == '\n' || (size_t)count == room) {
        print(reporter, reporter->output, reporter->length);
        reporter->length = 0;
    }
    return true;
}

/* Runs the program's own signal handlers too. If one raises, the exception stays set for it. */
static bool is_interrupted(const Reporter *reporter)
{
    return signals_ask_to_stop() ||
           (reporter->write_message && (PyErr_Occurred() || PyErr_CheckSignals() < 0));
}

/* False if the reporter crashed or was killed. */
static bool wait_for(Reporter *reporter, pid_t pid, int pipe)
{
    int status = 0; /* there is none if the program ignores SIGCHLD, or waits for any child */
    uint64_t deadline = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (!deadline && is_interrupted(reporter)) {
            kill(pid, SIGRTMIN); /* it then cleans up, and says what is missing */
            deadline = monotonic_time() + TIME_TO_STOP;
        } else if (deadline && monotonic_time() > deadline) {
            kill(pid, SIGKILL);
        }
        forward_output(reporter, pipe, POLL_MILLISECONDS);
    }
    while (forward_output(reporter, pipe, 0))
        continue;
    return status == 0;
}

static void run(Reporter *reporter)
{
    bool is_over = !reporter->write_message;
    SavedActions saved;
    signals_hold(is_over);
    signals_begin_wait(&saved, is_over);
    int ends[2] = {-1, -1};
    unsigned reserved = streams_reserve();
    bool has_pipe = pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0;
    streams_release(reserved);
    pid_t pid = has_pipe ? spawn(reporter, ends[1]) : 0;
    close(ends[1]);
    if (!pid || !wait_for(reporter, pid, ends[0]))
        print(reporter, reporter->failure_message, strlen(reporter->failure_message));
    close(ends[0]);
    signals_end_wait(&saved);
}

static void run_deferred(void)
{
    for (Reporter *first; (first = deferred); reporter_free(first)) {
        deferred = first->next;
        if (first->parent == getpid()) /* not in a child that was forked since */
            run(first);
    }
}

#ifdef __GLIBC__
static void run_last(int Py_UNUSED(status), void *Py_UNUSED(nothing))
{
    fcloseall(); /* the only step of exit() that is still to come */
    run_deferred();
}
#endif

/* C and Fortran libraries close files in their destructors, so a kill during an earlier wait would
 * lose that output. Only a function that is registered from a destructor runs after all of them. */
__attribute__((destructor)) static void register_last(void)
{
#ifdef __GLIBC__
    if (deferred && on_exit(run_last, NULL) == 0)
        return;
#endif
    run_deferred();
}

static void defer(Reporter *reporter, When when)
{
    stderr_is_intact(); /* a log is recognised by its other descriptor, which Python will close */
    reporter->parent = getpid();
    reporter->next = deferred;
    deferred = reporter;
    if (when == AFTER_PYTHON)
        Py_AtExit(run_deferred);
    else if (when == BEFORE_OS_EXIT)
        run_deferred();
}

PyObject *run_reporter(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *command, *environment, *write_message;
    const char *failure_message;
    int when;
    if (!PyArg_ParseTuple(args, "O!O!yiO", &PyList_Type, &command, &PyList_Type, &environment,
                          &failure_message, &when, &write_message))
        return NULL;
    Reporter *reporter = calloc(1, sizeof *reporter);
    if (!reporter)
        return PyErr_NoMemory();
    if (!(reporter->command = copy_strings(command)) ||
        !(reporter->environment = copy_strings(environment)) ||
        !(reporter->failure_message = strdup(failure_message))) {
        reporter_free(reporter);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    if (when == NOW) {
        reporter->write_message = write_message;
        run(reporter);
        reporter_free(reporter);
    } else {
        defer(reporter, when);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
