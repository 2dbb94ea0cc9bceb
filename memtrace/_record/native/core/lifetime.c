#include "lifetime.h"

#include <pthread.h>

#include "coarse.h"
#include "regions.h"
#include "cpython/codes.h"

static void release_memory(TraceState *state)
{
    table_clear(&state->blocks);
    table_clear(&state->known_stacks);
    for (size_t index = 0; index < NAMED_TABLES; index++)
        table_clear(&state->named_tables[index]);
    coarse_free(state->coarse);
    state->coarse = NULL;
}

static void restart_in_child(void)
{
    event_time = monotonic_time();
    rss_forget();
    NOTIFY(forked);
    EACH_RECORDER (recorder) {
        sink_abandon(&recorder->sink);
        release_memory(&recorder->state);
        recorder->state = (TraceState){.origin = event_time};
        visits_restart(recorder->visits);
    }
    recorders_unlock();
}

void recorder_start(Recorder *recorder)
{
    static bool watching_forks;
    if (!watching_forks)
        pthread_atfork(recorders_lock, recorders_unlock, restart_in_child);
    watching_forks = true;
    codes_watch();
    recorders_begin_event();
    recorder->sink.file.descriptor = -1;
    recorder->state.origin = event_time;
    recorder->next = recorders;
    recorders = recorder;
    NOTIFY(started, recorder);
    recorders_unlock();
}

void recorder_finish(Recorder *recorder, bool is_whole_process, const char *notes, size_t length)
{
    NOTIFY(finishing, recorder, is_whole_process);
    recorders_begin_event();
    if (length && recorder->state.opened)
        recorder_emit_payload(recorder, KIND_NOTE, (Fields){0}, notes, length);
    if (recorders == recorder)
        recorders = recorder->next;
    EACH_RECORDER (other)
        if (other->next == recorder)
            other->next = recorder->next;

    visits_close_all(recorder);
    if (recorder->state.opened) {
        recorder_emit_rss(recorder, rss_now());
        recorder_emit(recorder, KIND_END, (Fields){0});
        sink_close(&recorder->sink);
        if (!recorder->state.used) {
            unlink(recorder->sink.file.path);
            recorder->sink.file.path[0] = '\0';
        }
    }
    release_memory(&recorder->state);
    recorders_unlock();
}
