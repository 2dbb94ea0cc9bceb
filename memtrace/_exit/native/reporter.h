/* Runs the reporter as a child process, and collects what it says. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t pid; /* 0 if none runs */
    bool has_failed;
    int output; /* its standard error: a file in memory, or -1 */
} Reporter;

/* An empty command starts nothing. The child has every signal blocked, so this process decides what
 * an interruption means. */
Reporter reporter_start(char **command, char **environment);
/* Does not wait. */
bool reporter_has_ended(Reporter *reporter);
/* Kills it if it still runs. Returns what it said, for the caller to free, or NULL. */
char *reporter_finish(Reporter *reporter);
