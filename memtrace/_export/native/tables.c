#include "tables.h"

#include "_read/native/list.h"
#include "digits.h"

#define LONGEST_SHORT_LABEL 128 /* two of these and the numbers fit in DRAFT_ROOM */

/* Prints a label after the part of a row that ends at `out`. NULL with an exception set. */
static inline char *put_label(Draft *draft, char *out, PyObject *labels, int64_t number)
{
    if (number < 0 || number >= PyList_GET_SIZE(labels) ||
        !PyBytes_Check(PyList_GET_ITEM(labels, number))) {
        PyErr_Format(PyExc_ValueError, "number %lld has no label", (long long)number);
        return NULL;
    }
    PyObject *label = PyList_GET_ITEM(labels, number);
    size_t length = (size_t)PyBytes_GET_SIZE(label);
    if (length <= LONGEST_SHORT_LABEL)
        return mempcpy(out, PyBytes_AS_STRING(label), length);
    draft_extend_to(draft, out);
    draft_write(draft, PyBytes_AS_STRING(label), length);
    return draft_end(draft);
}

static inline char *put_cell(char *out, int64_t value)
{
    out = put_signed(out, value);
    *out++ = ',';
    return out;
}

bool table_write_csv(Table *table, const Batch *batch, Labels labels)
{
    const Batch columns = *batch;
    Millisecond latest = {0};
    Levels *levels = &table->levels;
    for (size_t at = 0; at < columns.count; at++) {
        follow_rss(levels, &columns, at);
        if (!is_row(&columns, at))
            continue;
        uint8_t space = columns.space[at];
        Level *level = &levels->spaces[space];
        level_add(level, change_of(&columns, at));
        char *out = put_exact_seconds(draft_end(table->draft), &latest, columns.time[at]);
        if (!(out = put_label(table->draft, out, labels.spaces, space)))
            return false;
        out = put_cell(out, columns.device[at]);
        out = put_cell(out, change_of(&columns, at));
        out = put_cell(out, level->size);
        out = put_cell(out, level->high_water);
        out = put_cell(out, levels->rss);
        if (!(out = put_label(table->draft, out, labels.stacks, columns.id[at])))
            return false;
        draft_extend_to(table->draft, out);
    }
    return true;
}

#define PUT(out, literal) ((char *)mempcpy(out, literal, sizeof literal - 1))

/* The eight hexadecimal digits of 32 bits, in the order in which they are printed. */
static inline uint64_t eight_hex_digits(uint32_t value)
{
    uint64_t digits = value;
    digits = (digits | digits << 16) & 0x0000FFFF0000FFFF;
    digits = (digits | digits << 8) & 0x00FF00FF00FF00FF;
    digits = (digits | digits << 4) & 0x0F0F0F0F0F0F0F0F;
    uint64_t letters = (digits + 0x0606060606060606) >> 4 & 0x0101010101010101;
    return __builtin_bswap64(digits + 0x3030303030303030 + letters * ('a' - '9' - 1));
}

/* " %16p" */
static inline char *put_pointer(char *out, uint64_t address)
{
    if (!address)
        return PUT(out, "            (nil)");
    int digits = 16 - __builtin_clzll(address) / 4;
    char *end = out + 1 + (digits > 14 ? digits + 2 : 16);
    uint64_t words[] = {eight_hex_digits((uint32_t)(address >> 32)),
                        eight_hex_digits((uint32_t)address)};
    memcpy(end - sizeof words, words, sizeof words);
    while (out < end - digits - 2)
        *out++ = ' ';
    memcpy(out, "0x", 2);
    return end;
}

/* " %14ld" */
static inline char *put_change(char *out, int64_t change)
{
    char text[32];
    size_t length = (size_t)(put_signed(text, change) - text),
           blanks = length < 14 ? 15 - length : 1;
    memset(out, ' ', 16);
    memcpy(out + blanks, text, 24);
    return out + blanks + length;
}

static char *put_block(Table *table, char *out, const Batch *batch, size_t at, Labels labels)
{
    out = put_change(put_pointer(out, (uint64_t)batch->address[at]), change_of(batch, at));
    if (!(out = put_label(table->draft, out, labels.spaces, batch->space[at])))
        return NULL;
    out = batch->kind[at] == KIND_ALLOCATE ? PUT(out, "Allocate   ") : PUT(out, "DeAllocate ");
    return put_label(table->draft, out, labels.stacks, batch->id[at]);
}

static char *put_entry(Table *table, char *out, int64_t visit, int64_t region, Labels labels)
{
    int64_t *larger = list_with_room(table->visits, table->visit_count, sizeof visit);
    if (!larger)
        return (char *)PyErr_NoMemory();
    (table->visits = larger)[table->visit_count++] = visit;
    out = put_label(table->draft, PUT(out, " PushRegion "), labels.regions, region - 1);
    return out ? PUT(out, " {\n") : NULL;
}

/* Kokkos' regions always nest. Those of threads and tasks need not, and are then named. */
static char *put_exit(Table *table, char *out, int64_t visit, int64_t region, Labels labels)
{
    size_t count = table->visit_count, after = count;
    while (after && table->visits[after - 1] != visit)
        after--;
    if (after) {
        memmove(&table->visits[after - 1], &table->visits[after], (count - after) * sizeof visit);
        table->visit_count--;
    }
    out = PUT(out, " } PopRegion ");
    if (!after || after < count)
        out = put_label(table->draft, out, labels.regions, region - 1);
    return out ? PUT(out, "\n") : NULL;
}

bool table_write_events(Table *table, const Batch *batch, Labels labels)
{
    const Batch columns = *batch;
    Millisecond latest = {0};
    for (size_t at = 0; at < columns.count; at++) {
        char *out = put_seconds(draft_end(table->draft), &latest, columns.time[at]);
        uint8_t kind = columns.kind[at];
        if (is_row(&columns, at))
            out = put_block(table, out, &columns, at, labels);
        else if (kind == KIND_REGION_ENTER)
            out = put_entry(table, out, columns.address[at], columns.id[at], labels);
        else if (kind == KIND_REGION_EXIT)
            out = put_exit(table, out, columns.address[at], columns.id[at], labels);
        else
            continue;
        if (!out)
            return false;
        draft_extend_to(table->draft, out);
    }
    return true;
}
