/* The rows of a .mem_events file. A free is given the size and label of its allocation. */
#include "parser.h"

#define SPAN(literal) ((Span){literal, &literal[sizeof(literal) - 1]})

/* The words of a row. A region's has only the time, and its name as the label. */
typedef struct {
    Span time, size, space, label;
    uint64_t pointer;
    __int128 bytes;
} Row;

static inline Span next_word(Span *rest)
{
    Span word = {rest->start, rest->start};
    while (word.end < rest->end && !is_blank(*word.end))
        word.end++;
    *rest = trimmed((Span){word.end, rest->end});
    return word;
}

static inline bool starts_with(Span span, Span start)
{
    return length_of(span) >= length_of(start) &&
           !memcmp(span.start, start.start, (size_t)length_of(start));
}

static inline bool equals(Span one, Span other)
{
    return length_of(one) == length_of(other) && starts_with(one, other);
}

static bool is_like_a_time(Span word)
{
    for (const char *at = word.start; at < word.end; at++)
        if (!is_digit(*at) && *at != '.' && !strchr(",eE-+", *at))
            return false;
    return true;
}

static bool is_a_name(Span word)
{
    for (const char *at = word.start; at < word.end; at++)
        if (!Py_ISALNUM(*at) && *at != '_' && !(*at & 0x80))
            return false;
    return true;
}

static bool read_pointer(Span word, uint64_t *pointer)
{
    *pointer = 0;
    if (equals(word, SPAN("(nil)")))
        return true;
    word.start += starts_with(word, SPAN("0x")) ? 2 : 0;
    for (const char *at = word.start; at < word.end; at++) {
        if (!Py_ISXDIGIT(*at))
            return false;
        *pointer = *pointer << 4 | (uint64_t)((*at & 15) + (*at > '9' ? 9 : 0));
    }
    return length_of(word) >= 1 && length_of(word) <= 16;
}

static bool read_bytes(Span word, __int128 *bytes)
{
    bool is_negative = starts_with(word, SPAN("-"));
    word.start += is_negative;
    if (length_of(word) < 1 || length_of(word) > 20)
        return false;
    for (*bytes = 0; word.start < word.end; word.start++) {
        if (!is_digit(*word.start))
            return false;
        *bytes = *bytes * 10 + (*word.start - '0');
    }
    if (is_negative)
        *bytes = -*bytes;
    else if (*bytes > INT64_MAX) /* a negative size that was printed as unsigned */
        *bytes -= (__int128)1 << 64;
    return true;
}

static Kind split_row(Span line, Row *row)
{
    row->time = next_word(&line);
    Span second = next_word(&line);
    if (!is_like_a_time(row->time) || !length_of(line))
        return 0;
    if (equals(second, SPAN("PushRegion"))) {
        row->label = trimmed((Span){line.start, line.end - 1});
        bool has_brace = line.end[-1] == '{' && is_blank(line.end[-2]);
        return has_brace ? KIND_REGION_ENTER : 0;
    }
    row->size = next_word(&line);
    if (equals(second, SPAN("}"))) {
        row->label = line;
        return equals(row->size, SPAN("PopRegion")) ? KIND_REGION_EXIT : 0;
    }
    row->space = next_word(&line);
    Span operation = next_word(&line);
    row->label = length_of(line) ? line : SPAN("(no label)");
    if (!read_pointer(second, &row->pointer) || !read_bytes(row->size, &row->bytes) ||
        !is_a_name(row->space))
        return 0;
    if (equals(operation, SPAN("Allocate")))
        return KIND_ALLOCATE;
    return equals(operation, SPAN("DeAllocate")) ? KIND_FREE : 0;
}

Kind kind_of_event(Span line)
{
    Row row;
    return split_row(line, &row);
}

/* Blocks can share a pointer, as empty ones do, and the latest is freed first. It has depth 0, and
 * in place of an address the number of those before it, which have depths from 1. */
static uint64_t key_of(const Row *row, int space, uint64_t depth)
{
    uint64_t key = hash_mix(hash_mix(1, row->pointer), depth * MOST_SPACES + (uint64_t)space);
    return key ? key : 1;
}

static bool add_block(Parser *parser, const Row *row, int space, Fields *block)
{
    *block = (Fields){.size = (uint64_t)row->bytes};
    if (!(block->id = number_name(parser, &parser->labels, row->label)))
        return false;
    Fields *latest = table_insert(&parser->blocks, key_of(row, space, 0));
    if (!latest)
        return PyErr_NoMemory();
    Fields earlier = *latest;
    block->address = earlier.id ? earlier.address + 1 : 0;
    *latest = *block;
    if (earlier.id) {
        Fields *beneath = table_insert(&parser->blocks, key_of(row, space, block->address));
        if (!beneath)
            return PyErr_NoMemory();
        *beneath = earlier;
    }
    return true;
}

/* Kokkos 3.7 to 4.2 count a block's header in the frees of pinned and managed HIP memory. It has
 * 128 bytes, or 256 where Kokkos 4.1 or 4.2 was built for an AMD GPU. */
static bool is_size_of(const Row *row, int64_t freed, int64_t allocated)
{
    bool with_header = freed == allocated + 128 || freed == allocated + 256;
    return freed == allocated || (with_header && starts_with(row->space, SPAN("HIP")));
}

/* Leaves the block's id 0 if there is no such block. */
static bool remove_block(Parser *parser, const Row *row, int space, Fields *block)
{
    uint64_t key = key_of(row, space, 0);
    Fields *latest = table_find(&parser->blocks, key), earlier;
    *block = latest ? *latest : (Fields){0};
    long long freed = llabs((long long)row->bytes), allocated = (long long)block->size;
    if (latest && !is_size_of(row, freed, allocated))
        return refuse(parser, "frees %lld bytes of a block of %lld", freed, allocated);
    if (block->address &&
        table_remove(&parser->blocks, key_of(row, space, block->address), &earlier))
        *table_find(&parser->blocks, key) = earlier;
    else
        table_remove(&parser->blocks, key, &earlier);
    return true;
}

static bool take_move(Parser *parser, Kind kind, const Row *row)
{
    const __int128 largest = ADDRESS_MASK;
    if (row->bytes > largest || row->bytes < (kind == KIND_FREE ? -largest : 0))
        return refuse_word(parser, "%U is not the size of a block", row->size);
    int space = (int)number_name(parser, &parser->spaces, row->space) - 1;
    if (space >= MOST_SPACES)
        return refuse(parser, "more than %d spaces", MOST_SPACES);
    Fields block;
    if (space < 0 || !(kind == KIND_FREE ? remove_block : add_block)(parser, row, space, &block))
        return false;
    if (!block.id) {
        parser->strays++;
        return true;
    }
    int64_t before = parser->levels[space], size = (int64_t)block.size;
    if (__builtin_add_overflow(before, kind == KIND_FREE ? -size : size, &parser->levels[space]))
        return refuse(parser, "the live blocks add up to more than 8 EiB");
    Record record = {.time = parser->time,
                     .kind = kind,
                     .space = space,
                     .size = size,
                     .id = block.id,
                     .address = (int64_t)(row->pointer & INT64_MAX),
                     .level = parser->levels[space],
                     .rss = -1};
    return visit_note(parser, space, before) && emit(parser, record);
}

bool take_event_row(Parser *parser, Span line)
{
    Row row;
    double seconds;
    Kind kind = split_row(line, &row);
    if (!kind || !read_number(parser, row.time, &parser->decimal_mark, &seconds))
        return false;
    int64_t time = rounded(seconds * 1e9);
    if (time < parser->time)
        return refuse_order(parser);
    parser->time = time;
    if (kind == KIND_REGION_ENTER)
        return visit_enter(parser, row.label);
    if (kind == KIND_REGION_EXIT)
        return visit_leave(parser, row.label);
    return take_move(parser, kind, &row);
}
