/* An extension with one object, whose tp_traverse crashes as often and in the way that it is told.
 */
#include <Python.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

static char way[32];
static int times;
static volatile char *locked_page;

static int overflow(volatile char *above)
{
    volatile char here[1024] = {*above};
    return times >= 0 ? overflow(here) + here[1] : 0;
}

static void *touch(void *Py_UNUSED(unused))
{
    *locked_page = 1;
    return NULL;
}

__attribute__((no_sanitize("address", "undefined"))) static int traverse(PyObject *Py_UNUSED(self),
                                                                         visitproc visit, void *arg)
{
    if (!times)
        return 0;
    times--;
    pthread_t thread;
    if (!strcmp(way, "segfault"))
        touch(NULL);
    else if (!strcmp(way, "bad pointer"))
        return visit((PyObject *)locked_page, arg);
    else if (!strcmp(way, "bus error"))
        return *(volatile char *)mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("", 0), 0);
    else if (!strcmp(way, "abort"))
        abort();
    else if (!strcmp(way, "stack overflow"))
        return overflow(way);
    else if (!strcmp(way, "sent signal"))
        raise(SIGSEGV);
    else if (!strcmp(way, "other thread") && !pthread_create(&thread, NULL, touch, NULL))
        pthread_join(thread, NULL);
    return 0;
}

static PyTypeObject planted_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "planted.Planted",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = traverse,
};

static PyObject *arm(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "si", &name, &times))
        return NULL;
    snprintf(way, sizeof way, "%s", name);
    Py_RETURN_NONE;
}

static void unlock_page(int Py_UNUSED(number), siginfo_t *info, void *Py_UNUSED(context))
{
    mprotect(info->si_addr, 1, PROT_WRITE);
}

/* As a Java virtual machine does, which relies on faults. */
static PyObject *handle_faults(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unlock_page, .sa_flags = SA_SIGINFO},
              NULL);
    Py_RETURN_NONE;
}

/* All that a scan could leave changed: handlers, their flags, the mask and the signal stack. */
static PyObject *signal_state(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    stack_t stack;
    sigset_t mask;
    sigaltstack(NULL, &stack);
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    PyObject *state = Py_BuildValue("[ni]", stack.ss_sp, stack.ss_flags);
    for (int number = 1; number < 32; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        int flags = action.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART);
        PyList_Append(state,
                      Py_BuildValue("nii", action.sa_handler, flags, sigismember(&mask, number)));
    }
    return state;
}

PyMODINIT_FUNC PyInit_planted(void)
{
    static PyMethodDef functions[] = {{"arm", arm, METH_VARARGS},
                                      {"handle_faults", handle_faults, METH_NOARGS},
                                      {"signal_state", signal_state, METH_NOARGS},
                                      {NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "planted", .m_methods = functions};
    locked_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    PyObject *module = PyModule_Create(&definition);
    PyType_Ready(&planted_type);
    PyModule_AddObject(module, "object", PyType_GenericAlloc(&planted_type, 0));
    return module;
}
