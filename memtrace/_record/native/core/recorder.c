#include "recorder.h"

#include <stdatomic.h>

#include "masking.h"

Recorder *_Atomic recorders;
_Atomic int pauses;
_Thread_local int own_pauses;
_Atomic uint64_t event_time;

void recorders_begin_event(void)
{
    recorders_lock();
    atomic_store_explicit(&event_time, monotonic_time(), memory_order_relaxed);
}

void recorder_emit_payload(Recorder *recorder, Kind kind, Fields fields, const void *bytes,
                           size_t length)
{
    if (!recorder->state.opened)
        recorder_open(recorder);
    if (length && payload_needs_masking(kind)) {
        static char masked[MOST_PAYLOAD_BYTES]; /* only the pages in use take memory */
        length = Py_MIN(length, sizeof masked);
        bytes = memcpy(masked, bytes, length);
        length = mask_payload(kind, masked, length);
    }
    sink_append_payload(&recorder->sink, kind, recorder_time(recorder), fields, bytes, length);
}

void recorder_raise_rss(Recorder *recorder, uint64_t rss)
{
    recorder->state.rss = rss;
    recorder_emit(recorder, KIND_RSS, (Fields){.address = rss});
}

void recorder_open(Recorder *recorder)
{
    recorder->state.opened = true;
    sink_open(&recorder->sink);

    char host[HOST_NAME_MAX + 1] = "", note[HOST_NAME_MAX + 128];
    gethostname(host, sizeof host - 1);
    uint64_t start = read_clock(CLOCK_REALTIME) - (monotonic_time() - recorder->state.origin);
    int length = snprintf(note, sizeof note, "host=%s%cpid=%d%cparent=%d%cstart=%" PRIu64 "%c",
                          host, 0, (int)getpid(), 0, (int)getppid(), 0, start, 0);
    recorder_emit_payload(recorder, KIND_NOTE, (Fields){0}, note, (size_t)length);
    recorder_emit_payload(recorder, KIND_NOTE, (Fields){0}, recorder->notes,
                          recorder->notes_length);
    recorder_emit_rss(recorder, rss_now());
    NOTIFY(opened, recorder);
}

/* A note alone is not worth a file, so it waits among the opening ones. */
void recorder_add_notes(Recorder *recorder, const char *notes, size_t length)
{
    if (!length ||
        (recorder->notes && memmem(recorder->notes, recorder->notes_length, notes, length)))
        return;
    if (recorder->state.opened)
        recorder_emit_payload(recorder, KIND_NOTE, (Fields){0}, notes, length);
    char *joined = realloc(recorder->notes, recorder->notes_length + length);
    if (joined) {
        memcpy(joined + recorder->notes_length, notes, length);
        recorder->notes = joined;
        recorder->notes_length += length;
    }
}

void record_note(const char *note, size_t length)
{
    recorders_begin_event();
    EACH_RECORDER (recorder)
        recorder_add_notes(recorder, note, length);
    recorders_unlock();
}

void record_warning(const char *code, const char *spaces, const char *text)
{
    char notes[512];
    int length = snprintf(notes, sizeof notes, "warning=%s%s%s%cgap=%s", code, *spaces ? " " : "",
                          spaces, '\0', text);
    record_note(notes, Py_MIN((size_t)length + 1, sizeof notes));
}

bool recorder_is_running(const Recorder *recorder)
{
    EACH_RECORDER (running)
        if (running == recorder)
            return true;
    return false;
}

Table *recorder_table(Recorder *recorder, TableName *name)
{
    static TableName named;
    if (!*name && (*name = ++named) > NAMED_TABLES)
        Py_FatalError("memtrace was built with more tables than NAMED_TABLES");
    return &recorder->state.named_tables[*name - 1];
}
