#define _GNU_SOURCE
#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/streams.h"

/* Far from the numbers that the program's own files would get. */
#define LOWEST_DESCRIPTOR 200

static int open_locked(File *file, int flags)
{
    int descriptor = open_private(file->path, O_RDWR | flags);
    if (descriptor < 0)
        return errno;
    int high = fcntl(descriptor, F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR);
    if (high >= 0) {
        close(descriptor);
        descriptor = high;
    }
    struct stat status = {0};
    fstat(descriptor, &status);
    /* Tells readers that the process still runs. Unlike lockf(), it survives when the process
     * itself opens and closes the trace. */
    flock(descriptor, LOCK_EX | LOCK_NB);
    file->descriptor = descriptor;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    return 0;
}

static void make_directory(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
    mkdir(path, 0777);
}

void file_stem(char stem[static NAME_MAX], const char *host, unsigned attempt, const char *pid)
{
    if (attempt > 1)
        snprintf(stem, NAME_MAX, "%s+%u-%s", host, attempt, pid);
    else
        snprintf(stem, NAME_MAX, "%s-%s", host, pid);
}

static bool set_path(File *file, const char *stem, const char *ending)
{
    return snprintf(file->path, PATH_MAX, "%s/%s%s", file->directory, stem, ending) < PATH_MAX;
}

static int try_stem(File *file, const char *stem)
{
    for (const char *ending = file->endings; *ending; ending += strlen(ending) + 1) {
        if (!set_path(file, stem, ending))
            return ENAMETOOLONG;
        if (access(file->path, F_OK) == 0)
            return EEXIST;
    }
    return set_path(file, stem, file->endings) ? open_locked(file, O_CREAT | O_EXCL) : ENAMETOOLONG;
}

int file_create(File *file)
{
    char host[HOST_NAME_MAX + 1] = "", pid[16], stem[NAME_MAX];
    gethostname(host, sizeof host - 1);
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    make_directory(file->directory);
    int error = EEXIST;
    for (unsigned attempt = 1; error == EEXIST; attempt++) {
        file_stem(stem, host, attempt, pid);
        error = try_stem(file, stem);
    }
    if (error)
        file->path[0] = '\0';
    return error;
}

static bool is_ours(const File *file, const struct stat *status)
{
    return status->st_dev == file->device && status->st_ino == file->inode;
}

static int copy_to_new_file(File *file, off_t size)
{
    File deleted = *file;
    int error = file_create(file);
    if (error)
        return error;
    for (off_t copied = 0; copied < size && !error;)
        if (sendfile(file->descriptor, deleted.descriptor, &copied, (size_t)(size - copied)) <= 0)
            error = errno ? errno : EIO;
    close(deleted.descriptor);
    return error;
}

int file_recover(File *file)
{
    struct stat status;
    if (fstat(file->descriptor, &status) == 0 && is_ours(file, &status))
        return status.st_nlink ? 0 : copy_to_new_file(file, status.st_size);
    /* The number may now belong to one of the program's files: neither write nor close it. */
    file->descriptor = -1;
    if (stat(file->path, &status) != 0)
        return errno;
    return is_ours(file, &status) ? open_locked(file, 0) : ENOENT;
}

void file_follow(File *file)
{
    struct stat status;
    char link[32], path[PATH_MAX] = "";
    if (stat(file->path, &status) == 0 && is_ours(file, &status))
        return;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file->descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && stat(path, &status) == 0 &&
        is_ours(file, &status))
        strcpy(file->path, path);
}

size_t file_write(File *file, const void *bytes, size_t length, size_t offset)
{
    /* Writing at the limit raises SIGXFSZ, which kills a program that does not ignore it. */
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    size_t done = 0;
    while (done < length) {
        if (offset + done >= limit.rlim_cur) {
            errno = EFBIG;
            break;
        }
        ssize_t count = pwrite(file->descriptor, (const char *)bytes + done, length - done,
                               (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            break;
    }
    return done;
}

void file_close(File *file)
{
    struct stat status;
    if (fstat(file->descriptor, &status) == 0 && is_ours(file, &status))
        close(file->descriptor);
    file->descriptor = -1;
}
