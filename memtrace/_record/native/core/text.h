/* Builds the text of a frame, without running Python code and without needing the GIL. */
#pragma once

#include "frames.h"

typedef struct {
    char bytes[8192];
    size_t length;
} Text;

/* Position, file and function, each closed by a NUL. */
void text_name_frame(Text *text, Frame frame);
/* Adds the frame's line of source, so that the trace can be read where the sources are not. */
void text_add_source(Text *text, Frame frame);
