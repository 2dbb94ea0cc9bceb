#define _GNU_SOURCE
#include "draft.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "_record/native/core/streams.h"

#define DESCRIPTORS "/proc/self/fd"

/* The path of a name in the draft's folder. */
static bool beside(const Draft *draft, const char *name, char path[static PATH_MAX])
{
    int folder = (int)(strrchr(draft->path, '/') - draft->path);
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%.*s/%s", folder, draft->path, name) < PATH_MAX;
}

/* The name is not hidden: if SIGKILL leaves the file behind, its owner should see it. */
static bool name_part(Draft *draft)
{
    struct timespec now;
    char name[64];
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(name, sizeof name, "memtrace-%d-%09ld.part", (int)getpid(), now.tv_nsec);
    return beside(draft, name, draft->part);
}

static void check_part(Draft *draft, bool was_made)
{
    if (!was_made) {
        draft->error = errno;
        draft->part[0] = '\0';
    }
}

static void create(Draft *draft)
{
    char folder[PATH_MAX];
    if (access(DESCRIPTORS, F_OK) == 0 && beside(draft, "", folder))
        draft->descriptor = open_private(folder, O_TMPFILE | O_WRONLY);
    if (draft->descriptor < 0 && name_part(draft)) /* NFS, for one */
        draft->descriptor = open_private(draft->part, O_CREAT | O_EXCL | O_WRONLY);
    check_part(draft, draft->descriptor >= 0);
}

Draft *draft_open(const char *path)
{
    Draft *draft = malloc(sizeof *draft);
    if (!draft)
        return NULL;
    memset(draft, 0, offsetof(Draft, buffer));
    draft->descriptor = -1;
    struct stat status;
    if (snprintf(draft->path, PATH_MAX, "%s", path) >= PATH_MAX) {
        draft->error = ENAMETOOLONG;
    } else if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        draft->is_stream = true;
        draft->descriptor = open_private(path, O_WRONLY);
        draft->error = draft->descriptor < 0 ? errno : 0;
    } else {
        create(draft);
    }
    return draft;
}

void draft_flush(Draft *draft)
{
    /* Passing the limit raises SIGXFSZ, which kills a program that does not ignore it. */
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    draft->written += draft->buffered;
    if (!draft->error && !draft->is_stream && draft->written > limit.rlim_cur)
        draft->error = EFBIG;
    for (size_t done = 0; done < draft->buffered && !draft->error;) {
        ssize_t count = write(draft->descriptor, draft->buffer + done, draft->buffered - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR || draft->is_stream) /* Ctrl-C must end a wait for a full pipe */
            draft->error = errno;
    }
    draft->buffered = 0;
}

void draft_write(Draft *draft, const char *bytes, size_t length)
{
    while (length) {
        size_t room = DRAFT_BUFFER_BYTES - draft->buffered, count = length < room ? length : room;
        draft_extend_to(draft, mempcpy(draft_end(draft), bytes, count));
        bytes += count;
        length -= count;
    }
}

static bool link_as(const Draft *draft, const char *path)
{
    char source[64];
    snprintf(source, sizeof source, DESCRIPTORS "/%d", draft->descriptor);
    return linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

int draft_publish(Draft *draft)
{
    draft_flush(draft);
    if (draft->error || draft->is_stream)
        return draft->error;
    if (!draft->part[0]) {
        if (link_as(draft, draft->path))
            return 0;
        check_part(draft, name_part(draft) && link_as(draft, draft->part)); /* to replace a file */
    }
    int descriptor = draft->descriptor;
    draft->descriptor = -1;
    /* A network file system reports a full disk as late as this. */
    if (close(descriptor) != 0 || (!draft->error && rename(draft->part, draft->path) != 0))
        draft->error = errno;
    if (!draft->error)
        draft->part[0] = '\0';
    return draft->error;
}

void draft_close(Draft *draft)
{
    if (draft->descriptor >= 0)
        close(draft->descriptor);
    if (draft->part[0])
        unlink(draft->part);
    draft->descriptor = -1;
    draft->part[0] = '\0';
}

void draft_free(Draft *draft)
{
    if (draft)
        draft_close(draft);
    free(draft);
}
