#include "codes.h"

#include "base/lock.h"
#include "base/table.h"

#define DEATHS_REMEMBERED 64
#define MARK_SPACING 256 /* instructions */
#define MOST_MARKS 16384

uint64_t code_deaths;

static uint64_t latest_deaths[DEATHS_REMEMBERED];
static HashTable numbers; /* in `size`, by the code's address */
static destructor original_dealloc;

static void code_dealloc(PyObject *code)
{
    Fields dead;
    recorders_lock();
    if (table_remove(&numbers, (uintptr_t)code, &dead))
        latest_deaths[code_deaths++ % DEATHS_REMEMBERED] = dead.size;
    recorders_unlock();
    original_dealloc(code);
}

void codes_watch(void)
{
    if (!original_dealloc) {
        original_dealloc = PyCode_Type.tp_dealloc;
        PyCode_Type.tp_dealloc = code_dealloc;
    }
}

uint64_t code_number(PyCodeObject *code)
{
    static uint64_t count;
    Fields *number = table_insert(&numbers, (uintptr_t)code);
    if (number && !number->size)
        number->size = ++count;
    return number ? number->size : 0;
}

bool codes_survive(uint64_t highest_number, uint64_t since_deaths)
{
    if (code_deaths - since_deaths > DEATHS_REMEMBERED)
        return false;
    for (uint64_t death = since_deaths; death < code_deaths; death++)
        if (latest_deaths[death % DEATHS_REMEMBERED] <= highest_number)
            return false;
    return true;
}

/* PyCode_Addr2Location parses a code object's location table from its start at each call, which
 * takes quadratic time for a long module. So we parse the table here, and cache positions (marks)
 * to resume from. CPython's InternalDocs/code_objects.md has the format, which is the same from
 * 3.11 to 3.15. */

enum { ONE_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14, NO_LOCATION = 15 };

/* A place between two entries of the table. */
typedef struct {
    const uint8_t *at, *end;
    int instruction, line;
} Cursor;

static int next_byte(Cursor *cursor)
{
    return cursor->at < cursor->end ? *cursor->at++ : 0;
}

static int next_number(Cursor *cursor)
{
    unsigned number = 0, byte = 64;
    for (int shift = 0; byte & 64 && shift < 32; shift += 6)
        number |= ((byte = (unsigned)next_byte(cursor)) & 63) << shift;
    return (int)(number & INT_MAX);
}

static Position next_entry(Cursor *cursor)
{
    int first = next_byte(cursor), form = first >> 3 & 15;
    cursor->instruction += (first & 7) + 1;
    Position position = {0, -1, -1};
    if (form == NO_LOCATION)
        return position;
    if (form < ONE_LINE) {
        int columns = next_byte(cursor);
        position.start = form * 8 + (columns >> 4 & 7);
        position.end = position.start + (columns & 15);
    } else if (form < NO_COLUMNS) {
        cursor->line += form - ONE_LINE;
        position.start = next_byte(cursor);
        position.end = next_byte(cursor);
    } else {
        int step = next_number(cursor);
        cursor->line += step & 1 ? -(step >> 1) : step >> 1;
    }
    if (form == LONG_FORM) {
        bool ends_later = next_number(cursor);
        position.start = next_number(cursor) - 1;
        position.end = next_number(cursor) - 1;
        position.end = ends_later ? 0 : position.end;
    }
    position.line = cursor->line;
    return position;
}

Position code_position(Frame frame)
{
    static HashTable
        marks; /* the cursor before each instruction that is a multiple of MARK_SPACING */
    if (marks.count >= MOST_MARKS)
        table_clear(&marks);
    uint64_t number = code_number(frame.code);
    const uint8_t *table = (const uint8_t *)PyBytes_AS_STRING(frame.code->co_linetable);
    Cursor cursor = {table, table + PyBytes_GET_SIZE(frame.code->co_linetable), 0,
                     frame.code->co_firstlineno};
    int mark = frame.instruction / MARK_SPACING;
    const Fields *found = NULL;
    while (mark > 0 && !(found = table_find(&marks, number << 24 | (uint64_t)mark)))
        mark--;
    if (found)
        cursor = (Cursor){table + found->address, cursor.end, (int)found->size, (int)found->id};

    Position position = {0};
    while (cursor.at < cursor.end && cursor.instruction <= frame.instruction) {
        Cursor before = cursor;
        position = next_entry(&cursor);
        Fields *left = number && cursor.instruction > (mark + 1) * MARK_SPACING
                           ? table_insert(&marks, number << 24 | (uint64_t)++mark)
                           : NULL;
        if (left)
            *left = (Fields){.address = (uint64_t)(before.at - table),
                             .size = (uint64_t)before.instruction,
                             .id = (uint32_t)before.line};
    }
    bool is_known = position.line > 0 && cursor.instruction > frame.instruction;
    return is_known ? position : (Position){frame.code->co_firstlineno, -1, -1};
}
