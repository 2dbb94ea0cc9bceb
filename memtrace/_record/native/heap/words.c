#include "words.h"

#define MOST_WORDS 100
#define WORD_BYTES 120

typedef struct {
    Words before;
    Name name;
} Word;

static VECTOR(Word) all_words;
static Table numbers;

Words words_add_name(Words words, Name name)
{
    PyObject *string = name.string;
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

void words_write(Words words, Text *text)
{
    const Word *backwards[MOST_WORDS];
    size_t count = 0, start = text->length;
    for (; words && count < MOST_WORDS; words = all_words.items[words - 1].before)
        backwards[count++] = &all_words.items[words - 1];
    while (count && text->length - start + WORD_BYTES + sizeof ELLIPSIS <= WORDS_BYTES) {
        Name name = backwards[--count]->name;
        if (name.string)
            text_add_string(text, name.string, WORD_BYTES);
        else
            text->length +=
                (size_t)sprintf(text->bytes + text->length, "%.*s", WORD_BYTES - 1, name.literal);
    }
    if (count)
        text->length += (size_t)sprintf(text->bytes + text->length, ELLIPSIS);
}
