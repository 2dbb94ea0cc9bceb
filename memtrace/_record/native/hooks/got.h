/* Exchanges the slots through which a shared library calls functions by name (its global offset
 * table), so that its calls, and nobody else's, reach a function of ours. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *symbol;
    void *replacement;
    void **original; /* receives the function that the library would have called */
} Exchange;

/* `library` is the file name of one that is loaded. Makes all exchanges or, if the library or a
 * slot is missing, none. May be repeated. */
bool slots_exchange(const char *library, const Exchange *exchanges, size_t count);

/* A function that a loaded library exports, or NULL. */
void *library_function(const char *library, const char *symbol);
