/* What the two formats share: numbers, names, refusals, and the list of records. */
#include "parser.h"

#include <math.h>

#define LARGEST_NUMBER 4e9 /* seconds or MiB; more would not fit 64 bits */

PyObject *text_of(Span span)
{
    return PyUnicode_DecodeUTF8(span.start, length_of(span), "replace");
}

bool refuse(Parser *parser, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *fault = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    if (fault)
        Py_SETREF(parser->fault, fault);
    return false;
}

bool refuse_word(Parser *parser, const char *format, Span word)
{
    PyObject *text = text_of(word);
    if (text)
        refuse(parser, format, text);
    Py_XDECREF(text);
    return false;
}

bool refuse_order(Parser *parser)
{
    return refuse(parser, "time runs backwards; the rows are out of order");
}

/* Appends the digits at the start of the span to the value, and returns how many there were. */
static inline int take_digits(Span *rest, double *value)
{
    const char *start = rest->start;
    for (; rest->start < rest->end && is_digit(*rest->start); rest->start++)
        *value = *value * 10 + (*rest->start - '0');
    return (int)(rest->start - start);
}

static inline char take_either(Span *rest, char one, char other)
{
    bool found = rest->start < rest->end && (*rest->start == one || *rest->start == other);
    return found ? *rest->start++ : 0;
}

bool read_number(Parser *parser, Span word, char *decimal_mark, double *value)
{
    static const double TENS[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9};
    Span rest = word;
    double digits = 0, exponent = 0;
    take_either(&rest, '+', '+');
    int whole = take_digits(&rest, &digits);
    char mark = take_either(&rest, '.', ',');
    int decimals = take_digits(&rest, &digits);
    bool is_number = whole || decimals;
    if (take_either(&rest, 'e', 'E')) {
        bool is_negative = take_either(&rest, '+', '-') == '-';
        is_number &= take_digits(&rest, &exponent) > 0;
        exponent = is_negative ? -exponent : exponent;
    }
    if (!is_number || length_of(rest))
        return refuse_word(parser, "%R is not a number of zero or more", word);

    if (mark && mark != *decimal_mark) {
        if (*decimal_mark)
            return refuse_word(parser, "%R mixes decimal commas with decimal points", word);
        bool like_thousands = whole <= 3 && decimals == 3 && length_of(word) == whole + 4;
        if (mark == ',' && like_thousands && *word.start >= '1')
            return refuse_word(parser, "the comma in %R may mark decimals or thousands", word);
        *decimal_mark = mark;
    }
    bool is_plain = !exponent && decimals < (int)Py_ARRAY_LENGTH(TENS);
    *value = is_plain ? digits / TENS[decimals] : digits * pow(10, exponent - decimals);
    return *value <= LARGEST_NUMBER || refuse_word(parser, "%R is too large", word);
}

uint32_t number_name(Parser *parser, Names *names, Span name)
{
    bool is_new;
    uint64_t key = hash_bytes(name.start, (size_t)length_of(name));
    uint32_t number = table_number(&names->numbers, key, &is_new);
    if (!number && names->numbers.count == ID_LIMIT)
        refuse(parser, "more than %u different names", ID_LIMIT);
    else if (!number)
        PyErr_NoMemory();
    if (is_new) {
        PyObject *text = text_of(name);
        if (!text || PyList_Append(names->list, text) < 0)
            number = 0;
        Py_XDECREF(text);
    }
    return number;
}

bool emit(Parser *parser, Record record)
{
    if (parser->count == parser->capacity) {
        size_t capacity = 2 * parser->capacity + 64;
        Record *records = PyMem_Realloc(parser->records, capacity * sizeof(Record));
        if (!records)
            return PyErr_NoMemory();
        parser->records = records;
        parser->capacity = capacity;
    }
    parser->records[parser->count++] = record;
    return true;
}
