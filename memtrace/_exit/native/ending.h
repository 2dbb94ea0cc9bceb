/* What remains to be done once traces have ended. It needs no Python. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The lines that may be needed, each with its prefix and newline. One may be empty. */
typedef enum { WAITING, UNWRITTEN, UNREPORTED, MESSAGE_COUNT } Message;

typedef struct Ending Ending;
struct Ending {
    /* Lists that end with NULL */
    char **space_names;
    char **paths; /* for each trace its own, and then that of each space's timeline */
    char **messages;
    char **command, **environment; /* the reporter's */

    size_t finished;      /* how many of the paths */
    int64_t patience;     /* the nanoseconds after which a wait is announced */
    bool is_looked_after; /* by another process, so a short wait can be cut off without a word */

    void (*say)(Ending *ending, const char *text);
    bool (*must_stop)(Ending *ending); /* NULL once the program is over */
    int64_t announce_at;
};

/* Writes the timelines, with no regard to time and signals. */
void ending_write_timelines(Ending *ending);
/* Writes those that are left while the reporter runs, and passes on what that says. */
void ending_finish(Ending *ending);
