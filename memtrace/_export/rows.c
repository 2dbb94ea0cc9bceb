/* memtrace._export._rows: prints timeline rows as "%lf %.1lf %.1lf %.1lf\n" would, in integers. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define COLUMNS 4
#define ENDING_BYTES 40
#define LONGEST_ROW (40 + ENDING_BYTES)

static char *put_whole(char *out, uint64_t value)
{
    int count = 1;
    for (uint64_t rest = value; rest >= 10; rest /= 10)
        count++;
    for (int at = count - 1; at >= 0; at--, value /= 10)
        out[at] = (char)('0' + value % 10);
    return out + count;
}

static char *put_seconds(char *out, uint64_t nanoseconds)
{
    uint64_t microseconds = (nanoseconds + 500) / 1000;
    unsigned fraction = (unsigned)(microseconds % 1000000);
    unsigned pairs[] = {fraction / 10000, fraction / 100 % 100, fraction % 100};
    out = put_whole(out, microseconds / 1000000);
    *out++ = '.';
    for (int index = 0; index < 3; index++) {
        *out++ = (char)('0' + pairs[index] / 10);
        *out++ = (char)('0' + pairs[index] % 10);
    }
    return out;
}

static char *put_mebibytes(char *out, int64_t bytes)
{
    *out++ = ' ';
    if (bytes < 0)
        *out++ = '-';
    __uint128_t scaled = (__uint128_t)(bytes < 0 ? -(uint64_t)bytes : (uint64_t)bytes) * 10;
    /* As printf does, a tie goes to the even digit. */
    uint64_t tenths = (uint64_t)((scaled + (1 << 19) - 1 + (scaled >> 20 & 1)) >> 20);
    out = put_whole(out, tenths / 10);
    *out++ = '.';
    *out++ = (char)('0' + tenths % 10);
    return out;
}

static PyObject *format_columns(const Py_buffer *buffers)
{
    Py_ssize_t rows = buffers[0].len / (Py_ssize_t)sizeof(int64_t);
    for (int column = 1; column < COLUMNS; column++)
        if (buffers[column].len != buffers[0].len)
            return PyErr_Format(PyExc_ValueError, "the columns differ in length");
    PyObject *text = PyBytes_FromStringAndSize(NULL, rows * LONGEST_ROW);
    if (!text)
        return NULL;
    char *out = PyBytes_AS_STRING(text);
    const int64_t *time = buffers[0].buf, *size = buffers[1].buf;
    const int64_t *high_water = buffers[2].buf, *rss = buffers[3].buf;
    char ending[ENDING_BYTES] = ""; /* the last two columns seldom change */
    size_t ending_length = 0;
    for (Py_ssize_t row = 0; row < rows; row++) {
        if (!row || high_water[row] != high_water[row - 1] || rss[row] != rss[row - 1]) {
            char *end = put_mebibytes(put_mebibytes(ending, high_water[row]), rss[row]);
            *end++ = '\n';
            ending_length = (size_t)(end - ending);
        }
        out = put_mebibytes(put_seconds(out, (uint64_t)time[row]), size[row]);
        memcpy(out, ending, sizeof ending);
        out += ending_length;
    }
    _PyBytes_Resize(&text, out - PyBytes_AS_STRING(text));
    return text;
}

static PyObject *format_rows(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer buffers[COLUMNS];
    if (!PyArg_ParseTuple(args, "y*y*y*y*", &buffers[0], &buffers[1], &buffers[2], &buffers[3]))
        return NULL;
    PyObject *text = format_columns(buffers);
    for (int column = 0; column < COLUMNS; column++)
        PyBuffer_Release(&buffers[column]);
    return text;
}

static PyMethodDef functions[] = {{"format_rows", format_rows, METH_VARARGS, NULL}, {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "memtrace._export._rows",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__rows(void)
{
    return PyModule_Create(&definition);
}
