/* Applies secrets.h to the texts in a trace's payloads.
 *
 * Each payload passes through here on its way into a trace, and again on its way out, since older
 * traces were not masked. */
#pragma once

#include "format.h"

/* The lengths at which the recorder cuts a text. */
#define SOURCE_BYTES 400
#define NAME_CHARACTERS 1000 /* of an argument, or of a region's name */

/* Whether payloads of this kind contain text from the program. */
static inline bool payload_needs_masking(Kind kind)
{
    return kind == KIND_NOTE || kind == KIND_FRAME || kind == KIND_REGION_NAME;
}

/* Masks such a payload in place, and returns its new length, which is never greater. */
size_t mask_payload(Kind kind, char *payload, size_t length);
