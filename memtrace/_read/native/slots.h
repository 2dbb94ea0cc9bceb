/* The decoder's input and output: the 24-byte slots of a trace file, and batches of events. */
#pragma once

#include <errno.h>
#include <unistd.h>

#include "format.h"

#define WINDOW_SLOTS 1024

/* Reads the slots of a file, a window at a time. */
typedef struct {
    int descriptor;
    int error;           /* the errno of a read that failed */
    size_t first, count; /* the slots that are in the window */
    Event window[WINDOW_SLOTS];
} SlotReader;

/* An event whose fields have been unpacked. */
typedef struct {
    int64_t time, size, id, address;
    uint8_t kind, space, device, partial;
} DecodedEvent;

/* Events as columns, like Events in events.py. */
typedef struct {
    size_t count;
    int64_t *time, *size, *id, *address;
    uint8_t *kind, *space, *device, *partial;
} Batch;

/* Moves the window to this slot. Returns false past the end of the file. */
static inline bool slots_move(SlotReader *slots, size_t number)
{
    off_t offset = (off_t)(number * sizeof(Event));
    ssize_t length;
    do
        length = pread(slots->descriptor, slots->window, sizeof slots->window, offset);
    while (length < 0 && errno == EINTR);
    if (length < 0)
        slots->error = errno;
    slots->first = number;
    slots->count = length < 0 ? 0 : (size_t)length / sizeof(Event);
    return slots->count > 0;
}

/* The slot with this number, or NULL past the end of the file. It is valid until the next call. */
static inline const Event *slot_at(SlotReader *slots, size_t number)
{
    if (number - slots->first >= slots->count && !slots_move(slots, number))
        return NULL;
    return &slots->window[number - slots->first];
}

/* Whether the slot was written completely, and its checksum is right. */
static inline bool slot_is_valid(const Event *slot)
{
    return slot->head && event_xor(*slot) == CHECK_VALUE;
}

/* The kind of the event in the slot. */
static inline Kind slot_kind(const Event *slot)
{
    return (Kind)(slot->head % KIND_COUNT);
}

/* Adds an event to a batch that has room for it. */
static inline void batch_append(Batch *batch, DecodedEvent event)
{
    size_t at = batch->count++;
    batch->time[at] = event.time;
    batch->size[at] = event.size;
    batch->id[at] = event.id;
    batch->address[at] = event.address;
    batch->kind[at] = event.kind;
    batch->space[at] = event.space;
    batch->device[at] = event.device;
    batch->partial[at] = event.partial;
}
