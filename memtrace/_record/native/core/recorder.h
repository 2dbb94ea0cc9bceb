/* A recorder writes one trace. Several can run at once; each sees every event from its start. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "clock.h"
#include "listeners.h"
#include "lock.h"
#include "rss.h"
#include "sink.h"
#include "table.h"

#define NAMED_TABLES 32

/* The level of Gpu, the sum of three spaces, is kept after those of the spaces. */
enum { GPU = SPACE_COUNT, LEVEL_COUNT };

typedef struct Visit Visit;
typedef struct Coarse Coarse;

/* What a recorder knows of the trace that it is writing. A forked child starts with none of it. */
typedef struct {
    uint64_t origin; /* the trace's time zero, on the monotonic clock */
    bool opened;
    bool used; /* something happened that is worth a file */
    int64_t live[LEVEL_COUNT], peak[LEVEL_COUNT];
    uint64_t rss;
    Coarse *coarse;     /* NULL until the trace passes max_size */
    Table blocks;       /* the live ones, by block_key; the id of each is its stack */
    Table known_stacks; /* their ids, by frames_key */
    Table named_tables[NAMED_TABLES];
} TraceState;

struct Recorder {
    PyObject_HEAD
    Recorder *next;
    unsigned spaces; /* a bit for each space that is traced */
    int depth;
    uint64_t max_size;
    bool copies, explain;
    char *notes; /* they open the trace, a forked child's too */
    size_t notes_length;
    Visit *visits; /* the regions that are open */
    Sink sink;
    TraceState state;
};

extern Recorder *_Atomic recorders;
/* A thread is paused while its allocations are memtrace's own, or an import's. */
extern _Atomic int pauses;
extern _Thread_local int own_pauses;
/* The monotonic time at which the lock was last taken for an event. */
extern _Atomic uint64_t event_time;

#define EACH_RECORDER(name) for (Recorder *name = recorders; name; name = name->next)

/* Takes the lock and reads the clock, in that order, so that times never run backwards. */
void recorders_begin_event(void);

/* Adds a note to each trace that does not have it yet. Takes the lock. */
void record_note(const char *note, size_t length);
/* Adds a warning to each trace, as record_warning in warnings.py does. `spaces` has the names,
   parted by blanks, of those whose figures it makes untrustworthy. Takes the lock. */
void record_warning(const char *code, const char *spaces, const char *text);

/* Needs the GIL, under which alone recorders start and finish. */
bool recorder_is_running(const Recorder *recorder);

/* The rest is called with the lock held. */

/* With a `static TableName name`, a file has a table of its own in each recorder. It is emptied
 * when that finishes, and in a forked child. */
typedef int TableName;
NOT_INLINE Table *recorder_table(Recorder *recorder, TableName *name);

RARE void recorder_open(Recorder *recorder);
RARE void recorder_raise_rss(Recorder *recorder, uint64_t rss);
void recorder_add_notes(Recorder *recorder, const char *notes, size_t length);
void recorder_emit_payload(Recorder *recorder, Kind kind, Fields fields, const void *bytes,
                           size_t length);

static inline bool thread_is_paused(void)
{
    return RARELY(pauses) &&
           own_pauses; /* the first spares a call to find the thread's own storage */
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

static inline void recorder_emit_rss(Recorder *recorder, uint64_t rss)
{
    if (RARELY(rss > recorder->state.rss))
        recorder_raise_rss(recorder, rss);
}
