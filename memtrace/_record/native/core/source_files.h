/* Opens source files. Closing any descriptor of a file drops the process's lockf() locks on it, so
 * that of a locked file stays open, and is used again. Called with the recorders' lock held. */
#pragma once

#include <sys/stat.h>

#include "table.h"

static inline uint64_t file_key(const struct stat *status)
{
    return hash_mix(hash_mix(0, status->st_dev), status->st_ino) | 1;
}

/* A descriptor for pread(), or -1. */
int source_open(const char *path, const struct stat *status);
void source_close(int descriptor, const struct stat *status);
