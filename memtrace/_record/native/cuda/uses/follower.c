#include "follower.h"

#include "core/coarse.h"
#include "core/stacks.h"

#define WORD 8
#define EARLY_USES 2 /* the first may only be the filling, as in zeros() */
#define TABLE_SAMPLE_BYTES (16 << 10)
#define MOST_TABLE_BYTES (1 << 20)
#define MOST_EXPOSED 1024
/* A kill leaves no time for writing, so a large block's last use is also written once it is idle.
 * That takes a quarter of its age, so that its events grow only with the logarithm of its age. */
#define LEAST_SWEPT_BYTES (1 << 20)
#define LEAST_IDLE (100 * MILLISECOND)
#define SWEEP_PAUSE_PER_BLOCK 5000 /* nanoseconds */

/* The bits of the size of a KIND_LAST_USE event. */
enum { ON_SIDE_STREAM = 1, ON_OTHER_DEVICE = 2 };

struct Block {
    Extent extent;                 /* first, so that an Extent of the index is its Block */
    Block *next_unwritten, **link; /* the link that points here is NULL outside the list */
    uint64_t born, used_at, last_call, uses;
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

static void emit(Follower *follower, Kind kind, const Block *block, uint64_t size, uint64_t time)
{
    Recorder *recorder = follower->recorder;
    uint32_t stack = kind == KIND_ESCAPE ? 0 : block->stack;
    Fields fields = {block->extent.start, size, stack, block->space, block->device};
    if (!coarse_check(recorder))
        sink_append(&recorder->sink, event_pack(kind, time - recorder->state.origin, fields));
}

static void write_last_use(Follower *follower, Block *block)
{
    if (!block->link)
        return;
    emit(follower, KIND_LAST_USE, block, block->other_queues, block->used_at);
    if ((*block->link = block->next_unwritten))
        block->next_unwritten->link = block->link;
    block->link = NULL;
}

static void forget(Follower *follower, Block *block)
{
    index_remove(&follower->index, &block->extent);
    free(block->pointers);
    free(block);
}

/* An escaped block is followed no further, and what it points to escapes with it. */
static void escape(Follower *follower, Block *block)
{
    write_last_use(follower, block);
    emit(follower, KIND_ESCAPE, block, 0, event_time);
    follower_scan(follower, block->pointers, block->pointer_bytes, KEEPS_ADDRESS);
    forget(follower, block);
}

static void escape_between(Follower *follower, uint64_t start, uint64_t end)
{
    for (Extent *extent; (extent = index_overlap(&follower->index, start, end));)
        escape(follower, (Block *)extent);
}

static void list_as_unwritten(Follower *follower, Block *block)
{
    if ((block->next_unwritten = follower->unwritten))
        block->next_unwritten->link = &block->next_unwritten;
    *(block->link = &follower->unwritten) = block;
}

RARE static void sweep(Follower *follower)
{
    follower->next_sweep = event_time + LEAST_IDLE;
    for (Block *block = follower->unwritten, *next; block; block = next) {
        next = block->next_unwritten;
        uint64_t idle = event_time - block->used_at;
        if (block->extent.end - block->extent.start >= LEAST_SWEPT_BYTES && idle >= LEAST_IDLE &&
            idle >= (event_time - block->born) / 4)
            write_last_use(follower, block);
        follower->next_sweep += SWEEP_PAUSE_PER_BLOCK;
    }
}

static void use(Follower *follower, Block *block, Access access)
{
    if (block->last_call == follower->calls)
        return;
    if (!follower->knows_stack) {
        follower->stack = stack_id(follower->recorder);
        follower->knows_stack = true;
        files_note(&follower->files, follower->recorder, follower->stack);
    }
    block->last_call = follower->calls;
    block->stack = follower->stack;
    block->used_at = event_time;
    block->other_queues |= (follower->queue.is_side_stream ? ON_SIDE_STREAM : 0) |
                           (follower->queue.device != block->device ? ON_OTHER_DEVICE : 0);
    if (++block->uses <= EARLY_USES || !block->link)
        emit(follower, KIND_FIRST_USE, block, block->uses, event_time);
    if (!block->link)
        list_as_unwritten(follower, block);
    if (RARELY(block->pointer_bytes)) {
        follower_scan(follower, block->pointers, block->pointer_bytes,
                      access == USES_TABLES ? USES : KEEPS_ADDRESS);
        if (access != USES_TABLES)
            block->pointer_bytes = 0;
    }
}

static Block *block_at(Follower *follower, const void *word)
{
    uint64_t address;
    memcpy(&address, word, WORD);
    return (Block *)index_find(&follower->index, address);
}

void follower_scan(Follower *follower, const void *bytes, size_t length, Access access)
{
    for (size_t offset = 0; offset + WORD <= length; offset += WORD) {
        Block *block = block_at(follower, (const char *)bytes + offset);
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
static bool make_table(Follower *follower, Block *table, const char *bytes, size_t length)
{
    for (size_t offset = 0; offset + WORD <= length; offset += WORD) {
        Block *block = block_at(follower, bytes + offset);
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
    Block *block = block_at(follower, &target);
    uint64_t count = rows.height * rows.depth;
    if (block && count == 1 && rows.width <= MOST_TABLE_BYTES &&
        make_table(follower, block, row_at(rows, 0), rows.width))
        return;
    for (uint64_t row = 0; row < count; row++)
        follower_scan(follower, row_at(rows, row), rows.width, KEEPS_ADDRESS);
}

void follower_describe(Follower *follower, uint64_t address, const void *bytes, size_t length)
{
    Block *block = block_at(follower, &address);
    for (size_t offset = 0; block && offset + WORD <= length; offset += WORD)
        if (block_at(follower, (const char *)bytes + offset) == block) {
            use(follower, block, USES);
            return;
        }
    if (block)
        escape(follower, block);
}

void follower_begin_call(Follower *follower, Queue queue)
{
    follower->calls++;
    follower->knows_stack = false;
    follower->queue = queue;
    if (RARELY(event_time >= follower->next_sweep))
        sweep(follower);
}

void follower_lose_sight(Follower *follower)
{
    if (follower->has_new_blocks)
        emit(follower, KIND_ESCAPE, &(Block){0}, 0, event_time);
    follower->has_new_blocks = false;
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
    EACH_FOLLOWER(follower)
    escape_between(follower, start, end);
    return has_room;
}

void follower_add_block(Follower *follower, const Fields *fields)
{
    uint64_t start = fields->address, end = start + fields->size;
    Block made = {.extent = {.start = start, .end = end},
                  .born = event_time,
                  .space = fields->space,
                  .device = fields->device};
    follower->has_new_blocks = true;
    files_note(&follower->files, follower->recorder, fields->id);
    /* A library's pool can lie within another library's block, whose uses are then not its own. */
    escape_between(follower, start, end);
    Block *block = is_exposed(start, end) ? NULL : malloc(sizeof made);
    if (block) {
        *block = made;
        index_add(&follower->index, &block->extent);
    } else {
        emit(follower, KIND_ESCAPE, &made, 0, event_time);
    }
}

void follower_remove_block(Follower *follower, const Fields *fields)
{
    Block *block = block_at(follower, &fields->address);
    if (block && block->extent.start == fields->address && block->space == fields->space) {
        write_last_use(follower, block);
        forget(follower, block);
    }
}

Follower *follower_of(const Recorder *recorder)
{
    EACH_FOLLOWER(follower)
    if (follower->recorder == recorder)
        return follower;
    return NULL;
}

Follower *follower_start(Recorder *recorder)
{
    Follower *follower = malloc(sizeof *follower);
    if (follower) {
        *follower = (Follower){.next = followers, .recorder = recorder};
        follower->since = recorder_time(recorder) / TIME_UNIT * TIME_UNIT;
        followers = follower;
    }
    return follower;
}

void follower_end(Follower *follower)
{
    if (followers == follower)
        followers = follower->next;
    EACH_FOLLOWER(other)
    if (other->next == follower)
        other->next = follower->next;
    while (follower->index.root)
        forget(follower, (Block *)follower->index.root);
    files_clear(&follower->files);
    free(follower);
}
