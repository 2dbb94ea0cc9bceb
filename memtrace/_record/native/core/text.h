/* Builds the text of a frame, and reads its source line. It runs no Python code and needs no
 * GIL. */
#pragma once

#include "cpython/frames.h"

/* A buffer for the text of one frame. */
typedef struct {
    char bytes[8192];
    size_t length;
} Text;

/* Appends at most `most` bytes of the string as UTF-8. Surrogate escapes turn back into bytes. */
void text_add_string(Text *text, PyObject *string, size_t most);
/* Sets the text to the frame's position, file, function and source line. The line lets the trace be
 * read on a machine without the sources. Call it with the recorders' lock held. */
void text_of_frame(Text *text, Frame frame);
