/* Appends events to the trace through a sliding shared mapping, which outlives a killed process. */
#pragma once

#include "base/hints.h"
#include "file.h"
#include "format.h"

/* The writing end of one trace file. A slot is the place of one 24-byte event. */
typedef struct {
    File file;
    Event *window; /* slots [first, end) of the file; NULL where it cannot be mapped */
    size_t first;
    size_t next;
    size_t end;
    bool stopped; /* by an error, which has been reported */
} Sink;

/* Creates the file and writes its header. On an error, it calls sink_stop. */
void sink_open(Sink *sink);
/* Stops recording, notes the errno in the header, and tells the user. */
RARE void sink_stop(Sink *sink, int error);
/* Cuts the unused slots off the file, and closes it. */
void sink_close(Sink *sink);
/* Unmaps and closes the parent's file without changing it, in a forked child. */
void sink_abandon(Sink *sink);

/* Makes the file longer and moves the window. Returns false if recording has stopped. */
RARE bool sink_extend(Sink *sink);
/* Writes a slot outside the window, with pwrite(). */
RARE void sink_write_unmapped(Sink *sink, size_t slot, Event event);

/* Writes a slot. The head goes last, so that a reader never sees half an event. */
ALWAYS_INLINE void sink_write(Sink *sink, size_t slot, Event event)
{
    if (RARELY(!sink->window || slot < sink->first)) {
        sink_write_unmapped(sink, slot, event);
        return;
    }
    Event *target = &sink->window[slot - sink->first];
    __builtin_prefetch((void *)((uintptr_t)target + 256), 1);
    target->body = event.body;
    __atomic_store_n(&target->tail, event.tail, __ATOMIC_RELAXED);
    __atomic_store_n(&target->head, event.head, __ATOMIC_RELEASE);
}

/* Writes the next free slot. */
ALWAYS_INLINE void sink_append(Sink *sink, Event event)
{
    /* One slot always stays empty: a file that ends without one was cut short. */
    if (sink->next + 1 < sink->end || sink_extend(sink))
        sink_write(sink, sink->next++, event);
}

/* Appends the bytes, then the event that owns them, with their length as its size. */
void sink_append_payload(Sink *sink, Kind kind, uint64_t time, Fields fields, const void *bytes,
                         size_t length);
