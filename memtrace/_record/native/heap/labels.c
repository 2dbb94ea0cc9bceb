#include "labels.h"

#include <structmember.h>

#include "arrays.h"
#include "secrets.h"

#define MAX_KEY_LENGTH 32
#define MAX_TUPLE_ITEMS 256

bool name_is(Name name, const char *text)
{
    return name.literal ? !strcmp(name.literal, text) : string_is(name.string, text);
}

bool name_is_identifier(Name name)
{
    return name.literal || (name.string && PyUnicode_IsIdentifier(name.string) > 0);
}

/* Names are the only strings of the program that reach a trace. Any other may be private data. */
static bool looks_like_name(PyObject *key)
{
    return PyUnicode_Check(key) && PyUnicode_IsIdentifier(key) > 0 &&
           !(PyUnicode_IS_ASCII(key) &&
             looks_like_secret(PyUnicode_DATA(key), (size_t)PyUnicode_GET_LENGTH(key)));
}

static void label_dict(const Node *node, bool is_instance_dict, LabelVisitor visit)
{
    PyObject *key, *value;
    bool is_globals = node->kind == GLOBALS;
    for (Py_ssize_t at = 0; PyDict_Next(node->object, &at, &key, &value);) {
        if (!PyUnicode_CheckExact(key))
            visit(key, (EdgeLabel){.kind = VIA_KEY});
        if (kind_of(value) == LEAF)
            continue;
        bool is_named = looks_like_name(key) && (is_globals || is_instance_dict ||
                                                 PyUnicode_GET_LENGTH(key) <= MAX_KEY_LENGTH);
        visit(value,
              is_named ? (EdgeLabel){is_globals ? VIA_VARIABLE : VIA_NAMED_ITEM, .name.string = key}
                       : (EdgeLabel){.kind = VIA_ITEM});
    }
}

/* Returns a named tuple's field names, or NULL. */
static PyObject *fields_of(PyObject *tuple)
{
    PyObject *fields = NULL;
    PyTypeObject *type = Py_TYPE(tuple);
    for (; !fields && PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE); type = type->tp_base)
        fields = stored_item(type->tp_dict, "_fields");
    return fields && PyTuple_Check(fields) && Py_SIZE(fields) == Py_SIZE(tuple) ? fields : NULL;
}

static void label_tuple(PyObject *tuple, LabelVisitor visit)
{
    PyObject *fields = fields_of(tuple);
    for (int index = 0; index < Py_MIN(PyTuple_GET_SIZE(tuple), MAX_TUPLE_ITEMS); index++) {
        PyObject *field = fields ? PyTuple_GET_ITEM(fields, index) : NULL;
        visit(PyTuple_GET_ITEM(tuple, index), field && looks_like_name(field)
                                                  ? (EdgeLabel){VIA_ATTRIBUTE, .name.string = field}
                                                  : (EdgeLabel){VIA_ITEM, .index = index});
    }
}

static void label_frame(RawFrame *frame, LabelVisitor visit)
{
    PyCodeObject *code = frame_code(frame);
    bool is_borrowed;
    for (int index = 0; index < code->co_nlocalsplus; index++) {
        Name name = {.string = PyTuple_GET_ITEM(code->co_localsplusnames, index)};
        if (name_is_identifier(name)) /* a comprehension's iterator is named .0 */
            visit(frame_slot(frame, index, &is_borrowed), (EdgeLabel){VIA_VARIABLE, .name = name});
    }
    visit(frame_namespace(frame), (EdgeLabel){.kind = VIA_INSTANCE_DICT});
}

/* Members are the __slots__ of Python classes, and many fields of compiled types. */
static void label_members(PyObject *object, LabelVisitor visit)
{
    for (PyTypeObject *type = Py_TYPE(object); type; type = type->tp_base)
        for (const PyMemberDef *member = type->tp_members; member && member->name; member++)
            if ((member->type == T_OBJECT || member->type == T_OBJECT_EX) &&
                strcmp(member->name, "__dict__"))
                visit(*(PyObject **)((char *)object + member->offset),
                      (EdgeLabel){VIA_ATTRIBUTE, .name.literal = member->name});
}

static void label_attribute(PyObject *name, PyObject *value, void *visit)
{
    ((LabelVisitor)visit)(value, looks_like_name(name)
                                     ? (EdgeLabel){VIA_ATTRIBUTE, .name.string = name}
                                     : (EdgeLabel){VIA_ATTRIBUTE, .name.literal = ANY_ATTRIBUTE});
}

RawFrame *frame_of(const Node *node)
{
    bool is_running = node->kind == FRAME_VARIABLES || node->kind == FRAME_OPERANDS;
    return is_running ? (RawFrame *)node->object : frame_inside(node->object);
}

void each_label(const Node *node, bool is_instance_dict, LabelVisitor visit)
{
    PyObject *object = node->object;
    if (node->kind == FRAME_OPERANDS)
        return;
    if (frame_of(node)) {
        label_frame(frame_of(node), visit);
        return;
    }
    if (PyCell_Check(object) || PyTraceBack_Check(object))
        return;
    if (PyFunction_Check(object)) {
        visit(PyFunction_GET_CLOSURE(object), (EdgeLabel){.kind = VIA_CLOSURE});
        visit(PyFunction_GET_DEFAULTS(object),
              (EdgeLabel){VIA_ATTRIBUTE, .name.literal = "__defaults__"});
        visit(PyFunction_GET_KW_DEFAULTS(object),
              (EdgeLabel){VIA_ATTRIBUTE, .name.literal = "__kwdefaults__"});
    } else if (PyDict_Check(object)) {
        label_dict(node, is_instance_dict, visit);
    } else if (PyTuple_Check(object)) {
        label_tuple(object, visit);
    } else if (PyExceptionInstance_Check(object)) {
        const PyBaseExceptionObject *error = (PyBaseExceptionObject *)object;
        visit(error->traceback, (EdgeLabel){.kind = VIA_TRACEBACK});
        visit(error->args, (EdgeLabel){VIA_ATTRIBUTE, .name.literal = "args"});
        visit(error->cause, (EdgeLabel){VIA_ATTRIBUTE, .name.literal = "__cause__"});
        visit(error->context, (EdgeLabel){VIA_ATTRIBUTE, .name.literal = "__context__"});
    }
    PyObject *dict = each_inline_attribute(object, label_attribute, visit);
    visit(dict, (EdgeLabel){.kind = VIA_INSTANCE_DICT});
    if (!PyFunction_Check(object) && !PyModule_Check(object) && !PyType_Check(object))
        label_members(object, visit);
}

EdgeLabel default_label(const Node *node, const Node *child)
{
    if (frame_of(node))
        return (EdgeLabel){.kind = VIA_C_FIELD};
    PyObject *object = node->object;
    PyTypeObject *type = Py_TYPE(object);
    if (child->object == (PyObject *)type)
        return (EdgeLabel){VIA_ATTRIBUTE, .name.literal = "__class__"};
    if (PyCell_Check(object) || PyTraceBack_Check(object))
        return (EdgeLabel){.kind = PyCell_Check(object) ? VIA_CELL : VIA_TRACEBACK};
    if (is_base_of(child->object, object, node->kind))
        return (EdgeLabel){VIA_ATTRIBUTE,
                           .name.literal = kind_is_array(child->kind) ? "base" : "data"};
    bool is_collection = type->tp_iter && !(type->tp_iternext && PyIter_Check(object));
    return (EdgeLabel){is_collection && node->kind != TENSOR ? VIA_ITEM : VIA_C_FIELD,
                       .index = MAX_TUPLE_ITEMS};
}
