#include "words.h"

#define MOST_WORDS 100
#define NAME_BYTES 112
#define WORD_BYTES (NAME_BYTES + 8) /* with room to see that a name is longer */

typedef struct {
    Words before;
    Name name;
} Word;

static VECTOR(Word) all_words;
static Table numbers;

Words words_add_name(Words words, Name name)
{
    PyObject *string = name.string;
    if (!string && !name.literal)
        return words;
    uint64_t hash = string
                        ? hash_bytes(PyUnicode_DATA(string),
                                     (size_t)PyUnicode_GET_LENGTH(string) * PyUnicode_KIND(string))
                        : hash_bytes(name.literal, strlen(name.literal));
    Fields *known = scratch_entry(&numbers, hash_mix(hash, words));
    if (!known->id)
        known->id = 1 + PUSH(all_words, (Word){words, name});
    return known->id;
}

Words words_add(Words words, const char *literal)
{
    return words_add_name(words, (Name){.literal = literal});
}

Words words_add_string(Words words, PyObject *string)
{
    return string && PyUnicode_Check(string) ? words_add_name(words, (Name){.string = string})
                                             : words_add(words, "?");
}

/* Adds at most WORD_BYTES. A name that is cut short says so, lest it pass for another. */
static void write_name(Name name, Text *text)
{
    size_t start = text->length;
    if (name.string)
        text_add_string(text, name.string, WORD_BYTES);
    else
        text->length += (size_t)sprintf(text->bytes + start, "%.*s", WORD_BYTES - 1, name.literal);
    if (text->length - start <= NAME_BYTES)
        return;
    text->length = start + NAME_BYTES;
    while (text->length > start && (text->bytes[text->length] & 0xC0) == 0x80)
        text->length--; /* to the start of a UTF-8 character */
    text->length += (size_t)sprintf(text->bytes + text->length, ELLIPSIS);
}

void words_write(Words words, Text *text)
{
    const Word *backwards[MOST_WORDS];
    size_t count = 0, start = text->length;
    for (; words && count < MOST_WORDS; words = all_words.items[words - 1].before)
        backwards[count++] = &all_words.items[words - 1];
    while (count && text->length - start + WORD_BYTES + sizeof ELLIPSIS <= WORDS_BYTES)
        write_name(backwards[--count]->name, text);
    if (count)
        text->length += (size_t)sprintf(text->bytes + text->length, ELLIPSIS);
}
