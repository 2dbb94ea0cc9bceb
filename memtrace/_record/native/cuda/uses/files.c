#include "files.h"

#include "cpython/frames.h"

RARE static void add_files(Files *files, int depth)
{
    static Frame frames[DEPTH_LIMIT];
    for (int index = frames_list(frames, depth) - 1; index >= 0; index--) {
        PyObject *name = frames[index].code->co_filename;
        size_t length = (size_t)PyUnicode_GET_LENGTH(name), bytes = length * PyUnicode_KIND(name);
        Fields *known = table_insert(&files->names, hash_bytes(PyUnicode_DATA(name), bytes));
        void *copy = known && !known->address ? malloc(bytes) : NULL;
        if (copy)
            *known = (Fields){.address = (uintptr_t)memcpy(copy, PyUnicode_DATA(name), bytes),
                              .size = length,
                              .id = PyUnicode_KIND(name)};
    }
}

void files_note(Files *files, const Recorder *recorder, uint32_t stack)
{
    if (stack && !table_find(&files->stacks, stack) && table_insert(&files->stacks, stack))
        add_files(files, recorder->depth);
}

PyObject *files_list(Files *files)
{
    PyObject *list = PyList_New(0);
    EACH_ENTRY (entry, &files->names) {
        const Fields *copy = &entry->value;
        if (!list || !copy->address)
            continue;
        PyObject *name =
            PyUnicode_FromKindAndData((int)copy->id, (void *)copy->address, (Py_ssize_t)copy->size);
        if (!name || PyList_Append(list, name) < 0)
            Py_CLEAR(list);
        Py_XDECREF(name);
    }
    return list;
}

void files_clear(Files *files)
{
    EACH_ENTRY (entry, &files->names)
        free((void *)entry->value.address);
    table_clear(&files->names);
    table_clear(&files->stacks);
}
