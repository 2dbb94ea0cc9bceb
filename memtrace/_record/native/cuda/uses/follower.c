#include "follower.h"

#include <search.h>

#include "core/coarse.h"
#include "core/stacks.h"
#include "core/text.h"
#include "cuda/libcuda.h"

#define WORD 8
#define MOST_PATH_BYTES 4096
#define EARLY_USES 2 /* the first may only be the filling, as in zeros() */
#define TABLE_SAMPLE_BYTES (16 << 10)
#define MOST_TABLE_BYTES (1 << 20)
#define MOST_EXPOSED 1024
/* A kill leaves no time to write last uses, so a large block's is also written once the block is
 * idle. It must be idle for a quarter of its age, so its events grow only logarithmically with that
 * age. */
#define LEAST_SWEPT_BYTES (1 << 20)
#define LEAST_IDLE (100 * MILLISECOND)
#define SWEEP_PAUSE_PER_BLOCK 5000 /* nanoseconds */

/* The bits of the size of a KIND_LAST_USE event. */
enum { ON_SIDE_STREAM = 1, ON_OTHER_DEVICE = 2 };

struct TrackedBlock {
    uint64_t start, end;
    TrackedBlock *next_unwritten, **link; /* the link that points here is NULL outside the list */
    uint64_t allocated_at, used_at, last_call, uses;
    uint32_t stack; /* of the last use */
    uint8_t space, device;
    uint8_t other_queues; /* that have used it: ON_SIDE_STREAM and ON_OTHER_DEVICE */
    bool is_in_table;
    /* A copy of an upload with pointers, which makes this block a table. No table is in a table. */
    void *pointers;
    size_t pointer_bytes;
};

Follower *_Atomic followers;

static struct {
    uint64_t start, end;
} exposed[MOST_EXPOSED];
static int exposed_count;

/* Blocks never overlap, so a search for a range finds a block that overlaps it. */
static int compare_ranges(const void *left, const void *right)
{
    const TrackedBlock *one = left, *other = right;
    return one->end <= other->start ? -1 : one->start >= other->end;
}

static TrackedBlock *block_between(Follower *follower, uint64_t start, uint64_t end)
{
    if (end <= follower->lowest || start >= follower->highest)
        return NULL;
    TrackedBlock **found =
        tfind(&(TrackedBlock){.start = start, .end = end}, &follower->blocks, compare_ranges);
    return found ? *found : NULL;
}

/* Adds the files of the calling thread's stack, which has this id, to the follower's list. */
static void note_files(Follower *follower, uint32_t stack)
{
    static Frame frames[DEPTH_LIMIT];
    static Text name;
    bool is_new;
    table_number(&follower->noted, (uint64_t)stack + 1, &is_new);
    for (int count = is_new ? frames_list(frames, follower->recorder->depth) : 0; count--;) {
        name.length = 0;
        text_add_string(&name, frames[count].code->co_filename, MOST_PATH_BYTES);
        name.bytes[name.length++] = '\0';
        table_number(&follower->noted, hash_bytes(name.bytes, name.length), &is_new);
        char *files =
            is_new ? realloc(follower->files, follower->files_length + name.length) : NULL;
        if (files) {
            memcpy(files + follower->files_length, name.bytes, name.length);
            follower->files = files;
            follower->files_length += name.length;
        }
    }
}

static void emit(Follower *follower, Kind kind, const TrackedBlock *block, uint64_t size,
                 uint64_t time)
{
    Recorder *recorder = follower->recorder;
    uint32_t stack = kind == KIND_ESCAPE ? 0 : block->stack;
    Fields fields = {block->start, size, stack, block->space, block->device};
    if (!coarse_check(recorder))
        sink_append(&recorder->sink, event_pack(kind, time - recorder->state.origin, fields));
}

static void write_last_use(Follower *follower, TrackedBlock *block)
{
    if (!block->link)
        return;
    emit(follower, KIND_LAST_USE, block, block->other_queues, block->used_at);
    if ((*block->link = block->next_unwritten))
        block->next_unwritten->link = block->link;
    block->link = NULL;
}

static void forget(Follower *follower, TrackedBlock *block)
{
    follower->operand_count = 0; /* it may be one of them */
    tdelete(block, &follower->blocks, compare_ranges);
    free(block->pointers);
    free(block);
}

static void follower_scan(Follower *follower, const void *bytes, size_t length, Access access);

/* An escaped block is followed no further, and what it points to escapes with it. */
static void escape(Follower *follower, TrackedBlock *block)
{
    write_last_use(follower, block);
    emit(follower, KIND_ESCAPE, block, 0, event_time);
    follower_scan(follower, block->pointers, block->pointer_bytes, KEEPS_ADDRESS);
    forget(follower, block);
}

static void escape_between(Follower *follower, uint64_t start, uint64_t end)
{
    for (TrackedBlock *block; (block = block_between(follower, start, end));)
        escape(follower, block);
}

static void list_as_unwritten(Follower *follower, TrackedBlock *block)
{
    if ((block->next_unwritten = follower->unwritten))
        block->next_unwritten->link = &block->next_unwritten;
    *(block->link = &follower->unwritten) = block;
}

RARE static void sweep(Follower *follower)
{
    follower->next_sweep = event_time + LEAST_IDLE;
    for (TrackedBlock *block = follower->unwritten, *next; block; block = next) {
        next = block->next_unwritten;
        uint64_t idle = event_time - block->used_at;
        if (block->end - block->start >= LEAST_SWEPT_BYTES && idle >= LEAST_IDLE &&
            idle >= (event_time - block->allocated_at) / 4)
            write_last_use(follower, block);
        follower->next_sweep += SWEEP_PAUSE_PER_BLOCK;
    }
}

static void use(Follower *follower, TrackedBlock *block, Access access)
{
    if (block->last_call == follower->calls)
        return;
    if (!follower->knows_stack) {
        follower->stack = stack_id(follower->recorder);
        follower->knows_stack = true;
        note_files(follower, follower->stack);
    }
    block->last_call = follower->calls;
    block->stack = follower->stack;
    block->used_at = event_time;
    block->other_queues |= (follower->queue.is_side_stream ? ON_SIDE_STREAM : 0) |
                           (follower->queue.device != block->device ? ON_OTHER_DEVICE : 0);
    if (++block->uses <= EARLY_USES || !block->link)
        emit(follower, KIND_FIRST_USE, block, block->uses, event_time);
    else if (follower->operand_count < MOST_OPERANDS)
        follower->operands[follower->operand_count++] = block;
    follower->fills_a_block |= block->uses == 1;
    while (follower->fills_a_block && follower->operand_count)
        emit(follower, KIND_OPERAND, follower->operands[--follower->operand_count], 0, event_time);
    if (!block->link)
        list_as_unwritten(follower, block);
    if (RARELY(block->pointer_bytes)) {
        follower_scan(follower, block->pointers, block->pointer_bytes,
                      access == USES_TABLES ? USES : KEEPS_ADDRESS);
        if (access != USES_TABLES)
            block->pointer_bytes = 0;
    }
}

static TrackedBlock *block_at(Follower *follower, const void *word)
{
    uint64_t address;
    memcpy(&address, word, WORD);
    return block_between(follower, address, address + 1);
}

static void follower_scan(Follower *follower, const void *bytes, size_t length, Access access)
{
    for (size_t offset = 0; offset + WORD <= length; offset += WORD) {
        TrackedBlock *block = block_at(follower, (const char *)bytes + offset);
        if (block && access == KEEPS_ADDRESS)
            escape(follower, block);
        else if (block)
            use(follower, block, access);
    }
}

static bool has_pointers(Follower *follower, const char *bytes, size_t length)
{
    for (size_t offset = 0; offset + WORD <= length; offset += WORD)
        if (block_at(follower, bytes + offset))
            return true;
    return false;
}

/* Makes the block a table, unless that would put a table into a table. */
static bool make_table(Follower *follower, TrackedBlock *table, const char *bytes, size_t length)
{
    for (size_t offset = 0; offset + WORD <= length; offset += WORD) {
        TrackedBlock *block = block_at(follower, bytes + offset);
        if (block && block->pointers)
            return false;
        if (block)
            block->is_in_table = true;
    }
    if (table->is_in_table || table->pointers || !(table->pointers = malloc(length)))
        return false;
    memcpy(table->pointers, bytes, table->pointer_bytes = length);
    return true;
}

/* Rows without gaps between them are one row, since a pointer may then lie across two. */
static Rows joined(Rows rows)
{
    if (rows.height == 1 || rows.pitch == rows.width)
        rows = (Rows){rows.start, rows.width * rows.height, rows.depth, 1, rows.layer_pitch, 0};
    if (rows.depth == 1 && rows.pitch == rows.width)
        rows = (Rows){rows.start, rows.width * rows.height, 1, 1, 0, 0};
    return rows;
}

static const char *row_at(Rows rows, uint64_t number)
{
    return (const char *)(rows.start + number / rows.height * rows.layer_pitch +
                          number % rows.height * rows.pitch);
}

static bool begins_with_pointers(Follower *follower, Rows rows)
{
    uint64_t left = rows.width < WORD ? 0 : TABLE_SAMPLE_BYTES;
    for (uint64_t row = 0; left && row < rows.height * rows.depth; row++) {
        uint64_t length = Py_MIN(rows.width, left);
        if (has_pointers(follower, row_at(rows, row), length))
            return true;
        left -= length;
    }
    return false;
}

void follower_upload(Follower *follower, uint64_t target, Rows rows, Access access)
{
    follower_scan(follower, &target, WORD, access);
    rows = joined(rows);
    if (access == USES && !begins_with_pointers(follower, rows))
        return;
    TrackedBlock *block = block_at(follower, &target);
    uint64_t count = rows.height * rows.depth;
    if (block && count == 1 && rows.width <= MOST_TABLE_BYTES &&
        make_table(follower, block, row_at(rows, 0), rows.width))
        return;
    for (uint64_t row = 0; row < count; row++)
        follower_scan(follower, row_at(rows, row), rows.width, KEEPS_ADDRESS);
}

void follower_describe(Follower *follower, uint64_t address, const void *bytes, size_t length)
{
    TrackedBlock *block = block_at(follower, &address);
    for (size_t offset = 0; block && offset + WORD <= length; offset += WORD)
        if (block_at(follower, (const char *)bytes + offset) == block) {
            use(follower, block, USES);
            return;
        }
    if (block)
        escape(follower, block);
}

CallEffect access_describe(DriverCall call, uint64_t stream)
{
    if (!stream && call.per_thread_stream)
        stream = STREAM_PER_THREAD;
    Queue queue = {(uint8_t)driver_current_device(), stream > STREAM_LEGACY};
    bool is_captured = queue.is_side_stream && driver_is_capturing(stream);
    return (CallEffect){queue, is_captured ? KEEPS_ADDRESS : USES};
}

CallEffect access_describe_hooked(DriverCall call)
{
    return access_describe(call, call_argument(call, call.hook->stream));
}

void access_begin(CallEffect effect)
{
    recorders_begin_event();
    EACH_FOLLOWER (follower) {
        follower->calls++;
        follower->knows_stack = follower->fills_a_block = false;
        follower->operand_count = 0;
        follower->queue = effect.queue;
        if (RARELY(event_time >= follower->next_sweep))
            sweep(follower);
    }
}

void access_scan(const void *bytes, size_t length, Access access)
{
    EACH_FOLLOWER (follower)
        follower_scan(follower, bytes, bytes ? length : 0, access);
}

void access_unreadable(DriverCall call)
{
    bool has_blocks = false;
    recorders_begin_event();
    EACH_FOLLOWER (follower) {
        has_blocks |= follower->blocks != NULL;
        if (follower->has_new_blocks) /* an escape without an address is that of all blocks */
            emit(follower, KIND_ESCAPE, &(TrackedBlock){0}, 0, event_time);
        follower->has_new_blocks = false;
    }
    recorders_unlock();
    if (has_blocks)
        record_warning(
            "call_unreadable", "",
            "Arrays that were live at a call of %s are not checked for being dead, unused or made "
            "early: memtrace cannot tell which of them that call reaches.",
            call.name);
}

void follower_flush(Follower *follower)
{
    while (follower->unwritten)
        write_last_use(follower, follower->unwritten);
}

static bool is_exposed(uint64_t start, uint64_t end)
{
    for (int index = 0; index < exposed_count; index++)
        if (exposed[index].start < end && start < exposed[index].end)
            return true;
    return false;
}

bool followers_expose(uint64_t start, uint64_t end)
{
    int index = 0; /* of a range that this one touches, and so can join */
    while (index < exposed_count && (exposed[index].end < start || end < exposed[index].start))
        index++;
    bool has_room = index < MOST_EXPOSED;
    if (!has_room) {
        index = 0;
        start = 0;
        end = UINT64_MAX;
    }
    bool is_new = index == exposed_count;
    exposed_count += is_new;
    exposed[index].start = is_new ? start : Py_MIN(start, exposed[index].start);
    exposed[index].end = Py_MAX(end, exposed[index].end);
    EACH_FOLLOWER (follower)
        escape_between(follower, start, end);
    return has_room;
}

void follower_add_block(Follower *follower, const Fields *fields)
{
    uint64_t start = fields->address, end = start + fields->size;
    TrackedBlock made = {.start = start,
                         .end = end,
                         .allocated_at = event_time,
                         .space = fields->space,
                         .device = fields->device};
    follower->has_new_blocks = true;
    note_files(follower, fields->id);
    /* A library's pool can lie within another library's block, whose uses are then not its own. */
    escape_between(follower, start, end);
    TrackedBlock *block = is_exposed(start, end) ? NULL : malloc(sizeof made);
    if (block)
        *block = made;
    if (block && tsearch(block, &follower->blocks, compare_ranges)) {
        follower->lowest = Py_MIN(follower->lowest, start);
        follower->highest = Py_MAX(follower->highest, end);
    } else {
        free(block);
        emit(follower, KIND_ESCAPE, &made, 0, event_time);
    }
}

void follower_remove_block(Follower *follower, const Fields *fields)
{
    TrackedBlock *block = block_at(follower, &fields->address);
    if (block && block->start == fields->address && block->space == fields->space) {
        write_last_use(follower, block);
        forget(follower, block);
    }
}

Follower *follower_of(const Recorder *recorder)
{
    EACH_FOLLOWER (follower)
        if (follower->recorder == recorder)
            return follower;
    return NULL;
}

Follower *follower_start(Recorder *recorder)
{
    Follower *follower = malloc(sizeof *follower);
    if (follower) {
        *follower = (Follower){.next = followers, .recorder = recorder, .lowest = UINT64_MAX};
        follower->since = recorder_time(recorder) / TIME_UNIT * TIME_UNIT;
        followers = follower;
    }
    return follower;
}

void follower_end(Follower *follower)
{
    if (followers == follower)
        followers = follower->next;
    EACH_FOLLOWER (other)
        if (other->next == follower)
            other->next = follower->next;
    for (TrackedBlock *block; (block = block_between(follower, 0, UINT64_MAX));)
        forget(follower, block);
    table_clear(&follower->noted);
    free(follower->files);
    free(follower);
}
