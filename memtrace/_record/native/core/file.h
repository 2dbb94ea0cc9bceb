/* The trace's file on disk: its name, and a descriptor that stays ours. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef struct {
    char directory[PATH_MAX];
    char path[PATH_MAX]; /* empty until the file is made */
    int descriptor;
    dev_t device;
    ino_t inode;
} File;

/* These return 0 or an errno. */

/* Makes HOST-PID.memtrace, or HOST+N-PID.memtrace where an earlier run left files. */
int file_create(File *file);
/* Call before each use of the descriptor: the program may have closed it or deleted the file. */
int file_recover(File *file);
/* Returns how much was written; if that is short, errno says why. */
size_t file_write(File *file, const void *bytes, size_t length, size_t offset);
void file_close(File *file);
