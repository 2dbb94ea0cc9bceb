/* Texts that grow at their end. Equal texts have the same number, and the empty one has 0. */
#pragma once

#include "core/text.h"
#include "labels.h"

typedef uint32_t Words;

#define ARROW " \u2192 "
#define ELLIPSIS "\u2026"

Words words_add(Words words, const char *literal);
/* A name that is all NULL adds nothing. */
Words words_add_name(Words words, Name name);
Words words_add_string(Words words, PyObject *string);
/* Adds at most WORDS_BYTES to the text. */
void words_write(Words words, Text *text);

#define WORDS_BYTES 400
