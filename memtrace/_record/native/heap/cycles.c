#include "cycles.h"

#define MAX_NAMES 8
#define VISITING UINT32_MAX /* in a node's `route`, which otherwise holds its cycle's number */

static NodeIndices cycle; /* the one being named, from child to parent */
static VECTOR(Rope) cycle_names;
static struct {
    PyObject *child;
    EdgeLabel label;
} query;

static void choose_parents(void)
{
    EACH_NODE (index)
        if (!NODE(index)->root)
            EACH_EDGE (edge, index) {
                Node *child = NODE(edges.items[edge]);
                if (!child->root && !child->parent)
                    child->parent = index;
            }
}

static void match_child(PyObject *child, EdgeLabel label)
{
    if (child == query.child && !query.label.kind)
        query.label = label;
}

static Name name_of_edge(const Node *node, const Node *child)
{
    query.child = child->object;
    query.label = (EdgeLabel){0};
    each_label(node, false, match_child);
    bool is_useful = name_is_identifier(query.label.name) &&
                     !(query.label.name.literal && !strncmp(query.label.name.literal, "__", 2));
    return is_useful ? query.label.name : (Name){0};
}

/* Lists, dicts, cells and bound methods get no name. They only connect what the user thinks of. */
static Name name_of_node(const Node *node)
{
    PyObject *object = node->object;
    if (frame_of(node))
        return (Name){.string = frame_code(frame_of(node))->co_name};
    if (PyFunction_Check(object))
        return (Name){.string = ((PyFunctionObject *)object)->func_name};
    if (PyType_Check(object))
        return (Name){.literal = type_name((PyTypeObject *)object)};
    unsigned long flags = Py_TYPE(object)->tp_flags;
    bool is_class = flags & Py_TPFLAGS_HEAPTYPE && !(flags & Py_TPFLAGS_IMMUTABLETYPE);
    return (Name){.literal = is_class || PyExceptionInstance_Check(object)
                                 ? type_name(Py_TYPE(object))
                                 : NULL};
}

/* Lists the names around the cycle, from the first node that has one and back to it. */
static Rope name_cycle(void)
{
    size_t count = cycle.count, start = 0;
    while (start < count && !name_exists(name_of_node(NODE(cycle.items[start]))))
        start++;
    Name first = start < count ? name_of_node(NODE(cycle.items[start]))
                               : (Name){.literal = type_name(Py_TYPE(NODE(*cycle.items)->object))};
    Rope rope = rope_add(rope_add_name(0, first), ARROW);
    for (size_t step = 0, names = 0; step < count; step++) {
        const Node *node = NODE(cycle.items[(start + count - step) % count]);
        const Node *child = NODE(cycle.items[(start + 2 * count - step - 1) % count]);
        Name both[] = {step ? name_of_node(node) : (Name){0}, name_of_edge(node, child)};
        for (int which = 0; which < 2; which++) {
            if (!name_exists(both[which]))
                continue;
            if (++names == MAX_NAMES)
                return rope_add_name(rope_add(rope, ELLIPSIS ARROW), first);
            rope = rope_add(rope_add_name(rope, both[which]), ARROW);
        }
    }
    return rope_add_name(rope, first);
}

uint32_t cycle_keeping(uint32_t node)
{
    if (!cycle.items) {
        choose_parents();
        PUSH(cycle, 0);
        PUSH(cycle_names, 0);
    }
    /* Follow the parents until they end, or reach a known cycle, or a node that this walk has
     * visited. */
    uint32_t top = node;
    for (; top && !NODE(top)->route; top = NODE(top)->parent)
        NODE(top)->route = VISITING;
    uint32_t number = NODE(top)->route;
    if (number == VISITING) {
        cycle.count = 0;
        for (uint32_t index = top; !cycle.count || index != top; index = NODE(index)->parent)
            PUSH(cycle, index);
        number = PUSH(cycle_names, name_cycle());
    }
    if (!number)
        number = PUSH(cycle_names, rope_add(0, ELLIPSIS));
    for (; NODE(node)->route == VISITING; node = NODE(node)->parent)
        NODE(node)->route = number;
    return number;
}

Rope cycle_name(uint32_t number)
{
    return cycle_names.items[number];
}
