/* The slots of a trace file, read a window at a time. */
#pragma once

#include "format.h"

#define WINDOW_SLOTS 1024
#define FAULT_BYTES 128

typedef struct {
    int descriptor;
    int error;           /* the errno of a read that failed */
    size_t first, count; /* the slots that the window shows */
    Event window[WINDOW_SLOTS];
} Slots;

/* False if this is no trace that can be read, and then `fault` says why. */
bool header_read(int descriptor, Header *header, char fault[static FAULT_BYTES]);
/* Whether the file's last slot is the end event. */
bool slots_have_end(int descriptor);

/* Moves the window to this slot. False past the end of the file. */
bool slots_move(Slots *slots, size_t number);

/* NULL past the end of the file. The pointer lasts until the next call. */
static inline const Event *slot_at(Slots *slots, size_t number)
{
    if (number - slots->first >= slots->count && !slots_move(slots, number))
        return NULL;
    return &slots->window[number - slots->first];
}

static inline bool slot_is_sound(const Event *slot)
{
    return slot->head && event_xor(*slot) == CHECK_VALUE;
}

static inline Kind slot_kind(const Event *slot)
{
    return (Kind)(slot->head % KIND_COUNT);
}
