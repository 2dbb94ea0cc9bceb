#include "recorder.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "coarse.h"
#include "sources/driver.h"
#include "regions.h"
#include "rss.h"
#include "segments.h"
#include "stacks.h"

#define SPINS 100

Recorder *_Atomic recorders;
_Atomic int pauses;
_Thread_local int own_pauses;
_Atomic uint64_t event_time;

/* The GIL keeps this lock all but uncontended. Unlike a mutex it is released by a plain store,
 * which need not wait for the event's own stores to reach memory. */
static atomic_flag lock = ATOMIC_FLAG_INIT;

void recorders_lock(void)
{
    for (int tries = 0; RARELY(atomic_flag_test_and_set_explicit(&lock, memory_order_acquire));)
        if (++tries > SPINS)
            nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

void recorders_unlock(void)
{
    atomic_flag_clear_explicit(&lock, memory_order_release);
}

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
    sink_append_payload(&recorder->sink, kind, recorder_time(recorder), fields, bytes, length);
}

static void emit_rss(Recorder *recorder, uint64_t rss)
{
    if (RARELY(rss > recorder->state.rss)) {
        recorder->state.rss = rss;
        recorder_emit(recorder, KIND_RSS, (Fields){.address = rss});
    }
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
    recorder_emit_payload(recorder, KIND_NOTE, (Fields){0}, PyBytes_AS_STRING(recorder->notes),
                          (size_t)PyBytes_GET_SIZE(recorder->notes));
    emit_rss(recorder, rss_now());
    segments_introduce(recorder);
}

/* Field by field: copying a struct whole just after storing its parts stalls the processor. */
static inline Fields with_size(const volatile Fields *block, uint64_t size)
{
    return (Fields){block->address, size, block->id, block->space, block->device};
}

void recorder_account(Recorder *recorder, Ledger ledger, bool giving_back, const Fields *block)
{
    Progress *state = &recorder->state;
    int64_t change = giving_back ? -(int64_t)block->size : (int64_t)block->size;
    int64_t level = state->level[ledger][block->space] += change;
    if (ledger == LIVE && !giving_back) {
        if (level > state->peak[block->space])
            state->peak[block->space] = level;
        if (RARELY(recorder->spans))
            spans_observe(recorder->spans, block->space, level);
    }

    if (RARELY(coarse_check(recorder))) {
        coarse_add(recorder, ledger, *block, change);
        return;
    }
    /* A block too large for the size field becomes several events, so that sums stay exact. */
    for (uint64_t size = block->size;; size -= SIZE_LIMIT) {
        recorder_emit(recorder, ledger_kind(ledger, giving_back), with_size(block, size));
        if (size <= SIZE_LIMIT)
            break;
    }
}

static Table *blocks_of(Recorder *recorder, Ledger ledger)
{
    return ledger == LIVE ? &recorder->state.blocks : &recorder->state.library_blocks;
}

static void record_allocation_locked(Ledger ledger, uint64_t key, const Fields *block)
{
    EACH_RECORDER (recorder) {
        if (!recorder_traces(recorder, block->space) || (ledger == LIBRARY && !recorder->copies))
            continue;
        Fields *remembered = table_insert(blocks_of(recorder, ledger), key);
        if (!remembered) {
            sink_stop(&recorder->sink, ENOMEM);
            continue;
        }
        if (RARELY(remembered->size)) /* the key is in use again, so its block is gone */
            recorder_account(recorder, ledger, true, remembered);
        *remembered = with_size(block, block->size);
        remembered->id = stack_id(recorder);
        recorder->state.used = true;
        emit_rss(recorder, rss_recent(event_time, block->size));
        recorder_account(recorder, ledger, false, remembered);
    }
}

static void record_free_locked(Ledger ledger, uint64_t key)
{
    Fields block;
    EACH_RECORDER (recorder) {
        if (table_remove(blocks_of(recorder, ledger), key, &block)) {
            emit_rss(recorder, rss_recent(event_time, block.size));
            recorder_account(recorder, ledger, true, &block);
        }
    }
}

void record_allocation(Ledger ledger, uint64_t key, const Fields *block)
{
    if (!recorders || thread_is_paused() || !block->size)
        return;
    recorders_begin_event();
    record_allocation_locked(ledger, key, block);
    recorders_unlock();
}

void record_free(Ledger ledger, uint64_t key)
{
    if (!recorders)
        return;
    recorders_begin_event();
    record_free_locked(ledger, key);
    recorders_unlock();
}

void record_replacement(uint64_t old_key, uint64_t key, const Fields *block)
{
    recorders_begin_event();
    record_free_locked(LIVE, old_key);
    if (block->size && !thread_is_paused())
        record_allocation_locked(LIVE, key, block);
    recorders_unlock();
}

void rekey_block(uint64_t old_key, uint64_t key)
{
    Fields block;
    recorders_lock();
    EACH_RECORDER (recorder)
        if (table_remove(&recorder->state.blocks, old_key, &block))
            *table_insert(&recorder->state.blocks, key) = block; /* the removal made room */
    recorders_unlock();
}

void record_failure(Space space, int device, uint64_t size, uint64_t pool_limit)
{
    if (!recorders || thread_is_paused())
        return;
    uint64_t payload[] = {size, pool_limit};
    recorders_begin_event();
    EACH_RECORDER (recorder) {
        if (!recorder_traces(recorder, space) || !coarse_admits(recorder, KIND_FAILURE))
            continue;
        Fields fields = {.id = stack_id(recorder), .space = space, .device = (uint8_t)device};
        recorder->state.used = true;
        recorder_emit_payload(recorder, KIND_FAILURE, fields, payload, sizeof payload);
    }
    recorders_unlock();
}

/* Needs the GIL. A note alone is not worth a file, so it waits among the opening ones. */
void record_note(const char *note, size_t length)
{
    recorders_begin_event();
    EACH_RECORDER (recorder) {
        PyObject *old = recorder->notes;
        size_t old_length = (size_t)PyBytes_GET_SIZE(old);
        if (memmem(PyBytes_AS_STRING(old), old_length, note, length))
            continue;
        if (recorder->state.opened)
            recorder_emit_payload(recorder, KIND_NOTE, (Fields){0}, note, length);
        PyObject *joined = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(old_length + length));
        if (!joined) {
            PyErr_Clear();
            continue;
        }
        memcpy(PyBytes_AS_STRING(joined), PyBytes_AS_STRING(old), old_length);
        memcpy(PyBytes_AS_STRING(joined) + old_length, note, length);
        Py_SETREF(recorder->notes, joined);
    }
    recorders_unlock();
}

static void release_memory(Progress *state)
{
    Table *tables[] = {&state->blocks, &state->library_blocks, &state->known_stacks,
                       &state->stacks, &state->frames,         &state->region_names,
                       &state->copies, &state->launches};
    for (size_t index = 0; index < sizeof tables / sizeof *tables; index++)
        table_clear(tables[index]);
    coarse_free(state->coarse);
    state->coarse = NULL;
}

static void restart_in_child(void)
{
    event_time = monotonic_time();
    rss_forget();
    driver_forget();
    segments_forget();
    EACH_RECORDER (recorder) {
        sink_abandon(&recorder->sink);
        release_memory(&recorder->state);
        recorder->state = (Progress){.origin = event_time};
        spans_restart(recorder->spans);
    }
    recorders_unlock();
}

void recorder_start(Recorder *recorder)
{
    static bool watching_forks;
    if (!watching_forks)
        pthread_atfork(recorders_lock, recorders_unlock, restart_in_child);
    watching_forks = true;
    stacks_watch_code();
    driver_sample_soon();
    recorder->sink.file.descriptor = -1;
    recorder->state.origin = event_time;
    recorder->next = recorders;
    recorders = recorder;
}

bool recorder_is_running(const Recorder *recorder)
{
    EACH_RECORDER (running)
        if (running == recorder)
            return true;
    return false;
}

void recorder_finish(Recorder *recorder)
{
    if (recorders == recorder)
        recorders = recorder->next;
    EACH_RECORDER (other)
        if (other->next == recorder)
            other->next = recorder->next;

    spans_close_all(recorder);
    if (recorder->state.opened) {
        emit_rss(recorder, rss_now());
        recorder_emit(recorder, KIND_END, (Fields){0});
        sink_close(&recorder->sink);
        if (!recorder->state.used) {
            unlink(recorder->sink.file.path);
            recorder->sink.file.path[0] = '\0';
        }
    }
    release_memory(&recorder->state);
}
