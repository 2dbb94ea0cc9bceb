#include "text.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/exports.h"
#include "base/streams.h"
#include "cpython/codes.h"
#include "cpython/imports.h"
#include "masking.h"
#include "recorder.h"

#define FILE_BYTES 4096
#define FUNCTION_BYTES 1024
#define MARK_SPACING 32 /* lines */
#define MOST_MARKS 32768

static void add_byte(Text *text, unsigned byte)
{
    text->bytes[text->length++] = (char)byte;
}

void text_add_string(Text *text, PyObject *string, size_t most)
{
    size_t limit = text->length + most - 4;
    for (Py_ssize_t at = 0; at < PyUnicode_GET_LENGTH(string) && text->length < limit; at++) {
        Py_UCS4 point = PyUnicode_READ_CHAR(string, at);
        if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF)) {
            add_byte(text, point ? point : '?');
            continue;
        }
        int trailing = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
        add_byte(text, 0xFF80u >> trailing | point >> 6 * trailing);
        while (trailing-- > 0)
            add_byte(text, 0x80 | (point >> 6 * trailing & 0x3F));
    }
}

static PyObject *item_of(PyObject *dict, const char *name)
{
    return dict && PyDict_Check(dict) ? PyDict_GetItemString(dict, name) : NULL;
}

/* cloudpickle, which sends functions to Dask's workers, takes the file's name out of their code. */
static PyObject *file_of(Frame frame)
{
    PyObject *file = frame.code->co_filename;
    if (PyUnicode_CompareWithASCIIString(file, "<dynamic-code>") || !thread_holds_gil())
        return file;
    PyObject *of_module = item_of(frame.globals, "__file__");
    return of_module && PyUnicode_Check(of_module) ? of_module : file;
}

/* Closing any descriptor of a file drops the process's lockf() locks on it. So the descriptor of a
 * locked source file stays open, and is reused. */
static HashTable kept_open; /* by file_key; the id is the descriptor */

static uint64_t file_key(const struct stat *status)
{
    return hash_mix(hash_mix(0, status->st_dev), status->st_ino) | 1;
}

static int source_open(const char *path, const struct stat *status)
{
    const Fields *known = table_find(&kept_open, file_key(status));
    struct stat now; /* the program may have closed it, and used its number for another file */
    if (known && fstat((int)known->id, &now) == 0 && file_key(&now) == file_key(status))
        return (int)known->id;
    table_remove(&kept_open, file_key(status), &(Fields){0});
    return open_private(path, O_RDONLY);
}

static void source_close(int descriptor, const struct stat *status)
{
    if (table_find(&kept_open, file_key(status)))
        return;
    struct flock lock = {.l_type = F_WRLCK};
    Fields *known;
    if (fcntl(descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        close(descriptor);
    else if ((known = table_insert(&kept_open, file_key(status))))
        known->id = (uint32_t)descriptor;
}

static uint64_t change_time(const struct stat *status)
{
    return (uint64_t)status->st_ctim.tv_sec * SECOND + (uint64_t)status->st_ctim.tv_nsec;
}

/* Appends a line of the file. Offsets of earlier lines are cached, to keep long files fast. */
static void add_line(Text *text, int descriptor, const struct stat *status, int wanted)
{
    static HashTable marks; /* where each line starts that follows a multiple of MARK_SPACING */
    static char buffer[4096];
    if (marks.count >= MOST_MARKS)
        table_clear(&marks);
    uint64_t file = hash_mix(file_key(status), change_time(status)) | UINT64_C(1) << 63;
    int passed = (wanted - 1) / MARK_SPACING * MARK_SPACING;
    Fields *mark = NULL;
    while (passed > 0 && !(mark = table_find(&marks, file ^ (uint64_t)passed)))
        passed -= MARK_SPACING;

    size_t limit = text->length + SOURCE_BYTES;
    off_t offset = mark ? (off_t)mark->address : 0;
    for (ssize_t count; (count = pread(descriptor, buffer, sizeof buffer, offset)) > 0;
         offset += count) {
        for (ssize_t at = 0; at < count; at++) {
            if (passed == wanted - 1) {
                if (buffer[at] == '\n' || text->length == limit)
                    return;
                add_byte(text, (unsigned char)buffer[at]);
            } else if (buffer[at] == '\n' && ++passed % MARK_SPACING == 0 &&
                       (mark = table_insert(&marks, file ^ (uint64_t)passed))) {
                mark->address = (uint64_t)(offset + at + 1);
            }
        }
    }
}

/* False if there is no such file. One that has changed since Python read it gives no text. */
static bool add_from_file(Text *text, const char *path, Frame frame, int line)
{
    /* Reading a pipe or a terminal would take the program's input. */
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    if (change_time(&status) > loading_time(frame))
        return true;
    int descriptor = source_open(path, &status);
    if (descriptor < 0)
        return false;
    add_line(text, descriptor, &status, line);
    source_close(descriptor, &status);
    return true;
}

/* Notebook cells have no file, but they register their lines in linecache. */
static void add_from_linecache(Text *text, const char *path, int line)
{
    PyObject *module = item_of(PySys_GetObject("modules"), "linecache");
    if (!module || !PyModule_Check(module))
        return;
    PyObject *entry = item_of(item_of(PyModule_GetDict(module), "cache"), path);
    if (!entry || !PyTuple_Check(entry) || PyTuple_GET_SIZE(entry) != 4)
        return;
    PyObject *lines = PyTuple_GET_ITEM(entry, 2);
    if (PyList_Check(lines) && line >= 1 && line <= PyList_GET_SIZE(lines) &&
        PyUnicode_Check(PyList_GET_ITEM(lines, line - 1)))
        text_add_string(text, PyList_GET_ITEM(lines, line - 1), SOURCE_BYTES);
}

static bool is_ascii(const char *path)
{
    while (*path && !(*path & 0x80))
        path++;
    return !*path;
}

void text_of_frame(Text *text, Frame frame)
{
    Position at = code_position(frame);
    int length = at.start < 0 || at.end < 0
                     ? sprintf(text->bytes, "%d", at.line)
                     : sprintf(text->bytes, "%d %d %d", at.line, at.start, at.end);
    text->length = (size_t)length + 1;
    const char *path = text->bytes + text->length;
    text_add_string(text, file_of(frame), FILE_BYTES);
    add_byte(text, '\0');
    text_add_string(text, frame.code->co_qualname, FUNCTION_BYTES);
    add_byte(text, '\0');
    /* A name that is not ASCII might fail to decode, and raising could run the collector. */
    if (!add_from_file(text, path, frame, at.line) && thread_holds_gil() && is_ascii(path))
        add_from_linecache(text, path, at.line);
}

static PyObject *read_source(PyObject *Py_UNUSED(module), PyObject *name)
{
    struct stat status;
    const char *path = PyBytes_AsString(name);
    if (!path || stat(path, &status) != 0)
        return path ? PyErr_SetFromErrno(PyExc_OSError) : NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, status.st_size);
    if (!bytes)
        return NULL;
    recorders_lock();
    int file = source_open(path, &status);
    bool is_whole = pread(file, PyBytes_AS_STRING(bytes), status.st_size, 0) == status.st_size;
    if (file >= 0)
        source_close(file, &status);
    recorders_unlock();
    if (!is_whole)
        Py_SETREF(bytes, PyBytes_FromString(""));
    return bytes;
}

PYTHON_FUNCTIONS({"read_source", read_source, METH_O, NULL})
