/* Collects the source files whose lines make or use blocks, to outline them when the trace ends. */
#pragma once

#include "core/recorder.h"

/* All zeros is an empty collection. */
typedef struct {
    Table stacks; /* the ids that have been looked through */
    Table names;  /* by their hash: address = a copy, size = its characters, id = bytes of each */
} Files;

/* Adds the files of the calling thread's stack, which has this id. Called with the lock held. */
void files_note(Files *files, const Recorder *recorder, uint32_t stack);
/* A list of the names. Needs the GIL, and must not have the lock. */
PyObject *files_list(Files *files);
void files_clear(Files *files);
