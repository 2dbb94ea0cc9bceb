/* The extension memtrace._read.kokkos._parser, which _parser.pyi describes. */
#define PY_SSIZE_T_CLEAN
#include "parser.h"

#include <structmember.h>

#define LONGEST_LINE (1 << 16)

static PyObject *parser_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"of_events", NULL};
    int of_events;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "p", names, &of_events))
        return NULL;
    Parser *parser = (Parser *)type->tp_alloc(type, 0);
    if (!parser)
        return NULL;
    parser->take = of_events ? take_event_row : take_timeline_row;
    parser->fault = Py_NewRef(Py_None);
    if (!(parser->spaces.list = PyList_New(0)) || !(parser->labels.list = PyList_New(0)) ||
        !(parser->regions.list = PyList_New(0)))
        Py_CLEAR(parser);
    return (PyObject *)parser;
}

static void parser_free(PyObject *self)
{
    Parser *parser = (Parser *)self;
    Names *all_names[] = {&parser->spaces, &parser->labels, &parser->regions, NULL};
    for (Names **names = all_names; *names; names++) {
        table_clear(&(*names)->numbers);
        Py_XDECREF((*names)->list);
    }
    table_clear(&parser->blocks);
    visits_clear(parser);
    PyMem_Free(parser->records);
    Py_XDECREF(parser->fault);
    Py_TYPE(self)->tp_free(self);
}

/* Spreadsheets save an empty row as its separators. */
static bool is_empty(Span line)
{
    while (line.start < line.end &&
           (is_blank(*line.start) || *line.start == ',' || *line.start == ';'))
        line.start++;
    return line.start == line.end;
}

static PyObject *parser_parse(PyObject *self, PyObject *arguments)
{
    Parser *parser = (Parser *)self;
    const char *block;
    Py_ssize_t length, offset;
    if (!PyArg_ParseTuple(arguments, "y#n", &block, &length, &offset))
        return NULL;
    Py_SETREF(parser->fault, Py_NewRef(Py_None));
    for (; offset >= 0 && offset < length; parser->lines++) {
        Span line = {block + offset, memchr(block + offset, '\n', (size_t)(length - offset))};
        if (!line.end || length_of(line) >= LONGEST_LINE ||
            memchr(line.start, 0, (size_t)length_of(line)))
            break;
        if (!is_empty(line)) {
            if (!parser->take(parser, trimmed(line)))
                break;
            parser->rows++;
        }
        offset += length_of(line) + 1;
    }
    return PyErr_Occurred() ? NULL : PyLong_FromSsize_t(offset);
}

static PyObject *parser_records(PyObject *self, PyObject *is_last)
{
    Parser *parser = (Parser *)self;
    if (is_last == Py_True && !visits_end(parser))
        return NULL;
    size_t count = parser->count;
    PyObject *data = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(Record)));
    if (!data)
        return NULL;
    int64_t *columns = (int64_t *)PyByteArray_AS_STRING(data);
    for (size_t row = 0; row < count; row++) {
        int64_t fields[sizeof(Record) / sizeof(int64_t)];
        memcpy(fields, &parser->records[row], sizeof(Record));
        for (size_t column = 0; column < Py_ARRAY_LENGTH(fields); column++)
            columns[column * count + row] = fields[column];
    }
    parser->count = 0;
    return data;
}

static bool span_of(PyObject *text, Span *span)
{
    Py_ssize_t length;
    if (!(span->start = PyUnicode_AsUTF8AndSize(text, &length)))
        return false;
    span->end = span->start + length;
    return true;
}

static PyObject *words_of(PyObject *Py_UNUSED(module), PyObject *text)
{
    Span line, words[MOST_WORDS];
    if (!span_of(text, &line))
        return NULL;
    int count = split_words(line, words);
    PyObject *list = PyList_New(count);
    for (int index = 0; list && index < count; index++) {
        PyObject *word = text_of(words[index]);
        if (!word || PyList_SetItem(list, index, word) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *kind_of(PyObject *Py_UNUSED(module), PyObject *text)
{
    Span line;
    return span_of(text, &line) ? PyLong_FromLong(kind_of_event(trimmed(line))) : NULL;
}

static PyTypeObject ParserType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "memtrace._read.kokkos._parser.Parser",
    .tp_basicsize = sizeof(Parser),
    .tp_new = parser_new,
    .tp_dealloc = parser_free,
    .tp_methods = (PyMethodDef[]){{"parse", parser_parse, METH_VARARGS, NULL},
                                  {"records", parser_records, METH_O, NULL},
                                  {0}},
    .tp_members =
        (PyMemberDef[]){{"lines", T_PYSSIZET, offsetof(Parser, lines), 0, NULL},
                        {"rows", T_PYSSIZET, offsetof(Parser, rows), READONLY, NULL},
                        {"strays", T_PYSSIZET, offsetof(Parser, strays), READONLY, NULL},
                        {"fault", T_OBJECT, offsetof(Parser, fault), READONLY, NULL},
                        {"spaces", T_OBJECT, offsetof(Parser, spaces.list), READONLY, NULL},
                        {"labels", T_OBJECT, offsetof(Parser, labels.list), READONLY, NULL},
                        {"regions", T_OBJECT, offsetof(Parser, regions.list), READONLY, NULL},
                        {0}},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "memtrace._read.kokkos._parser",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){{"words_of", words_of, METH_O, NULL},
                                 {"kind_of", kind_of, METH_O, NULL},
                                 {0}},
};

PyMODINIT_FUNC PyInit__parser(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &ParserType) < 0 ||
                   PyModule_AddIntMacro(module, LONGEST_LINE) < 0 ||
                   PyModule_AddIntMacro(module, MOST_SPACES) < 0))
        Py_CLEAR(module);
    return module;
}
