#include "graph.h"

#include "arrays.h"

/* Nodes are found through a map of the address space, made page by page. Unlike a hash table it
 * keeps neighbours together, so a large heap costs no more for each object than a small one. */
#define PAGE_BITS 13
#define CELL_BITS 5 /* no object that is a node has fewer than 32 bytes */
#define CELLS (1 << (PAGE_BITS - CELL_BITS))
#define RECENT_PAGES 16384
#define USUAL_NODES 60000
#define LOOK_AHEAD 8
#define QUEUE_LENGTH 256
#define MOST_NEAR_REFERENCES 20000

Nodes nodes;
Indices edges;
Extent graph_extent;

static Indices cells;
static Table pages; /* the id of each is its first cell */
static struct {
    uint64_t page;
    uint32_t first_cell;
} recent_pages[RECENT_PAGES];

/* Objects that were met in a tp_traverse, from which there must be no jump, and have no node. */
typedef struct {
    PyObject *object;
    uint32_t edge;
} Stranger;

static VECTOR(Stranger) strangers;
static VECTOR(PyObject *) borrowed;      /* once for each edge that is not in the object's count */
static VECTOR(PyObject *) bound_objects; /* they become the last nodes; see traverse_bound */
static size_t counted_edges;

/* Most of a look's time would go to waiting for the objects that are referred to. So references
 * wait here while those are fetched from memory. */
static struct {
    PyObject *targets[QUEUE_LENGTH];
    size_t count, total;
    uint32_t source;
    bool has_failed; /* not every tp_traverse passes a failure on, or stops at one */
} queue;

/* In the queue, it begins the references of the next node. */
static PyObject next_node = {.ob_type = &PyBaseObject_Type};
#define NEXT_NODE (&next_node)

/* That map takes as much memory as the nodes do. So a bounded scan uses a hash table instead, with
 * more slots than it has room for nodes. */
#define HASHED_CELLS (1 << 20)
_Static_assert(HASHED_CELLS * sizeof(Node) > SCRATCH_BOUND, "the table must never be full");
static bool cells_are_hashed;

static uint32_t *hashed_cell_of(const void *address)
{
    size_t index = hash_mix(0, (uintptr_t)address) % HASHED_CELLS;
    while (cells.items[index] && NODE(cells.items[index])->object != address)
        index = (index + 1) % HASHED_CELLS;
    return &cells.items[index];
}

static inline uint32_t *cell_of(const void *address)
{
    if (cells_are_hashed)
        return hashed_cell_of(address);
    uint64_t page = (uintptr_t)address >> PAGE_BITS;
    __typeof__(*recent_pages) *recent = &recent_pages[page % RECENT_PAGES];
    if (RARELY(recent->page != page)) {
        const Fields *known = table_find(&pages, page);
        if (!known)
            return NULL;
        recent->page = page;
        recent->first_cell = known->id;
    }
    return &cells.items[recent->first_cell + ((uintptr_t)address >> CELL_BITS) % CELLS];
}

uint32_t graph_find(const void *address)
{
    const uint32_t *cell = (uintptr_t)address >> PAGE_BITS ? cell_of(address) : NULL;
    return cell && NODE(*cell)->object == address ? *cell : 0;
}

ALWAYS_INLINE uint32_t add_node(PyObject *object)
{
    uint32_t *cell = cell_of(object);
    if (RARELY(!cell)) {
        if (!HAS_ROOM(cells, CELLS))
            abandon_scan();
        scratch_entry(&pages, (uintptr_t)object >> PAGE_BITS)->id = (uint32_t)cells.count;
        cells.count += CELLS;
        cell = cell_of(object);
    }
    if (!*cell) {
        int32_t references = (int32_t)Py_MIN(Py_REFCNT(object), INT32_MAX / 2);
        *cell = PUSH(nodes, (Node){object, .unseen = references, .sort = sort_of(object)});
    }
    return *cell;
}

uint32_t graph_add(PyObject *object)
{
    return add_node(object);
}

uint32_t graph_add_frame(RawFrame *frame, Sort sort)
{
    return PUSH(nodes, (Node){(PyObject *)frame, .sort = sort});
}

/* A quarter of a typical heap is these, which lead only to a module or to a type made in C. */
static inline bool is_dead_end(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type == &_PyWeakref_RefType)
        return !((PyWeakReference *)object)->wr_callback;
    return type == &PyWrapperDescr_Type || type == &PyMethodDescr_Type;
}

static void add_tracked(PyObject *object)
{
    if (Py_REFCNT(object) < 1 || is_dead_end(object))
        return;
    if (RARELY(sort_of(object) == BOUND_OBJECT))
        PUSH(bound_objects, object);
    else
        add_node(object);
}

void graph_begin(Extent extent)
{
    graph_extent = extent;
    sorts_forget();
    memset(recent_pages, 0, sizeof recent_pages);
    PUSH(nodes, (Node){0});
    cells_are_hashed = scratch_is_bounded();
    if (cells_are_hashed && !HAS_ROOM(cells, HASHED_CELLS))
        abandon_scan();
    if (extent != WHOLE_HEAP)
        return;
    if (!HAS_ROOM(nodes, USUAL_NODES) || !HAS_ROOM(cells, 16 * USUAL_NODES))
        abandon_scan();
    each_tracked_object(add_tracked);
}

/* The collector stops tracking dicts and tuples that hold no containers, and to it a NumPy array is
 * none. Any other container that it does not track may be half made. */
static bool may_hide_arrays(PyObject *object)
{
    return PyDict_CheckExact(object) || PyTuple_CheckExact(object);
}

/* A running generator shows the references of its frame a second time, which could hide others. */
static bool is_near(PyObject *object, Sort sort)
{
    return PyObject_GC_IsTracked(object) && sort != CLASS && !PyModule_Check(object) &&
           !frame_inside(object);
}

static inline void add_edge(PyObject *target)
{
    const uint32_t *cell = cell_of(target);
    uint32_t node = cell ? *cell : 0;
    if (!node) {
        Sort sort = sort_of(target);
        bool is_whole = may_hide_arrays(target) || sort == NUMPY_ARRAY || sort == CUPY_ARRAY ||
                        !PyType_IS_GC(Py_TYPE(target)) ||
                        (graph_extent != WHOLE_HEAP && is_near(target, sort));
        if (!is_whole || Py_REFCNT(target) < 1)
            return;
        strangers.items[strangers.count++] = (Stranger){target, (uint32_t)edges.count};
    }
    edges.items[edges.count++] = node;
}

/* Fails, as a tp_traverse expects, with -1. */
static int empty_queue(void)
{
    queue.total += queue.count;
    if (queue.has_failed || !HAS_ROOM(edges, QUEUE_LENGTH) || !HAS_ROOM(strangers, QUEUE_LENGTH) ||
        (graph_extent == NEARBY && queue.total > MOST_NEAR_REFERENCES)) {
        queue.has_failed = true;
        queue.count = 0;
        return -1;
    }
    size_t count = 0;
    for (size_t at = 0; at < queue.count; at++) { /* without a branch, which would be a guess */
        PyObject *target = queue.targets[count] = queue.targets[at];
        count += (sort_of(target) != ATOM) | (target == NEXT_NODE);
    }
    for (size_t at = 0; at < count; at++)
        if (queue.targets[at] != NEXT_NODE)
            add_edge(queue.targets[at]);
        else
            NODE(++queue.source)->first_edge = (uint32_t)edges.count;
    queue.count = 0;
    return 0;
}

static inline int enqueue(PyObject *target)
{
    __builtin_prefetch(target);
    queue.targets[queue.count++] = target;
    return queue.count == QUEUE_LENGTH ? empty_queue() : 0;
}

static int visit(PyObject *target, void *Py_UNUSED(context))
{
    return target ? enqueue(target) : 0;
}

static int traverse_frame(RawFrame *frame, Sort sort)
{
    bool is_exact, is_borrowed;
    int variables = frame_code(frame)->co_nlocalsplus, slots = frame_slot_count(frame, &is_exact);
    int end = sort == VARIABLES ? variables : is_exact ? slots : 0;
    for (int index = sort == VARIABLES ? 0 : variables; index < end; index++) {
        PyObject *value = frame_slot(frame, index, &is_borrowed);
        if (visit(value, NULL))
            return -1;
        if (is_borrowed && value)
            PUSH(borrowed, value);
    }
    return sort == VARIABLES ? visit(frame_namespace(frame), NULL) : 0;
}

/* Functions are the most common objects, and half of their references are to strings and code. */
static int traverse_function(const PyFunctionObject *function)
{
    return visit(function->func_globals, NULL) || visit(function->func_defaults, NULL) ||
           visit(function->func_kwdefaults, NULL) || visit(function->func_closure, NULL) ||
           visit(function->func_dict, NULL) || visit(function->func_annotations, NULL);
}

static void add_strangers(void)
{
    EACH (stranger, strangers)
        edges.items[stranger->edge] = graph_add(stranger->object);
    strangers.count = 0;
}

/* Takes the edges so far from their targets' unseen references. */
static void count_edges(void)
{
    for (; counted_edges < edges.count; counted_edges++)
        NODE(edges.items[counted_edges])->unseen--;
    EACH (object, borrowed)
        NODE(graph_find(*object))->unseen++;
    borrowed.count = 0;
}

static void visit_attribute(PyObject *Py_UNUSED(name), PyObject *value, void *Py_UNUSED(context))
{
    visit(value, NULL);
}

/* The collector tracks a bound object before its C++ constructor has run, and its tp_traverse may
 * then read garbage. Whoever constructs it holds a reference that no object shows. So it is asked
 * only if all of its references have been seen; of any other, only the attributes are followed. */
static int traverse_bound(PyObject *object)
{
    if (empty_queue())
        return -1;
    add_strangers();
    count_edges();
    if (NODE(graph_find(object))->unseen <= 0)
        return Py_TYPE(object)->tp_traverse(object, visit, NULL);
    return visit(each_inline_attribute(object, visit_attribute, NULL), NULL);
}

static int traverse(PyObject *object, Sort sort)
{
    if (RARELY(sort == BOUND_OBJECT))
        return traverse_bound(object);
    if (sort == ATOM)
        return 0;
    if (sort == VARIABLES || sort == OPERANDS)
        return traverse_frame((RawFrame *)object, sort);
    if (sort == NUMPY_ARRAY && numpy_traverse(object, visit, NULL))
        return -1;
    PyTypeObject *type = Py_TYPE(object);
    if (type == &PyFunction_Type)
        return traverse_function((PyFunctionObject *)object);
    return PyType_IS_GC(type) && type->tp_traverse ? type->tp_traverse(object, visit, NULL) : 0;
}

static inline void fetch_ahead(uint32_t index)
{
    if (index + 2 * LOOK_AHEAD >= nodes.count)
        return;
    const char *far = (const char *)NODE(index + 2 * LOOK_AHEAD)->object;
    __builtin_prefetch(far);
    __builtin_prefetch(far + 64);
    const Node *near = NODE(index + LOOK_AHEAD);
    if (near->sort == CONTAINER && PyDict_CheckExact(near->object)) {
        const char *keys = (const char *)((PyDictObject *)near->object)->ma_keys;
        __builtin_prefetch(keys);
        __builtin_prefetch(keys + 64);
    }
}

void graph_connect(void)
{
    queue.count = queue.total = queue.source = queue.has_failed = 0;
    counted_edges = 0;
    EACH (object, bound_objects)
        add_node(*object);
    for (uint32_t index = 1; index < nodes.count; index++) {
        fetch_ahead(index);
        if (enqueue(NEXT_NODE) || traverse(NODE(index)->object, NODE(index)->sort) ||
            queue.has_failed || (index + 1 == nodes.count && empty_queue()))
            abandon_scan();
        add_strangers();
    }
    PUSH(nodes, (Node){.first_edge = (uint32_t)edges.count});
    count_edges();
}
