#include "statement.h"

void statement_note(Statement *statement, PyThreadState *thread)
{
    statement->thread = thread->id;
    statement->depth = 0;
    EACH_FRAME (frame, thread)
        if (statement->depth < STATEMENT_DEPTH && frame_is_own(frame)) {
            statement->frames[statement->depth] = frame;
            statement->lines[statement->depth++] = frame_line(frame);
        }
}

/* A function's return does not end it: the result is on its way to the caller's variable. */
bool statement_is_over(const Statement *then)
{
    EACH_THREAD (thread) {
        if (thread->id != then->thread)
            continue;
        Statement now;
        statement_note(&now, thread);
        for (int old = then->depth - 1, new = now.depth - 1; old >= 0 && new >= 0; old--, new--) {
            if (now.frames[new] != then->frames[old])
                return false;
            if (now.lines[new] != then->lines[old])
                return true;
        }
        return !now.depth;
    }
    return true;
}
