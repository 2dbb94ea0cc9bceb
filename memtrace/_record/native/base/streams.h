/* Keeps memtrace from disturbing the program's standard streams. It needs no Python, and both
 * extensions contain it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Fills those of descriptors 0, 1 and 2 that are closed, so that nothing opened before the release
 * takes their place. Reading or writing them still fails with EBADF. Returns a bit for each. */
unsigned streams_reserve(void);
/* Closes the descriptors that streams_reserve has filled. */
void streams_release(unsigned reserved);
/* As open(), but the descriptor is above 2 and is closed on exec. New files get mode 0666. */
int open_private(const char *path, int flags);

/* Remembers the file that descriptor 2 refers to as the real standard error. */
void stderr_remember(void);
/* Whether descriptor 2 is still that file, or a log that the program has put there with dup2(),
 * which is then remembered too. False for a file that merely got the free number. */
bool stderr_is_intact(void);

/* Whether a short write to the descriptor would neither block nor hit a file that has replaced
 * standard error. It waits up to 1 s for a full pipe to drain, and then not again until it has. */
bool stream_is_ready(int descriptor);
/* Writes for as long as standard error is ready, and drops the rest. It raises no signal. */
void stderr_write(const char *text, size_t length);
