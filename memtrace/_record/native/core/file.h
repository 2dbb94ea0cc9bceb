/* The trace's file on disk: its name, and a descriptor that stays ours. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef struct {
    char directory[PATH_MAX];
    char endings[1024];  /* of all of a process's files, the trace's first; each closed by a NUL */
    char path[PATH_MAX]; /* empty until the file is made */
    int descriptor;
    dev_t device;
    ino_t inode;
} File;

/* HOST-PID at the first attempt, and then HOST+N-PID. */
void file_stem(char stem[static NAME_MAX], const char *host, unsigned attempt, const char *pid);

/* These return 0 or an errno. */

/* Makes the trace, under the first stem that no earlier run has left a file of. */
int file_create(File *file);
/* Call before each use of the descriptor: the program may have closed it or deleted the file. */
int file_recover(File *file);
/* Brings the path up to date, since the file or a folder above it may have been renamed. */
void file_follow(File *file);
/* Returns how much was written; if that is short, errno says why. */
size_t file_write(File *file, const void *bytes, size_t length, size_t offset);
void file_close(File *file);
