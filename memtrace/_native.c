/* memtrace._native: the C that reads traces, sums them and writes text files. _native.pyi describes
 * it. */
#include "_native.h"

#define WIDE_COLUMNS 4

bool columns_borrow(Columns *columns, PyObject *events, bool to_write)
{
    static const char *const names[COLUMN_COUNT] = {"time", "size",  "id",     "address",
                                                    "kind", "space", "device", "partial"};
    *columns = (Columns){0};
    Py_buffer *views = columns->views;
    for (int at = 0; at < COLUMN_COUNT; at++) {
        PyObject *column = PyObject_GetAttrString(events, names[at]);
        bool is_sound = column && PyObject_GetBuffer(column, &views[at],
                                                     to_write ? PyBUF_WRITABLE : PyBUF_SIMPLE) == 0;
        Py_XDECREF(column);
        if (is_sound && views[at].len * (at < WIDE_COLUMNS ? 1 : 8) != views[0].len / 8 * 8)
            is_sound = PyErr_Format(PyExc_ValueError, "the column %s has another size", names[at]);
        if (!is_sound) {
            columns_return(columns);
            return false;
        }
    }
    columns->batch = (Batch){(size_t)views[0].len / 8,
                             views[0].buf,
                             views[1].buf,
                             views[2].buf,
                             views[3].buf,
                             views[4].buf,
                             views[5].buf,
                             views[6].buf,
                             views[7].buf};
    return true;
}

void columns_return(Columns *columns)
{
    for (int at = 0; at < COLUMN_COUNT; at++)
        PyBuffer_Release(&columns->views[at]);
}

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "memtrace._native", .m_size = -1};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (add_reading(module) < 0 || add_sums(module) < 0 || add_writing(module) < 0 ||
                   add_ending(module) < 0 || add_messages(module) < 0))
        Py_CLEAR(module);
    return module;
}
