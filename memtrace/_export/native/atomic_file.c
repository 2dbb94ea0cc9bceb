#define _GNU_SOURCE
#include "atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "_record/native/base/streams.h"

#define DESCRIPTORS "/proc/self/fd"

/* The path of a name in the file's folder. */
static bool sibling_path(const AtomicFile *file, const char *name, char path[static PATH_MAX])
{
    int folder = (int)(strrchr(file->path, '/') - file->path);
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%.*s/%s", folder, file->path, name) < PATH_MAX;
}

/* The name is not hidden: if SIGKILL leaves the file behind, its owner should see it. */
static bool name_temporary(AtomicFile *file)
{
    struct timespec now;
    char name[64];
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(name, sizeof name, "memtrace-%d-%09ld.part", (int)getpid(), now.tv_nsec);
    return sibling_path(file, name, file->temporary);
}

static void check_temporary(AtomicFile *file, bool was_made)
{
    if (!was_made) {
        file->error = errno;
        file->temporary[0] = '\0';
    }
}

static void create(AtomicFile *file)
{
    char folder[PATH_MAX];
    if (access(DESCRIPTORS, F_OK) == 0 && sibling_path(file, "", folder))
        file->descriptor = open_private(folder, O_TMPFILE | O_WRONLY);
    if (file->descriptor < 0 && name_temporary(file)) /* as on NFS */
        file->descriptor = open_private(file->temporary, O_CREAT | O_EXCL | O_WRONLY);
    check_temporary(file, file->descriptor >= 0);
}

AtomicFile *atomic_open(const char *path)
{
    AtomicFile *file = malloc(sizeof *file);
    if (!file)
        return NULL;
    memset(file, 0, offsetof(AtomicFile, buffer));
    file->descriptor = -1;
    struct stat status;
    if (snprintf(file->path, PATH_MAX, "%s", path) >= PATH_MAX) {
        file->error = ENAMETOOLONG;
    } else if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        file->is_stream = true;
        file->descriptor = open_private(path, O_WRONLY);
        file->error = file->descriptor < 0 ? errno : 0;
    } else {
        create(file);
    }
    return file;
}

void atomic_flush(AtomicFile *file)
{
    /* Passing the limit raises SIGXFSZ, which kills a program that does not ignore it. */
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    file->written += file->buffered;
    if (!file->error && !file->is_stream && file->written > limit.rlim_cur)
        file->error = EFBIG;
    for (size_t done = 0; done < file->buffered && !file->error;) {
        ssize_t count = write(file->descriptor, file->buffer + done, file->buffered - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR || file->is_stream) /* Ctrl-C must end a wait for a full pipe */
            file->error = errno;
    }
    file->buffered = 0;
}

void atomic_write(AtomicFile *file, const char *bytes, size_t length)
{
    while (length) {
        size_t room = ATOMIC_BUFFER_BYTES - file->buffered, count = length < room ? length : room;
        atomic_extend_to(file, mempcpy(atomic_end(file), bytes, count));
        bytes += count;
        length -= count;
    }
}

static bool link_as(const AtomicFile *file, const char *path)
{
    char source[64];
    snprintf(source, sizeof source, DESCRIPTORS "/%d", file->descriptor);
    return linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

int atomic_publish(AtomicFile *file)
{
    atomic_flush(file);
    if (file->error || file->is_stream)
        return file->error;
    if (!file->temporary[0]) {
        if (link_as(file, file->path))
            return 0;
        check_temporary(file, name_temporary(file) &&
                                  link_as(file, file->temporary)); /* to replace a file */
    }
    int descriptor = file->descriptor;
    file->descriptor = -1;
    /* A network file system reports a full disk as late as this. */
    if (close(descriptor) != 0 || (!file->error && rename(file->temporary, file->path) != 0))
        file->error = errno;
    if (!file->error)
        file->temporary[0] = '\0';
    return file->error;
}

void atomic_close(AtomicFile *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->temporary[0])
        unlink(file->temporary);
    file->descriptor = -1;
    file->temporary[0] = '\0';
}

void atomic_free(AtomicFile *file)
{
    if (file)
        atomic_close(file);
    free(file);
}
