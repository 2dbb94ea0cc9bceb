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

/* The blocks of a space and a device that have one description. */
typedef struct {
    Keeper keeper;
    Fields sum; /* of those that are not listed: their bytes, with their count as the address */
    uint32_t stack;
} Group;

static VECTOR(Group) groups;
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

static void describe(const Group *group)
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
    if (keeper->cycle && table_find(&cycles, path->text)->size > 1)
        ADD("several_cycles=1%c", 0);
    add_others(keeper);
}

static uint32_t group_of(const Fields *block, const Keeper *keeper)
{
    const Array *array = &keeper->array;
    uint64_t facts[] = {
        block->id | (uint64_t)block->space << 32 | (uint64_t)block->device << 40,
        path_number(keeper->path),
        hash_bytes(keeper->others.paths, keeper->others.count * sizeof(PathId)) + keeper->has_more,
        keeper->view_bytes << 1 | keeper->view_repeats,
        (uintptr_t)array->dtype ^ (uint64_t)array->bits << 48,
        hash_bytes(array->shape, array->dimensions * sizeof *array->shape),
    };
    Fields *known = scratch_entry(&group_numbers, hash_bytes(facts, sizeof facts));
    if (!known->id) {
        Fields sum = {.space = block->space, .device = block->device};
        known->id = 1 + PUSH(groups, (Group){*keeper, sum, block->id});
    }
    if (keeper->cycle) {
        Fields *alike = scratch_entry(&cycles, keeper->path.text);
        alike->size += alike->id != keeper->cycle;
        alike->id = keeper->cycle;
    }
    return known->id - 1;
}

static Loose group_blocks(Asking asking)
{
    Loose loose = {0};
    EACH (block, blocks) {
        Keeper keeper = keeper_of(block, asking);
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
static uint64_t write_groups(Recorder *recorder, Look reason)
{
    static TableName descriptions;
    size_t first = recorder->sink.next;
    EACH (group, groups) {
        describe(group);
        bool is_new;
        group->sum.id = table_number(recorder_table(recorder, &descriptions),
                                     hash_bytes(text.bytes, text.length), &is_new);
        if (is_new)
            recorder_emit_payload(recorder, KIND_DESCRIPTION, (Fields){.id = group->sum.id},
                                  text.bytes, text.length);
    }
    size_t left = reason == LOOK_PEAK ? MOST_LISTED_AT_PEAK : MOST_LISTED;
    int shortest = shortest_listed(&left);
    EACH (block, blocks) {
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
    recorder_emit(recorder, KIND_LOOK, (Fields){.id = reason});
    return (recorder->sink.next - first) * sizeof(Event);
}

static Loose look(Recorder *recorder, Look reason, Asking asking, const Loose *to_beat)
{
    keepers_list_blocks(recorder, recorder->spaces);
    search_heap(WHOLE_HEAP, asking.bytes);
    keepers_find();
    if (asking.bytes) {
        recorders_begin_event();
        asking.stack = stack_id(recorder);
        recorders_unlock();
    }
    Loose loose = group_blocks(asking);
    if (to_beat && loose.garbage > to_beat->garbage)
        return loose;

    Array wanted = reason == LOOK_FAILURE ? array_waiting_for(asking.bytes) : (Array){0};
    recorders_begin_event();
    if (wanted.dtype) {
        text.length = 0;
        add_array(&wanted);
        recorder_emit_payload(recorder, KIND_WANTED, (Fields){0}, text.bytes, text.length);
    }
    loose.written = write_groups(recorder, reason);
    recorders_unlock();
    return loose;
}

Loose look_and_write(Recorder *recorder, Look reason, Asking asking, const Loose *to_beat)
{
    int error = errno;
    static Loose loose;
    loose = (Loose){0};
    scratch_budget = recorder->explain || reason == LOOK_REQUEST ? UNLIMITED : MODEST;
    if (!setjmp(abandon_look))
        loose = look(recorder, reason, asking, to_beat);
    scratch_release();
    if (scratch_budget == OUTGROWN)
        record_gap("heap_scan_skipped", "",
                   "The program has millions of objects, so what keeps its arrays was not looked "
                   "for. MEMTRACE_EXPLAIN=1 does that, with about 50 bytes for each object.");
    errno = error;
    return loose;
}

static uint64_t look_at_space(Recorder *recorder, Space space)
{
    keepers_list_blocks(recorder, 1u << space);
    search_heap(NEARBY, false);
    keepers_find();
    if (!keepers_are_complete())
        return 0;
    group_blocks((Asking){0});
    recorders_begin_event();
    uint64_t written = write_groups(recorder, LOOK_PEAK);
    recorders_unlock();
    return written;
}

uint64_t look_nearby(Recorder *recorder, Space space)
{
    int error = errno;
    static uint64_t written;
    written = 0;
    scratch_budget = UNLIMITED;
    if (!setjmp(abandon_look))
        written = look_at_space(recorder, space);
    scratch_release();
    errno = error;
    return written;
}
