#include "segments.h"

#define STREAM_NUMBERS 65536

static Table owned, borrowed, totals, streams;
static uint64_t on_device[DEVICE_COUNT], in_space[SPACE_COUNT];

RARE static void account(Fields segment, bool releasing)
{
    uint64_t change = releasing ? -segment.size : segment.size;
    in_space[segment.space] += change;
    if (segment.space == CUDA)
        on_device[segment.device] += change;
    /* A recorder that has no file yet is introduced to all segments when it makes one. */
    EACH_RECORDER (recorder)
        if (recorder->state.opened && recorder_traces(recorder, segment.space))
            recorder_account(recorder, RESERVED, releasing, &segment);
}

static void add(Table *table, uint64_t key, Fields segment)
{
    recorders_begin_event();
    Fields *remembered = table_insert(table, key);
    if (remembered) {
        if (remembered->size)
            account(*remembered, true);
        *remembered = segment;
        account(segment, false);
    }
    recorders_unlock();
}

void segment_reserve(uint64_t key, Fields segment)
{
    add(&owned, key, segment);
}

void segment_borrow(uint64_t key, Fields block)
{
    add(&borrowed, key, block);
}

bool segment_is_borrowed(uint64_t key)
{
    return table_find(&borrowed, key) != NULL;
}

bool segment_release(uint64_t key)
{
    Table *table = segment_is_borrowed(key) ? &borrowed : &owned;
    if (!table_find(table, key))
        return false;
    Fields segment;
    recorders_begin_event();
    table_remove(table, key, &segment);
    account(segment, true);
    recorders_unlock();
    return true;
}

bool segments_contain(uint64_t address)
{
    for (size_t index = 0; owned.count && index < owned.capacity; index++) {
        const Entry *entry = &owned.entries[index];
        if (entry->key && address - entry->value.address < entry->value.size)
            return true;
    }
    return false;
}

uint32_t segment_stream_number(uint64_t stream)
{
    bool is_new;
    return table_number(&streams, stream + 1, &is_new) % STREAM_NUMBERS;
}

uint64_t segments_on_device(int device)
{
    return on_device[device];
}

static uint64_t total_key(Total total, Space space, int device)
{
    return (uint64_t)device << 16 | (uint64_t)space << 8 | total;
}

uint64_t segments_total(Total total, Space space, int device)
{
    Fields *remembered = table_find(&totals, total_key(total, space, device));
    return remembered ? remembered->size : 0;
}

void segments_set_total(Total total, Space space, int device, uint64_t size)
{
    uint64_t before = segments_total(total, space, device);
    if (size == before)
        return;
    recorders_begin_event();
    Fields *remembered = table_insert(&totals, total_key(total, space, device));
    if (remembered) {
        Fields change = *remembered = (Fields){.size = size, .space = space, .device = device};
        change.size = size > before ? size - before : before - size;
        account(change, size < before);
    }
    recorders_unlock();
}

void segments_introduce(Recorder *recorder)
{
    const Table *tables[] = {&owned, &borrowed, &totals};
    for (size_t which = 0; which < sizeof tables / sizeof *tables; which++) {
        for (size_t index = 0; index < tables[which]->capacity; index++) {
            const Entry *entry = &tables[which]->entries[index];
            if (entry->key && entry->value.size && recorder_traces(recorder, entry->value.space))
                recorder_account(recorder, RESERVED, false, &entry->value);
        }
    }
}

uint64_t segments_in_space(Space space)
{
    return in_space[space];
}

void segments_forget(void)
{
    table_clear(&owned);
    table_clear(&borrowed);
    table_clear(&totals);
    memset(on_device, 0, sizeof on_device);
    memset(in_space, 0, sizeof in_space);
}
