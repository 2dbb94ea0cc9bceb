#include "graph.h"

#include "arrays.h"

/* Nodes are found through a map of the address space, made page by page. Unlike a hash table it
 * keeps neighbours together, so a large heap costs no more for each object than a small one. */
#define PAGE_BITS 14
#define CELL_BITS 5 /* no object that is a node has fewer than 32 bytes */
#define CELLS (1 << (PAGE_BITS - CELL_BITS))
#define RECENT_PAGES 4096
#define LOOK_AHEAD 8

Nodes nodes;
Indices edges;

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

static inline uint32_t *cell_of(const void *address)
{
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

uint32_t graph_add(PyObject *object)
{
    uint32_t *cell = cell_of(object);
    if (RARELY(!cell)) {
        if (!HAS_ROOM(cells, CELLS))
            longjmp(abandon_look, 1);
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

uint32_t graph_add_frame(RawFrame *frame, Sort sort)
{
    return PUSH(nodes, (Node){(PyObject *)frame, .sort = sort});
}

static void add_tracked(PyObject *object)
{
    if (Py_REFCNT(object) > 0)
        graph_add(object);
}

void graph_begin(void)
{
    sorts_forget();
    memset(recent_pages, 0, sizeof recent_pages);
    PUSH(nodes, (Node){0});
    each_tracked_object(add_tracked);
}

/* The collector stops tracking dicts and tuples that hold no containers, and to it a NumPy array is
 * none. Any other container that it does not track may be half made. */
static bool may_hide_arrays(PyObject *object)
{
    return PyDict_CheckExact(object) || PyTuple_CheckExact(object);
}

static int add_edge(PyObject *target, void *Py_UNUSED(context))
{
    Sort sort = target ? sort_of(target) : ATOM;
    if (sort == ATOM)
        return 0;
    const uint32_t *cell = cell_of(target);
    uint32_t node = cell ? *cell : 0;
    if (!node) {
        bool is_whole = may_hide_arrays(target) || sort == NUMPY_ARRAY || sort == CUPY_ARRAY ||
                        !PyType_IS_GC(Py_TYPE(target));
        if (!is_whole || Py_REFCNT(target) < 1)
            return 0;
        if (!HAS_ROOM(strangers, 1))
            return -1;
        strangers.items[strangers.count++] = (Stranger){target, (uint32_t)edges.count};
    }
    if (!HAS_ROOM(edges, 1))
        return -1;
    edges.items[edges.count++] = node;
    return 0;
}

static int traverse_frame(RawFrame *frame, Sort sort)
{
    bool is_exact, is_borrowed;
    int variables = frame_code(frame)->co_nlocalsplus, slots = frame_slot_count(frame, &is_exact);
    int end = sort == VARIABLES ? variables : is_exact ? slots : 0;
    for (int index = sort == VARIABLES ? 0 : variables; index < end; index++) {
        PyObject *value = frame_slot(frame, index, &is_borrowed);
        size_t before = edges.count;
        if (add_edge(value, NULL))
            return -1;
        if (is_borrowed && edges.count > before) {
            uint32_t node = graph_add(value);
            NODE(node)->unseen++;
        }
    }
    return sort == VARIABLES ? add_edge(frame_namespace(frame), NULL) : 0;
}

static int traverse(PyObject *object, Sort sort)
{
    if (sort == VARIABLES || sort == OPERANDS)
        return traverse_frame((RawFrame *)object, sort);
    if (sort == NUMPY_ARRAY && numpy_traverse(object, add_edge, NULL))
        return -1;
    PyTypeObject *type = Py_TYPE(object);
    return PyType_IS_GC(type) && type->tp_traverse ? type->tp_traverse(object, add_edge, NULL) : 0;
}

void graph_connect(void)
{
    for (uint32_t index = 1; index < nodes.count; index++) {
        if (index + LOOK_AHEAD < nodes.count)
            __builtin_prefetch(NODE(index + LOOK_AHEAD)->object);
        NODE(index)->first_edge = (uint32_t)edges.count;
        if (traverse(NODE(index)->object, NODE(index)->sort))
            longjmp(abandon_look, 1);
        EACH (stranger, strangers)
            edges.items[stranger->edge] = graph_add(stranger->object);
        strangers.count = 0;
    }
    PUSH(nodes, (Node){.first_edge = (uint32_t)edges.count});
    EACH (target, edges)
        NODE(*target)->unseen--;
}
