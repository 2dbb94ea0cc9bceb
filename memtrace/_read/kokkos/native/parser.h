/* Turns the rows of Kokkos' text files into records. All other lines are left to Python. */
#pragma once

#include <Python.h>

#include "core/table.h"

#define MOST_SPACES 256

/* A piece of a line, in UTF-8. */
typedef struct {
    const char *start, *end;
} Span;

/* An event with what its row says besides. records.py names the same columns. */
typedef struct {
    int64_t time, kind, space, size, id, address;
    int64_t level; /* the space's live bytes after the event */
    int64_t rss;   /* -1 where the row has none */
} Record;

/* Numbers names from 1 in the order they come. */
typedef struct {
    Table numbers;
    PyObject *list;
} Names;

typedef struct Visit Visit;

typedef struct Parser {
    PyObject_HEAD
    /* Takes in a row. Returns false for any other line, and for a faulty row. */
    bool (*take)(struct Parser *parser, Span line);
    Py_ssize_t lines, rows; /* those that were passed */
    PyObject *fault;        /* why the latest line was not taken; None if it is no row at all */
    char decimal_mark;      /* 0 until a row had one */
    int64_t time;           /* of the latest row */
    Record *records;
    size_t count, capacity;
    int64_t levels[MOST_SPACES];

    /* Of a timeline */
    int64_t first_time;
    double high_water;

    /* Of events */
    Names spaces, labels, regions;
    Table blocks;
    Py_ssize_t strays; /* frees of no block */
    Visit *visit;      /* the innermost of those under way */
} Parser;

static inline bool is_blank(char letter)
{
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

static inline bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static inline Py_ssize_t length_of(Span span)
{
    return span.end - span.start;
}

static inline Span trimmed(Span span)
{
    while (span.start < span.end && is_blank(*span.start))
        span.start++;
    while (span.start < span.end && is_blank(span.end[-1]))
        span.end--;
    return span;
}

/* For a value of zero or more. */
static inline int64_t rounded(double value)
{
    return (int64_t)(value + 0.5);
}

/* records.c. All that return false or 0 have set the fault or raised an exception. */
PyObject *text_of(Span span);
bool refuse(Parser *parser, const char *format, ...);
bool refuse_word(Parser *parser, const char *format, Span word); /* for a format with one %R */
bool refuse_order(Parser *parser);
bool read_number(Parser *parser, Span word, char *decimal_mark, double *value);
uint32_t number_name(Parser *parser, Names *names, Span name);
bool emit(Parser *parser, Record record);

/* timeline.c */
#define MOST_WORDS 5 /* one more than a row has */
int split_words(Span line, Span words[MOST_WORDS]);
bool take_timeline_row(Parser *parser, Span line);

/* events.c */
Kind kind_of_event(Span line); /* 0 if the line has not the shape of one */
bool take_event_row(Parser *parser, Span line);

/* visits.c */
bool visit_enter(Parser *parser, Span name);
bool visit_leave(Parser *parser, Span name);
bool visit_note(Parser *parser, int space, int64_t before); /* after the space's level moved */
bool visits_end(Parser *parser);
void visits_clear(Parser *parser);
