/* The trace file on disk: its name, and a descriptor that survives whatever the program does. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef struct {
    char directory[PATH_MAX];
    char endings[1024];  /* of a process's files, each ended by a NUL; the trace's is first */
    char path[PATH_MAX]; /* empty until the file is made */
    int descriptor;
    dev_t device;
    ino_t inode;
} File;

/* Writes the stem of a file name: HOST-PID at the first attempt, and then HOST+N-PID. */
void file_stem(char stem[static NAME_MAX], const char *host, unsigned attempt, const char *pid);

/* Creates the trace, under the first stem that no earlier run has used. Returns 0 or an errno. */
int file_create(File *file);
/* Reopens or copies the file if the program has closed the descriptor or deleted the file. Call it
 * before each use of the descriptor. Returns 0 or an errno. */
int file_recover(File *file);
/* Brings the path up to date, since the file or a folder above it may have been renamed. */
void file_follow(File *file);
/* Writes at an offset, and returns how many bytes were written. If too few, errno says why. */
size_t file_write(File *file, const void *bytes, size_t length, size_t offset);
/* Closes the descriptor, unless its number now belongs to another file. */
void file_close(File *file);
