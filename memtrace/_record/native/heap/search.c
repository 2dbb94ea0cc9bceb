#include "search.h"

#include <pthread.h>

#include "arrays.h"

#define C_STACK_BYTES (32 << 10)
#define ARGUMENT_DEPTH 3 /* as in f(pairs=[(a, b)]), where f takes **kwargs */

Indices reached;
Addresses loose_operands;

/* Where paths start, or a reference that is followed last. */
typedef struct {
    uint32_t node, parent;
    Origin origin;
} Start;

typedef VECTOR(Start) Starts;
static Starts starts, inner_references, shared_references;
static bool shared_must_wait;

static void start_at_globals(PyObject *dict, bool is_own)
{
    if (!dict || !PyDict_Check(dict))
        return;
    uint32_t node = graph_add(dict);
    if (NODE(node)->sort == GLOBALS || NODE(node)->sort == ATOM)
        return;
    PUSH(starts, (Start){node, 0, is_own ? FROM_OWN : FROM_LIBRARY});
    NODE(node)->sort = is_own || graph_extent == WHOLE_HEAP ? GLOBALS : ATOM;
}

static void start_at_modules(void)
{
    PyObject *name, *module, *modules = PyImport_GetModuleDict();
    for (Py_ssize_t at = 0; PyDict_Check(modules) && PyDict_Next(modules, &at, &name, &module);) {
        PyObject *dict = PyModule_Check(module) ? PyModule_GetDict(module) : NULL;
        PyObject *file = stored_item(dict, "__file__");
        start_at_globals(dict, file ? file_is_own(file) : string_is(name, "__main__"));
    }
}

static void start_at_thread(PyThreadState *thread)
{
    for (_PyErr_StackItem *item = thread->exc_info; item; item = item->previous_item)
        if (item->exc_value && PyExceptionInstance_Check(item->exc_value)) {
            uint32_t node = graph_add(item->exc_value);
            NODE(node)->unseen--;
            PUSH(starts, (Start){node, 0, FROM_OWN});
        }

    EACH_FRAME (frame, thread)
        start_at_globals(frame_globals(frame), frame_is_own(frame));
    size_t first = nodes.count;
    EACH_FRAME (frame, thread) {
        graph_add_frame(frame, OPERANDS);
        graph_add_frame(frame, VARIABLES);
    }
    /* Outermost first: of two names for an array, the caller's lasts longer. */
    bool is_called = false;
    for (uint32_t node = (uint32_t)nodes.count; node-- > first;) {
        bool is_own = frame_is_own((RawFrame *)NODE(node)->object);
        Origin origin = NODE(node)->sort == OPERANDS ? FROM_STACK : is_own ? FROM_OWN : FROM_CALL;
        PUSH(starts, (Start){node, 0, origin});
        NODE(node)->is_called = is_called && !is_own;
        is_called |= is_own;
    }
}

/* A word that may be stale counts only if its object has a reference that nothing explains. */
static void suspect(const void *address)
{
    uint32_t node = graph_find(address);
    if (node && NODE(node)->unseen > 0)
        PUSH(starts, (Start){node, 0, FROM_STACK});
    else if (!node && (uintptr_t)address % 16 == 0 && (uintptr_t)address >> 16 &&
             !((uintptr_t)address >> ADDRESS_FIELD_BITS))
        PUSH(loose_operands, address);
}

/* A call is given its arrays one by one, or in tuples, lists and dicts. */
static void mark_in_use(uint32_t index, int depth)
{
    Node *node = NODE(index);
    if (!index || node->in_use > depth)
        return;
    node->in_use = (uint8_t)depth + 1;
    PyObject *object = node->object;
    if (depth && node->sort == CONTAINER &&
        (PyTuple_CheckExact(object) || PyList_CheckExact(object) || PyDict_CheckExact(object)))
        EACH_EDGE (edge, index)
            mark_in_use(edges.items[edge], depth - 1);
}

static void suspect_operands(PyThreadState *thread)
{
    bool is_running_expression = thread == PyThreadState_Get();
    EACH_FRAME (frame, thread) {
        bool is_exact, is_borrowed, is_own = frame_is_own(frame);
        int variables = frame_code(frame)->co_nlocalsplus;
        for (int index = frame_slot_count(frame, &is_exact); index-- > 0;) {
            const void *value = frame_slot(frame, index, &is_borrowed);
            if (index >= variables && !is_exact)
                suspect(value);
            if (is_running_expression && (index >= variables || !is_own))
                mark_in_use(graph_find(value), ARGUMENT_DEPTH);
        }
        is_running_expression &= !is_own;
    }
}

__attribute__((no_sanitize_address, noinline)) static void suspect_c_variables(void)
{
    static _Thread_local char *bottom;
    static _Thread_local size_t size;
    pthread_attr_t attributes;
    if (!size && !pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, (void **)&bottom, &size);
        pthread_attr_destroy(&attributes);
    }
    uintptr_t here = (uintptr_t)__builtin_frame_address(0), low = (uintptr_t)bottom;
    if (here - low >= size) /* a coroutine library has given the thread another stack */
        return;
    for (uintptr_t at = here; at < Py_MIN(low + size, here + C_STACK_BYTES); at += sizeof at) {
        const void *word = *(const void *const *)at;
        if ((uintptr_t)word - low >= size)
            suspect(word);
    }
}

static inline void reach(uint32_t index, uint32_t parent, Origin origin, bool is_inner)
{
    Node *node = NODE(index);
    node->parent = parent;
    node->origin = origin;
    node->is_inner = is_inner;
    PUSH(reached, index);
}

/* A cache's arguments, such as `self`, mostly have an owner too, and a class has its module. */
static inline bool leads_to_shared(const Node *node, const Node *part)
{
    return node->sort == FUNCTION_CACHE || (part->sort == CLASS && node->sort < GLOBALS);
}

/* Breadth first. What an array rests on waits, so that it is seen whether anything else holds it.
 * What is shared waits until the names of the user and of the libraries have been followed. */
static void spread(size_t next)
{
    for (; next < reached.count; next++) {
        uint32_t index = reached.items[next];
        const Node *node = NODE(index);
        EACH_EDGE (edge, index) {
            uint32_t target = edges.items[edge];
            if (NODE(target)->origin || NODE(target)->sort == GLOBALS)
                continue;
            if (sort_is_array(node->sort) && !node->is_inner &&
                array_rests_on(node->object, node->sort, NODE(target)->object))
                PUSH(inner_references, (Start){target, index, node->origin});
            else if (shared_must_wait && leads_to_shared(node, NODE(target)))
                PUSH(shared_references, (Start){target, index, node->origin});
            else
                reach(target, index, node->origin, node->is_inner);
        }
    }
}

static void spread_from(Starts *waiting, bool is_inner)
{
    size_t first = reached.count;
    EACH (start, *waiting)
        if (!NODE(start->node)->origin)
            reach(start->node, start->parent, start->origin, is_inner);
    spread(first);
}

void search_heap(Extent extent, bool in_call)
{
    graph_begin(extent);
    start_at_modules();
    EACH_THREAD (thread)
        start_at_thread(thread);
    graph_connect();
    EACH_THREAD (thread)
        suspect_operands(thread);
    if (in_call) {
        __builtin_unwind_init(); /* puts the callers' registers on the stack */
        suspect_c_variables();
    }
    EACH_NODE (index)
        if (NODE(index)->unseen > 0 && NODE(index)->sort != GLOBALS)
            PUSH(starts, (Start){index, 0, FROM_UNSEEN});

    shared_must_wait = true;
    for (Origin origin = FROM_OWN; origin <= FROM_UNSEEN; origin++) {
        size_t first = reached.count;
        EACH (start, starts)
            if (start->origin == origin && !NODE(start->node)->origin)
                reach(start->node, 0, origin, false);
        spread(first);
        if (origin == FROM_LIBRARY) {
            shared_must_wait = false;
            spread_from(&shared_references, false);
        }
    }
    spread_from(&inner_references, true);
}
