/* Builds the text of a frame, without running Python code and without needing the GIL. */
#pragma once

#include "cpython/frames.h"

typedef struct {
    char bytes[8192];
    size_t length;
} Text;

/* UTF-8, with escaped bytes restored as the file system gave them. */
void text_add_string(Text *text, PyObject *string, size_t most);
/* Position, file, function and source line, which lets the trace be read where the sources are not.
 * Called with the recorders' lock held. */
void text_of_frame(Text *text, Frame frame);
