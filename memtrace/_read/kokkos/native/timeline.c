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

bool take_timeline_row(Parser *parser, Span line)
{
    Span words[MOST_WORDS];
    double numbers[4];
    char decimal_mark = parser->decimal_mark;
    if (split_words(line, words) != 4)
        return false;
    for (int column = 0; column < 4; column++)
        if (!read_number(parser, words[column], &decimal_mark, &numbers[column]))
            return false;

    int64_t time = llrint(numbers[0] * 1e9), level = llrint(numbers[1] * MIB);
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
                                 .rss = llrint(numbers[3] * MIB)});
}
