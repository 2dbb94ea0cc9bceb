/* Tells when the user's statement that is running now has come to its end. Needs the GIL. */
#pragma once

#include "objects.h"

#define STATEMENT_DEPTH 32

/* A thread's place in the user's code, innermost frame first. The frames are only compared. */
typedef struct {
    uint64_t thread;
    int depth;
    RawFrame *frames[STATEMENT_DEPTH];
    int lines[STATEMENT_DEPTH];
} Statement;

void statement_note(Statement *statement, PyThreadState *thread);
bool statement_is_over(const Statement *statement);
