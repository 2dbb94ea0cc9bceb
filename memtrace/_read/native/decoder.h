/* Decodes traces, for both versions of the format. */
#pragma once

#include "interval.h"

/* Receives each note and definition, with its secrets masked, before any event that refers to it.
 * Returns false to stop the decoder. */
typedef bool (*TakePayload)(void *context, Kind kind, const char *bytes, size_t length);

/* The state of one pass over a trace. Set the first 4 fields, and leave the others zero. */
typedef struct {
    uint32_t version;
    uint32_t space_count;     /* events of later spaces, from a newer memtrace, are skipped */
    TakePayload take_payload; /* may be NULL */
    void *context;

    size_t taken; /* how many slots after the header have been decoded */
    bool ended, is_coarse;
    int64_t duration, coarse_from;
    uint32_t defined[KIND_COUNT]; /* how many frames, stacks and so on */
    char *payload;                /* the pieces since the last event */
    size_t payload_length;
    Interval interval;
    bool is_flushed; /* the file has no more for now, but the interval's events may be left */
} Decoder;

/* Fills the batch with up to `capacity` events from the slots before number `end`. It stops at the
 * first slot that is empty or invalid. A batch that is not full is the last for now, and a
 * later call continues from there. Returns 0 or an errno. */
int decoder_read(Decoder *decoder, int descriptor, size_t end, Batch *batch, size_t capacity);
/* Frees what the decoder has allocated. */
void decoder_free(Decoder *decoder);
