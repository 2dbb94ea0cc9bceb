/* What remains to be done once traces have ended. It needs no Python. */
#pragma once

#include <stdint.h>

#include "reporter.h"

/* The sentences that may be needed. One that is empty is not said. */
typedef enum { WAITING, UNWRITTEN, UNREPORTED, MESSAGE_COUNT } Message;

typedef struct Ending Ending;
struct Ending {
    /* Lists that end with NULL */
    char **space_names;
    char **paths; /* for each trace its own, and then that of each space's timeline */
    char **messages;

    size_t finished;      /* how many of the paths */
    int64_t patience;     /* the nanoseconds after which a wait is announced */
    bool is_looked_after; /* by another process, so a short wait can be cut off without a word */
    Reporter reporter;

    void (*say)(Ending *ending, const char *line);
    bool (*must_stop)(Ending *ending); /* NULL once the program is over */
    int64_t announce_at;
};

/* Writes the timelines, with no regard to time and signals. */
void ending_write_timelines(Ending *ending);
/* Writes those that are left, and waits for the reporter. */
void ending_finish(Ending *ending);
