/* Events as columns: what the decoder fills and the writers print. Events in events.py is one. */
#pragma once

#include "format.h"

typedef struct {
    size_t count;
    int64_t *time, *size, *id, *address;
    uint8_t *kind, *space, *device, *partial;
} Batch;

/* One event of a batch. */
typedef struct {
    int64_t time, size, id, address;
    uint8_t kind, space, device, partial;
} Unpacked;

static inline void batch_append(Batch *batch, Unpacked event)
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
