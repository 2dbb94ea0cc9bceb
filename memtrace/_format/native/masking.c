#include "masking.h"

#include <stdio.h>
#include <string.h>

#include "secrets.h"

#define LONGEST_CHARACTER 4 /* bytes; a source line is cut between two characters */

/* Appends bytes from further on in the same payload, and returns the new end. */
static char *move_down(char *to, const char *from, size_t length)
{
    return (char *)memmove(to, from, length) + length;
}

static MaskedText plain_text(char *bytes, size_t length)
{
    return (MaskedText){bytes, length, SYNTAX_PLAIN, .is_cut = length >= NAME_CHARACTERS};
}

/* Notes that name files, functions and runs are left alone, since readers match them exactly. */
static bool is_identifying(const char *key)
{
    static const char *const keys[] = {
        "host=", "run=", "job=", "library=", "alias=", "gpu=", "died_in=", "outline="};
    for (size_t index = 0; index < sizeof keys / sizeof *keys; index++)
        if (!strncmp(key, keys[index], strlen(keys[index])))
            return true;
    return false;
}

static size_t mask_notes(char *payload, size_t length)
{
    char *kept = payload, *end = payload + length;
    Secrecy of_next_argument = SECRET_NEVER;
    bool takes_several = false; /* as --api-keys does */
    for (char *note = payload, *next; note < end; note = next) {
        char *note_end = note + strnlen(note, (size_t)(end - note));
        char *sign = memchr(note, '=', (size_t)(note_end - note));
        char *value = sign ? sign + 1 : note_end;
        next = note_end + (note_end < end);
        MaskedText text = plain_text(value, (size_t)(note_end - value));
        if (sign && !strncmp(note, "argument=", (size_t)(value - note))) {
            text.syntax = SYNTAX_ARGUMENT;
            text.secrecy = of_next_argument;
            if (!takes_several || (text.length && *value == '-')) {
                of_next_argument = secrecy_after_argument(value, text.length);
                takes_several = of_next_argument == SECRET_ALWAYS && note_end[-1] == 's';
            }
        }
        if (sign && !is_identifying(note))
            mask_secrets(&text);
        kept = move_down(kept, note, (size_t)(value - note) + text.length);
        kept = move_down(kept, note_end, (size_t)(next - note_end));
    }
    return (size_t)(kept - payload);
}

/* A frame is its position, file, function and source line. A task has its name for a function. */
static size_t mask_frame(char *payload, size_t length)
{
    char *end = payload + length, *file = payload + strlen(payload) + 1;
    char *function = file + strlen(file) + 1, *source = function + strlen(function) + 1;
    if (!strcmp(file, TASK_FILE)) {
        MaskedText name = plain_text(function, strlen(function));
        mask_secrets(&name);
        function[name.length] = '\0';
        return (size_t)(function - payload) + name.length + 1;
    }

    size_t old_length = (size_t)(end - source);
    MaskedText line = {source, old_length, SYNTAX_PYTHON,
                       .is_cut = old_length >= SOURCE_BYTES - LONGEST_CHARACTER};
    char *columns = payload + strcspn(payload, " ");
    bool has_columns = !columns[strspn(columns, " 0123456789")] &&
                       sscanf(columns, "%9zu %9zu", &line.columns[0], &line.columns[1]) == 2;
    mask_secrets(&line);
    char *kept = file;
    if (has_columns && line.length < old_length) /* smaller numbers, so they fit */
        kept = columns + sprintf(columns, " %zu %zu", line.columns[0], line.columns[1]) + 1;
    return (size_t)(move_down(kept, file, (size_t)(source - file) + line.length) - payload);
}

size_t mask_payload(Kind kind, char *payload, size_t length)
{
    if (!length)
        return 0;
    if (kind == KIND_NOTE)
        return mask_notes(payload, length);
    if (kind == KIND_FRAME)
        return mask_frame(payload, length);
    MaskedText name = plain_text(payload, length);
    mask_secrets(&name);
    return name.length;
}
