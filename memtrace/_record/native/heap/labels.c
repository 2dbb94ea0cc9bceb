#include "labels.h"

#include <structmember.h>

#include "arrays.h"
#include "secrets.h"

#define LONGEST_KEY 32
#define MOST_FIELDS 256

typedef void (*Visitor)(PyObject *part, Label label);

bool name_is(Name name, const char *text)
{
    return name.literal ? !strcmp(name.literal, text) : string_is(name.string, text);
}

bool name_is_identifier(Name name)
{
    return name.literal || (name.string && PyUnicode_IsIdentifier(name.string) > 0);
}

/* Names are the only strings of the program's that reach a trace. Any other may be private. */
static bool looks_like_name(PyObject *key)
{
    return PyUnicode_Check(key) && PyUnicode_IsIdentifier(key) > 0 &&
           !(PyUnicode_IS_ASCII(key) &&
             looks_like_secret(PyUnicode_DATA(key), (size_t)PyUnicode_GET_LENGTH(key)));
}

static void each_in_dict(const Node *node, bool holds_attributes, Visitor visit)
{
    PyObject *key, *value;
    bool is_globals = node->sort == GLOBALS;
    for (Py_ssize_t at = 0; PyDict_Next(node->object, &at, &key, &value);) {
        if (!PyUnicode_CheckExact(key))
            visit(key, (Label){.relation = KEY});
        if (sort_of(value) == ATOM)
            continue;
        bool is_named = looks_like_name(key) && (is_globals || holds_attributes ||
                                                 PyUnicode_GET_LENGTH(key) <= LONGEST_KEY);
        visit(value, is_named ? (Label){is_globals ? VARIABLE : VALUE, .name.string = key}
                              : (Label){.relation = ITEM});
    }
}

/* A named tuple's fields, or NULL. */
static PyObject *fields_of(PyObject *tuple)
{
    PyObject *fields = NULL;
    PyTypeObject *type = Py_TYPE(tuple);
    for (; !fields && PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE); type = type->tp_base)
        fields = stored_item(type->tp_dict, "_fields");
    return fields && PyTuple_Check(fields) && Py_SIZE(fields) == Py_SIZE(tuple) ? fields : NULL;
}

static void each_in_tuple(PyObject *tuple, Visitor visit)
{
    PyObject *fields = fields_of(tuple);
    for (int index = 0; index < Py_MIN(PyTuple_GET_SIZE(tuple), MOST_FIELDS); index++) {
        PyObject *field = fields ? PyTuple_GET_ITEM(fields, index) : NULL;
        visit(PyTuple_GET_ITEM(tuple, index), field && looks_like_name(field)
                                                  ? (Label){ATTRIBUTE, .name.string = field}
                                                  : (Label){ITEM, .index = index});
    }
}

static void each_in_frame(RawFrame *frame, Visitor visit)
{
    PyCodeObject *code = frame_code(frame);
    bool is_borrowed;
    for (int index = 0; index < code->co_nlocalsplus; index++) {
        Name name = {.string = PyTuple_GET_ITEM(code->co_localsplusnames, index)};
        if (name_is_identifier(name)) /* unlike the iterator of a comprehension */
            visit(frame_slot(frame, index, &is_borrowed), (Label){VARIABLE, .name = name});
    }
    visit(frame_namespace(frame), (Label){.relation = ATTRIBUTES});
}

/* These are the __slots__ of classes, and many fields of C types. */
static void each_member(PyObject *object, Visitor visit)
{
    for (PyTypeObject *type = Py_TYPE(object); type; type = type->tp_base)
        for (const PyMemberDef *member = type->tp_members; member && member->name; member++)
            if ((member->type == T_OBJECT || member->type == T_OBJECT_EX) &&
                strcmp(member->name, "__dict__"))
                visit(*(PyObject **)((char *)object + member->offset),
                      (Label){ATTRIBUTE, .name.literal = member->name});
}

static void visit_attribute(PyObject *name, PyObject *value, void *visit)
{
    ((Visitor)visit)(value, looks_like_name(name)
                                ? (Label){ATTRIBUTE, .name.string = name}
                                : (Label){ATTRIBUTE, .name.literal = ANY_ATTRIBUTE});
}

RawFrame *frame_of(const Node *node)
{
    bool is_running = node->sort == VARIABLES || node->sort == OPERANDS;
    return is_running ? (RawFrame *)node->object : frame_inside(node->object);
}

void each_label(const Node *node, bool holds_attributes, Visitor visit)
{
    PyObject *object = node->object;
    if (node->sort == OPERANDS)
        return;
    if (frame_of(node)) {
        each_in_frame(frame_of(node), visit);
        return;
    }
    if (PyCell_Check(object) || PyTraceBack_Check(object))
        return;
    if (PyFunction_Check(object)) {
        visit(PyFunction_GET_CLOSURE(object), (Label){.relation = CLOSURE});
        visit(PyFunction_GET_DEFAULTS(object), (Label){ATTRIBUTE, .name.literal = "__defaults__"});
        visit(PyFunction_GET_KW_DEFAULTS(object),
              (Label){ATTRIBUTE, .name.literal = "__kwdefaults__"});
    } else if (PyDict_Check(object)) {
        each_in_dict(node, holds_attributes, visit);
    } else if (PyTuple_Check(object)) {
        each_in_tuple(object, visit);
    } else if (PyExceptionInstance_Check(object)) {
        const PyBaseExceptionObject *error = (PyBaseExceptionObject *)object;
        visit(error->traceback, (Label){.relation = TRACEBACK});
        visit(error->args, (Label){ATTRIBUTE, .name.literal = "args"});
        visit(error->cause, (Label){ATTRIBUTE, .name.literal = "__cause__"});
        visit(error->context, (Label){ATTRIBUTE, .name.literal = "__context__"});
    }
    PyObject *dict = each_inline_attribute(object, visit_attribute, visit);
    visit(dict, (Label){.relation = ATTRIBUTES});
    if (!PyFunction_Check(object) && !PyModule_Check(object) && !PyType_Check(object))
        each_member(object, visit);
}

Label other_label(const Node *node, const Node *part)
{
    if (frame_of(node))
        return (Label){.relation = HIDDEN};
    PyObject *object = node->object;
    PyTypeObject *type = Py_TYPE(object);
    if (part->object == (PyObject *)type)
        return (Label){ATTRIBUTE, .name.literal = "__class__"};
    if (PyCell_Check(object) || PyTraceBack_Check(object))
        return (Label){.relation = PyCell_Check(object) ? SILENT : TRACEBACK};
    if (array_rests_on(object, node->sort, part->object))
        return (Label){ATTRIBUTE, .name.literal = sort_is_array(part->sort) ? "base" : "data"};
    bool is_collection = type->tp_iter && !(type->tp_iternext && PyIter_Check(object));
    return (Label){is_collection && node->sort != TENSOR ? ITEM : HIDDEN, .index = MOST_FIELDS};
}
