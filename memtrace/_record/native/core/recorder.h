/* A recorder writes one trace. Several can run at once; each sees every event from its start on.
 *
 * One lock guards all of them, since NumPy and CUPTI also call without the GIL. Whoever holds it
 * must wait for neither the GIL nor CUDA, and so calls no Python code and no allocator of NumPy's
 * or CuPy's. */
#pragma once

#include <Python.h>

#include "clock.h"
#include "sink.h"
#include "table.h"

typedef struct Span Span;
typedef struct Coarse Coarse;

/* What a forked child must not inherit. */
typedef struct {
    uint64_t origin; /* the trace's time zero, on the monotonic clock */
    bool opened;
    bool used; /* something happened that is worth a file */
    int64_t level[LEDGER_COUNT][SPACE_COUNT];
    int64_t peak[SPACE_COUNT];
    uint64_t rss;
    Coarse *coarse; /* NULL until the trace passes max_size */
    bool described[DEVICE_COUNT];
    Table blocks;         /* live, by the address of their owner */
    Table library_blocks; /* live, by the driver's pointer or handle */
    Table known_stacks;   /* ids by frames_key: a cache in front of the next table */
    Table stacks;         /* ids by the hash of their content, as are the next two */
    Table frames;
    Table region_names;
    Table copies;   /* issued and not yet timed, by correlation id */
    Table launches; /* calls whose copies only CUPTI can describe, likewise */
} Progress;

typedef struct Recorder {
    PyObject_HEAD
    struct Recorder *next;
    unsigned spaces; /* a bit for each space that is traced */
    int depth;
    uint64_t max_size;
    bool copies;
    PyObject *notes; /* bytes that open the trace, a forked child's too */
    Span *spans;     /* the regions that are open */
    Sink sink;
    Progress state;
} Recorder;

extern Recorder *_Atomic recorders;
/* A thread is paused while its allocations are memtrace's own, or an import's. */
extern _Atomic int pauses;
extern _Thread_local int own_pauses;
/* The monotonic time at which the lock was last taken for an event. */
extern _Atomic uint64_t event_time;

#define EACH_RECORDER(name) for (Recorder *name = recorders; name; name = name->next)

void recorders_lock(void);
void recorders_unlock(void);
/* Takes the lock and reads the clock, in that order, so that times never run backwards. */
void recorders_begin_event(void);

/* These take the lock. A key is whatever identifies the block when it is freed. */
void record_allocation(Ledger ledger, uint64_t key, const Fields *block);
void record_free(Ledger ledger, uint64_t key);
/* A free and an allocation of live memory, with no event between them. */
void record_replacement(uint64_t old_key, uint64_t key, const Fields *block);
void rekey_block(uint64_t old_key, uint64_t key);
RARE void record_failure(Space space, int device, uint64_t size, uint64_t pool_limit);
void record_note(const char *note, size_t length);

/* Needs the GIL, under which alone recorders start and finish. */
bool recorder_is_running(const Recorder *recorder);

/* The rest is called with the lock held. */
void recorder_start(Recorder *recorder);
void recorder_finish(Recorder *recorder);
RARE void recorder_open(Recorder *recorder);
void recorder_account(Recorder *recorder, Ledger ledger, bool giving_back, const Fields *block);
void recorder_emit_payload(Recorder *recorder, Kind kind, Fields fields, const void *bytes,
                           size_t length);

static inline bool thread_is_paused(void)
{
    return pauses && own_pauses; /* the first spares a call to find the thread's own storage */
}

static inline bool recorder_traces(const Recorder *recorder, Space space)
{
    return recorder->spaces >> space & 1;
}

static inline uint64_t recorder_time(const Recorder *recorder)
{
    return event_time - recorder->state.origin;
}

static inline void recorder_emit(Recorder *recorder, Kind kind, Fields fields)
{
    if (!recorder->state.opened)
        recorder_open(recorder);
    sink_append(&recorder->sink, event_pack(kind, recorder_time(recorder), fields));
}
