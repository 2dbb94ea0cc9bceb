/* The rows of a .memspace_usage file: time, size, its maximum so far, and max RSS. */
#include "parser.h"

#include <math.h>

#define MIB (1 << 20)
#define ROUNDING 0.051    /* MiB */
#define TENTH 100000000LL /* of a second */

static inline bool separates(char letter, bool at_commas)
{
    return is_blank(letter) || letter == ';' || (at_commas && (letter == ',' || letter == '"'));
}

static inline int split_at(Span line, Span words[MOST_WORDS], bool at_commas)
{
    int count = 0;
    for (const char *at = line.start; at < line.end && count < MOST_WORDS; at++) {
        const char *start = at, *quote;
        if (*at == '"' && (quote = memchr(at + 1, '"', (size_t)(line.end - at - 1)))) {
            words[count++] = (Span){start + 1, at = quote};
        } else if (!separates(*at, at_commas)) {
            while (at + 1 < line.end && !separates(at[1], at_commas))
                at++;
            words[count++] = (Span){start, at + 1};
        }
    }
    return count;
}

/* A comma marks decimals, unless the line has quotes, no other separator, or one after a word. */
int split_words(Span line, Span words[MOST_WORDS])
{
    if (memchr(line.start, '"', (size_t)length_of(line)))
        return split_at(line, words, true);
    int count = split_at(line, words, false);
    bool at_commas = count == 1;
    for (int index = 0; index < count; index++)
        at_commas |= words[index].end[-1] == ',';
    return at_commas ? split_at(line, words, true) : count;
}

/* Since March 2026, Kokkos Tools print the first time to six digits and the others to a tenth of
 * a second. So the second row may seem to come before the first. */
static bool may_be_rounded(const Parser *parser, int64_t time)
{
    int64_t slack = TENTH / 2 + parser->first_time / 200000;
    return parser->rows == 1 && time % TENTH == 0 && parser->first_time - time <= slack;
}

/* Takes a number as Kokkos prints it from the start of the span: up to nine digits, a point, and up
 * to six. Returns it in millionths, or -1. */
static inline int64_t take_plain_number(Span *rest)
{
    static const int64_t MILLIONTHS[] = {1000000, 100000, 10000, 1000, 100, 10, 1};
    const char *at = rest->start;
    uint64_t digits = 0;
    for (; at < rest->end && is_digit(*at); at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    if (at == rest->start || at - rest->start > 9 || at == rest->end || *at != '.')
        return -1;
    const char *decimals = ++at;
    for (; at < rest->end && is_digit(*at); at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    rest->start = at;
    return at - decimals <= 6 ? (int64_t)digits * MILLIONTHS[at - decimals] : -1;
}

/* The short way, for a row as Kokkos prints it. */
static inline bool read_plain_row(Span line, double numbers[4])
{
    for (int column = 0; column < 4; column++) {
        if (column && (!length_of(line) || *line.start++ != ' '))
            return false;
        int64_t millionths = take_plain_number(&line);
        if (millionths < 0)
            return false;
        numbers[column] = (double)millionths / 1e6;
    }
    return !length_of(line);
}

static bool read_any_row(Parser *parser, Span line, char *decimal_mark, double numbers[4])
{
    Span words[MOST_WORDS];
    if (split_words(line, words) != 4)
        return false;
    for (int column = 0; column < 4; column++)
        if (!read_number(parser, words[column], decimal_mark, &numbers[column]))
            return false;
    return true;
}

bool take_timeline_row(Parser *parser, Span line)
{
    double numbers[4];
    char decimal_mark = parser->decimal_mark;
    bool is_plain = decimal_mark == '.' && read_plain_row(line, numbers);
    if (!is_plain && !read_any_row(parser, line, &decimal_mark, numbers))
        return false;

    int64_t time = rounded(numbers[0] * 1e9), level = rounded(numbers[1] * MIB);
    double high_water = Py_MAX(parser->high_water, numbers[1]);
    if (time < parser->time && !may_be_rounded(parser, time))
        return refuse_order(parser);
    if (fabs(numbers[2] - high_water) > ROUNDING)
        return refuse(parser, "HighWater is not the largest Size so far; rows are missing");

    int64_t change = level - parser->levels[0];
    if (!parser->rows)
        parser->first_time = time;
    parser->time = time;
    parser->levels[0] = level;
    parser->high_water = high_water;
    parser->decimal_mark = decimal_mark;
    return emit(parser, (Record){.time = Py_MAX(time, parser->first_time),
                                 .kind = ledger_kind(LIVE, change < 0),
                                 .size = llabs(change),
                                 .level = level,
                                 .rss = rounded(numbers[3] * MIB)});
}
