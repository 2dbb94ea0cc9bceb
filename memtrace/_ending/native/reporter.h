/* Runs a command that the program's wait() and signal handlers never learn of. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t pid; /* 0 if none runs */
    bool has_failed;
    char *stacks;
} Reporter;

/* The command's standard error is `output`, or nothing for -1. Only SIGKILL reaches it, which it
 * gets if `is_tied` and this thread dies. */
void reporter_start(Reporter *reporter, char **command, char **environment, int output,
                    bool is_tied);
/* Does not wait. */
bool reporter_has_ended(Reporter *reporter);
void reporter_stop(Reporter *reporter);
