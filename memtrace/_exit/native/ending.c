#include "ending.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "_export/native/timelines.h"
#include "_read/native/decoder.h"
#include "_record/native/core/clock.h"
#include "_record/native/core/streams.h"
#include "reporter.h"
#include "signals.h"

#define BATCH_EVENTS 4000
#define POLL_MICROSECONDS 1000

/* All the memory that one trace needs, but for a buffer for each space. */
typedef struct {
    Decoder decoder;
    Timelines timelines;
    int64_t wide[4][BATCH_EVENTS];
    uint8_t narrow[4][BATCH_EVENTS];
} Work;

/* Called between the steps of a wait. */
static bool may_go_on(Ending *ending)
{
    if (!ending->announce_at)
        return true;
    if (signals_ask_to_stop() || (ending->must_stop && ending->must_stop(ending)))
        return false;
    if ((int64_t)monotonic_time() >= ending->announce_at) {
        ending->announce_at = INT64_MAX;
        ending->is_looked_after = false;
        ending->say(ending, ending->messages[WAITING]);
    }
    return true;
}

/* Returns 0 or an errno, which is ECANCELED after an interruption. */
static int convert(Ending *ending, Work *work, int trace, const char **failed)
{
    char **paths = ending->paths + ending->finished + 1;
    for (uint8_t space = 0; ending->space_names[space]; space++)
        if (!timelines_add(&work->timelines, space, ending->space_names[space], paths[space]))
            return ENOMEM;
    Batch batch = {0,
                   work->wide[0],
                   work->wide[1],
                   work->wide[2],
                   work->wide[3],
                   work->narrow[0],
                   work->narrow[1],
                   work->narrow[2],
                   work->narrow[3]};
    int error;
    do {
        if (!may_go_on(ending))
            return ECANCELED;
        error = decoder_read(&work->decoder, trace, SIZE_MAX, &batch, BATCH_EVENTS);
        if (!error)
            error = timelines_write(&work->timelines, &batch, failed);
    } while (!error && batch.count == BATCH_EVENTS);
    return error ? error : timelines_publish(&work->timelines, failed);
}

static void say_failure(Ending *ending, const char *path, int error)
{
    char line[PATH_MAX + 256];
    snprintf(line, sizeof line,
             "memtrace: cannot write %s%s: %s."
             " `memtrace export` makes the text files from the trace.\n",
             path ? "" : "the timelines of ", path ? path : ending->paths[ending->finished],
             strerror(error));
    ending->say(ending, line);
}

/* False after an interruption. */
static bool write_next(Ending *ending)
{
    Header header = {0};
    const char *failed = NULL;
    Work *work = calloc(1, sizeof *work);
    int trace = work ? open_private(ending->paths[ending->finished], O_RDONLY) : -1;
    int error = trace < 0 ? errno : EBADMSG;
    if (trace >= 0 && header_read(trace, &header)) {
        work->decoder.version = header.version;
        work->decoder.space_count = SPACE_COUNT;
        error = convert(ending, work, trace, &failed);
    }
    /* A recorder that stopped has told of the same full disk. */
    if (error && error != ECANCELED && !header.stop_errno)
        say_failure(ending, failed, error);
    if (trace >= 0) {
        close(trace);
        decoder_free(&work->decoder);
        timelines_free(&work->timelines);
    }
    free(work);
    return error != ECANCELED;
}

void ending_write_timelines(Ending *ending)
{
    size_t spaces = 0;
    while (ending->space_names[spaces])
        spaces++;
    while (ending->paths[ending->finished] && write_next(ending))
        ending->finished += 1 + spaces;
}

void ending_finish(Ending *ending)
{
    Signals signals;
    signals_catch(&signals, !ending->must_stop);
    ending->announce_at = (int64_t)monotonic_time() + ending->patience;
    Reporter reporter = reporter_start(ending->command, ending->environment);
    ending_write_timelines(ending);
    bool is_written = !ending->paths[ending->finished];
    while (is_written && !reporter_has_ended(&reporter) && may_go_on(ending))
        usleep(POLL_MICROSECONDS);
    bool is_interrupted = !is_written || reporter.pid;
    char *report = reporter_finish(&reporter);
    if (report)
        ending->say(ending, report);
    free(report);
    if (is_interrupted ? !ending->is_looked_after : reporter.has_failed)
        ending->say(ending, ending->messages[is_written ? UNREPORTED : UNWRITTEN]);
    signals_release(&signals);
}
