#include "report.h"

#include "core/coarse.h"
#include "core/stacks.h"
#include "search.h"

/* Only the largest blocks are listed one by one; the rest are summed. A look near a peak lists
 * more, since the reader must take from it the blocks that are freed before the peak. */
#define ALWAYS_LISTED (1 << 20)
#define MOST_LISTED 4096
#define MOST_LISTED_AT_PEAK 65536
#define NAME_BYTES 250
#define FILE_BYTES 1024

/* A piece of `payloads`. */
typedef struct {
    size_t start, length;
} Payload;

/* The blocks of a space and a device that have one description. */
typedef struct {
    Keeper keeper;
    Fields sum; /* of those that are not listed: their bytes, with their count as the address */
    uint32_t stack;
    Payload description;
} Group;

/* One scan: what is asked of it, and what it found. */
typedef struct {
    ScanReason reason;
    Extent extent;
    Asking asking;
    const Loose *to_beat;
    bool is_worth_writing;
    Loose loose;
    Payload wanted; /* the array that a failure asked for; empty if that is not known */
} Scan;

static VECTOR(Group) groups;
static VECTOR(char) payloads;
static Table group_numbers;
static Table cycles; /* by name: the last one seen, and in `size` how often that has changed */
static Text text;

static const char *const cause_names[] = {
    [CAUSE_UNKNOWN] = "unknown", [CAUSE_TEMPORARY] = "temporary", [CAUSE_VARIABLE] = "variable",
    [CAUSE_VIEW] = "view",       [CAUSE_CLOSURE] = "closure",     [CAUSE_EXCEPTION] = "exception",
    [CAUSE_CACHE] = "cache",     [CAUSE_GARBAGE] = "garbage",
};

#define ADD(...) (text.length += (size_t)sprintf(text.bytes + text.length, __VA_ARGS__))
#define END_KEY() (text.bytes[text.length++] = '\0')

static void add_array(const Array *array)
{
    if (!array->dtype)
        return;
    ADD("shape=");
    for (int axis = 0; axis < Py_MIN(array->dimensions, 64); axis++)
        ADD(axis ? ",%" PRId64 : "%" PRId64, array->shape[axis]);
    END_KEY();
    ADD("dtype=%.60s%.0u", array->dtype, array->bits);
    END_KEY();
}

static void add_string(const char *before, PyObject *string, size_t most)
{
    ADD("%s", before);
    if (string)
        text_add_string(&text, string, most);
}

static void add_others(const Keeper *keeper)
{
    bool has_more = keeper->has_more;
    for (int at = 0; at < keeper->others.count; at++) {
        if (text.length + WORDS_BYTES + NAME_BYTES + FILE_BYTES + 32 > sizeof text.bytes) {
            has_more = true;
            break;
        }
        Path path = path_get(keeper->others.paths[at]);
        ADD("also=");
        words_write(path.text, &text);
        add_string("\t", path.function, NAME_BYTES);
        add_string("\t", path.file, FILE_BYTES);
        END_KEY();
    }
    if (has_more) {
        ADD("also=?");
        END_KEY();
    }
}

/* Moves the text into `payloads`. */
static Payload keep_text(void)
{
    if (!HAS_ROOM(payloads, text.length + 1))
        abandon_scan();
    Payload payload = {payloads.count, text.length};
    memcpy(payloads.items + payloads.count, text.bytes, text.length);
    payloads.count += text.length;
    return payload;
}

static Payload describe(const Group *group)
{
    const Keeper *keeper = &group->keeper;
    const Path *path = &keeper->path;
    text.length = 0;
    ADD("stack=%u%ccause=%s%c", group->stack, 0, cause_names[path->cause], 0);
    if (path->text) {
        ADD("path=");
        words_write(path->text, &text);
        END_KEY();
    }
    if (path->text && path->file) {
        add_string("file=", path->file, FILE_BYTES);
        END_KEY();
    }
    if (path->text && path->function) {
        add_string("function=", path->function, NAME_BYTES);
        END_KEY();
    }
    add_array(&keeper->array);
    if (path->cause == CAUSE_VIEW || keeper->view_bytes)
        ADD("view_bytes=%" PRIu64 "%c", keeper->view_bytes, 0);
    if (keeper->view_repeats)
        ADD("view_repeats=1%c", 0);
    if (keeper->has_weak_references)
        ADD("weak_references=1%c", 0);
    if (keeper->cycle && table_find(&cycles, path->text)->size > 1)
        ADD("several_cycles=1%c", 0);
    add_others(keeper);
    return keep_text();
}

static uint32_t group_of(const Fields *block, const Keeper *keeper)
{
    const Array *array = &keeper->array;
    uint64_t facts[] = {
        block->id | (uint64_t)block->space << 32 | (uint64_t)block->device << 40,
        path_number(keeper->path),
        hash_bytes(keeper->others.paths, keeper->others.count * sizeof(PathId)) + keeper->has_more,
        keeper->view_bytes << 2 | keeper->has_weak_references << 1 | keeper->view_repeats,
        (uintptr_t)array->dtype ^ (uint64_t)array->bits << 48,
        hash_bytes(array->shape, array->dimensions * sizeof *array->shape),
    };
    Fields *known = scratch_entry(&group_numbers, hash_bytes(facts, sizeof facts));
    if (!known->id) {
        Fields sum = {.space = block->space, .device = block->device};
        known->id = 1 + PUSH(groups, (Group){*keeper, sum, .stack = block->id});
    }
    if (keeper->cycle) {
        Fields *alike = scratch_entry(&cycles, keeper->path.text);
        alike->size += alike->id != keeper->cycle;
        alike->id = keeper->cycle;
    }
    return known->id - 1;
}

/* Without the libraries' objects, a block may seem to have no keeper, or only views. */
static bool needs_whole_heap(const Keeper *keeper)
{
    return !keeper->path.text || (keeper->view_bytes && keeper->has_more);
}

static Loose group_blocks(Asking asking)
{
    Loose loose = {0};
    EACH (block, blocks) {
        Keeper keeper = keeper_of(block, asking);
        block->is_left_out = graph_extent == OWN_OBJECTS && needs_whole_heap(&keeper);
        if (block->is_left_out)
            continue;
        block->description = group_of(&block->fields, &keeper);
        if (keeper.path.cause == CAUSE_TEMPORARY)
            loose.temporary[block->fields.space] += block->fields.size;
        loose.garbage += keeper.path.cause == CAUSE_GARBAGE ? block->fields.size : 0;
    }
    return loose;
}

/* Blocks are listed by the bit length of their size. This finds the shortest that is, and how many
 * blocks of that length are. */
static int shortest_listed(size_t *most)
{
    size_t counts[65] = {0};
    EACH (block, blocks)
        counts[64 - __builtin_clzll(block->fields.size)]++;
    int length = 64;
    for (; length > 0 && counts[length] <= *most; length--)
        *most -= counts[length];
    return length;
}

/* Gives the bytes that they take in the trace. */
static uint64_t write_groups(Recorder *recorder, ScanReason reason)
{
    static TableName descriptions;
    size_t first = recorder->sink.next;
    EACH (group, groups) {
        const char *bytes = payloads.items + group->description.start;
        size_t length = group->description.length;
        bool is_new;
        group->sum.id = table_number(recorder_table(recorder, &descriptions),
                                     hash_bytes(bytes, length), &is_new);
        if (is_new)
            recorder_emit_payload(recorder, KIND_DESCRIPTION, (Fields){.id = group->sum.id}, bytes,
                                  length);
    }
    size_t left = reason == SCAN_PEAK ? MOST_LISTED_AT_PEAK : MOST_LISTED;
    int shortest = shortest_listed(&left);
    EACH (block, blocks) {
        if (block->is_left_out)
            continue;
        Fields *sum = &groups.items[block->description].sum, fields = block->fields;
        const Fields *live = table_find(&recorder->state.blocks, block->key);
        if (!sum->id || !live || live->size != fields.size || live->id != fields.id)
            continue; /* a thread without the GIL has freed it meanwhile */
        int length = 64 - __builtin_clzll(fields.size);
        bool is_listed =
            fields.size >= ALWAYS_LISTED || length > shortest || (length == shortest && left);
        left -= length == shortest && left;
        fields.id = sum->id;
        if (is_listed && !recorder->state.coarse) {
            recorder_emit(recorder, KIND_KEPT, fields);
        } else {
            sum->size += fields.size;
            sum->address++;
        }
    }
    EACH (group, groups)
        if (group->sum.address)
            recorder_emit(recorder, KIND_KEPT_SUM, group->sum);
    recorder_emit(recorder, KIND_SCAN, (Fields){.id = reason});
    return (recorder->sink.next - first) * sizeof(Event);
}

/* All that reads the program's objects. It runs under the guard, and so must take no lock. */
static void examine_heap(void *context)
{
    Scan *scan = context;
    search_heap(scan->extent, scan->asking.bytes);
    keepers_find();
    if (scan->extent == NEARBY && !keepers_are_complete())
        return;
    scan->loose = group_blocks(scan->asking);
    if (scan->to_beat && scan->loose.garbage > scan->to_beat->garbage)
        return;
    EACH (group, groups)
        group->description = describe(group);
    if (scan->reason == SCAN_FAILURE) {
        Array wanted = array_waiting_for(scan->asking.bytes);
        text.length = 0;
        add_array(&wanted);
        scan->wanted = keep_text();
    }
    scan->is_worth_writing = true;
}

static Loose scan_and_write(Recorder *recorder, unsigned spaces, Scan scan)
{
    int error = errno;
    if (scan.asking.bytes) {
        recorders_begin_event();
        scan.asking.stack = stack_id(recorder);
        recorders_unlock();
    }
    scratch_begin(!recorder->explain && scan.reason != SCAN_REQUEST);
    ScanOutcome outcome =
        keepers_list_blocks(recorder, spaces) ? guard_run(examine_heap, &scan) : SCAN_ABANDONED;
    if (scan.is_worth_writing) {
        recorders_begin_event();
        if (scan.wanted.length)
            recorder_emit_payload(recorder, KIND_WANTED, (Fields){0},
                                  payloads.items + scan.wanted.start, scan.wanted.length);
        scan.loose.written = write_groups(recorder, scan.reason);
        recorders_unlock();
    }
    scratch_release();

    if (outcome == SCAN_CRASHED)
        record_warning("heap_scan_failed", "",
                       "A heap scan met an object that it could not read and was dropped, so some "
                       "keepers are not named. The program and all sizes are unaffected.");
    errno = error;
    return scan.loose;
}

Loose look_and_write(Recorder *recorder, ScanReason reason, Asking asking, const Loose *to_beat)
{
    Scan scan = {reason, WHOLE_HEAP, asking, .to_beat = to_beat};
    Loose loose = scan_and_write(recorder, recorder->spaces, scan);
    if (!scratch_was_refused())
        return loose;
    record_warning(
        "heap_scan_skipped", "",
        "The program has too many objects to scan them all in 32 MiB, so some keepers are "
        "not named. MEMTRACE_EXPLAIN=1 lets the scan take what it needs.");
    scan.extent = OWN_OBJECTS;
    return scan_and_write(recorder, recorder->spaces, scan);
}

uint64_t look_nearby(Recorder *recorder, Space space)
{
    return scan_and_write(recorder, 1u << space, (Scan){SCAN_PEAK, .extent = NEARBY}).written;
}
