/* Gives the regions of a .mem_events file the events that the recorder would have written.
 *
 * Only the innermost visit follows the levels, so a row costs the same at any depth. A visit that
 * ends hands what it saw to the one around it. */
#include "parser.h"

/* A space's level before it first moved, and the highest that it has had since. */
typedef struct {
    bool has_moved;
    int64_t base, highest;
} Use;

struct Visit {
    Visit *outer;
    uint32_t name;
    Py_ssize_t number; /* its line */
    Use *uses;         /* by space */
    int spaces;
};

/* Adds a use that came after those that the visit has. */
static bool add_use(Visit *visit, int space, Use later)
{
    if (space >= visit->spaces) {
        Use *uses = PyMem_Realloc(visit->uses, (size_t)(space + 1) * sizeof(Use));
        if (!uses)
            return PyErr_NoMemory();
        for (visit->uses = uses; visit->spaces <= space; visit->spaces++)
            uses[visit->spaces] = (Use){0};
    }
    Use *use = &visit->uses[space];
    if (use->has_moved)
        use->highest = Py_MAX(use->highest, later.highest);
    else
        *use = later;
    return true;
}

static bool hand_outwards(const Visit *visit)
{
    for (int space = 0; visit->outer && space < visit->spaces; space++)
        if (visit->uses[space].has_moved && !add_use(visit->outer, space, visit->uses[space]))
            return false;
    return true;
}

static bool emit_mark(Parser *parser, Kind kind, const Visit *visit)
{
    return emit(parser, (Record){.time = parser->time,
                                 .kind = kind,
                                 .id = visit->name,
                                 .address = visit->number,
                                 .rss = -1});
}

static bool emit_uses(Parser *parser, const Visit *visit)
{
    for (int space = 0; space < visit->spaces; space++) {
        Use use = visit->uses[space];
        Record record = {.time = parser->time,
                         .kind = KIND_REGION_USE,
                         .space = space,
                         .size = use.highest - use.base,
                         .id = visit->name,
                         .address = parser->levels[space] - use.base,
                         .rss = -1};
        if (use.has_moved && !emit(parser, record))
            return false;
    }
    return true;
}

static void unlink_visit(Visit **link)
{
    Visit *visit = *link;
    *link = visit->outer;
    PyMem_Free(visit->uses);
    PyMem_Free(visit);
}

bool visit_note(Parser *parser, int space, int64_t before)
{
    Use use = {true, before, Py_MAX(before, parser->levels[space])};
    return !parser->visit || add_use(parser->visit, space, use);
}

bool visit_enter(Parser *parser, Span name)
{
    uint32_t number = number_name(parser, &parser->regions, name);
    if (!number)
        return false;
    Visit *visit = PyMem_Malloc(sizeof(Visit));
    if (!visit)
        return PyErr_NoMemory();
    *visit = (Visit){.outer = parser->visit, .name = number, .number = parser->lines + 1};
    parser->visit = visit;
    return emit_mark(parser, KIND_REGION_ENTER, visit);
}

/* Ends the latest visit that has this name, or else the latest of all. */
bool visit_leave(Parser *parser, Span name)
{
    if (!parser->visit)
        return refuse(parser, "PopRegion without a PushRegion");
    uint64_t key = hash_bytes(name.start, (size_t)length_of(name));
    const Fields *named = length_of(name) ? table_find(&parser->regions.numbers, key) : NULL;
    Visit **link = &parser->visit;
    while (named && *link && (*link)->name != named->id)
        link = &(*link)->outer;
    if (!*link)
        link = &parser->visit;

    for (const Visit *visit = parser->visit; visit != (*link)->outer; visit = visit->outer)
        if (!hand_outwards(visit))
            return false;
    bool is_done = emit_uses(parser, *link) && emit_mark(parser, KIND_REGION_EXIT, *link);
    unlink_visit(link);
    return is_done;
}

/* Visits that the file ends within have their uses, but no end. */
bool visits_end(Parser *parser)
{
    for (; parser->visit; unlink_visit(&parser->visit))
        if (!hand_outwards(parser->visit) || !emit_uses(parser, parser->visit))
            return false;
    return true;
}

void visits_clear(Parser *parser)
{
    while (parser->visit)
        unlink_visit(&parser->visit);
}
