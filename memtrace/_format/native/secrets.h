/* Finds passwords, tokens and mail addresses in text, by the rules in docs/reference/masking.md.
 *
 * Both extensions contain this code. It takes linear time, allocates nothing and needs no Python,
 * so it can run inside an allocator. Text is UTF-8, or any other bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether a short text, such as a dict key, contains something that has the form of a token. */
bool looks_like_secret(const char *text, size_t length);

typedef enum {
    SYNTAX_PLAIN,    /* a name or a message, where the value in `password=abc` is a secret */
    SYNTAX_PYTHON,   /* a source line, where it is a variable unless in a string or a comment */
    SYNTAX_ARGUMENT, /* one word of a command line, where such a value runs to the end */
} Syntax;

/* How strongly a name says that its value is secret. */
typedef enum {
    SECRET_NEVER,
    SECRET_IF_RANDOM,    /* `key`: only a value that does not read like a name */
    SECRET_UNLESS_PLAIN, /* `token`: any value but a small number, a truth value or `<eos>` */
    SECRET_ALWAYS,       /* `password` */
} Secrecy;

/* A text to be masked in place. */
typedef struct {
    char *bytes;
    size_t length;
    Syntax syntax;
    Secrecy secrecy;   /* of the whole, as for the argument after `--token` */
    bool is_cut;       /* at a length limit, so that its last word cannot be judged */
    size_t columns[2]; /* byte offsets, which are moved along with the text */
} MaskedText;

/* Replaces each secret by `***`, or by fewer stars if it is shorter, and updates the length and the
 * columns. Masking the result again changes nothing. */
void mask_secrets(MaskedText *text);

/* The secrecy of the command-line argument that follows this one. */
Secrecy secrecy_after_argument(const char *argument, size_t length);
