/* Names the reference cycles that keep garbage.
 *
 * Each node of garbage is referred to by another one. So if each gets one of those as its parent,
 * the way up from any of them ends in a cycle. A node's `route` then holds that cycle's number. */
#include "routes.h"

#define MOST_NAMES 8
#define ON_THE_WAY UINT32_MAX

static Indices cycle;
static VECTOR(Words) cycle_words;
static struct {
    PyObject *part;
    Label label;
} sought;

static void choose_parents(void)
{
    EACH_NODE (index)
        if (!NODE(index)->origin)
            EACH_EDGE (edge, index) {
                Node *part = NODE(edges.items[edge]);
                if (!part->origin && !part->parent)
                    part->parent = index;
            }
}

static void compare_part(PyObject *part, Label label)
{
    if (part == sought.part && !sought.label.relation)
        sought.label = label;
}

static Name name_of_reference(const Node *node, const Node *part)
{
    sought.part = part->object;
    sought.label = (Label){0};
    each_label(node, false, compare_part);
    bool is_useful = name_is_identifier(sought.label.name) &&
                     !(sought.label.name.literal && !strncmp(sought.label.name.literal, "__", 2));
    return is_useful ? sought.label.name : (Name){0};
}

/* Lists, dicts, cells and bound methods only connect the things that the user thinks of. */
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

static bool is_name(Name name)
{
    return name.string || name.literal;
}

/* The cycle's nodes are listed upwards, against the references. */
static Words name_cycle(void)
{
    size_t count = cycle.count, start = 0;
    while (start < count && !is_name(name_of_node(NODE(cycle.items[start]))))
        start++;
    Name first = start < count ? name_of_node(NODE(cycle.items[start]))
                               : (Name){.literal = type_name(Py_TYPE(NODE(*cycle.items)->object))};
    Words words = words_add(words_add_name(0, first), ARROW);
    for (size_t step = 0, names = 0; step < count; step++) {
        const Node *node = NODE(cycle.items[(start + count - step) % count]);
        const Node *part = NODE(cycle.items[(start + 2 * count - step - 1) % count]);
        Name both[] = {step ? name_of_node(node) : (Name){0}, name_of_reference(node, part)};
        for (int which = 0; which < 2; which++) {
            if (!is_name(both[which]))
                continue;
            if (++names == MOST_NAMES)
                return words_add_name(words_add(words, ELLIPSIS ARROW), first);
            words = words_add(words_add_name(words, both[which]), ARROW);
        }
    }
    return words_add_name(words, first);
}

uint32_t cycle_above(uint32_t node)
{
    if (!cycle.items) {
        choose_parents();
        PUSH(cycle, 0);
        PUSH(cycle_words, 0);
    }
    uint32_t top = node;
    for (; top && !NODE(top)->route; top = NODE(top)->parent)
        NODE(top)->route = ON_THE_WAY;
    uint32_t number = NODE(top)->route;
    if (number == ON_THE_WAY) {
        cycle.count = 0;
        for (uint32_t index = top; !cycle.count || index != top; index = NODE(index)->parent)
            PUSH(cycle, index);
        number = PUSH(cycle_words, name_cycle());
    }
    if (!number)
        number = PUSH(cycle_words, words_add(0, ELLIPSIS));
    for (; NODE(node)->route == ON_THE_WAY; node = NODE(node)->parent)
        NODE(node)->route = number;
    return number;
}

Words cycle_name(uint32_t number)
{
    return cycle_words.items[number];
}
