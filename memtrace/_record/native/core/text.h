/* Builds the text of a frame, without running Python code and without needing the GIL. */
#pragma once

#include "frames.h"

typedef struct {
    char bytes[8192];
    size_t length;
} Text;

/* Position, file, function and source line, which lets the trace be read where the sources are not.
 * Called with the recorders' lock held. */
void text_of_frame(Text *text, Frame frame);
