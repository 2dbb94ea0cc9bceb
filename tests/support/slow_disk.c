/* Preloaded to make writes slow: the large ones of text files by MILLISECONDS_A_WRITE, and those of
 * a trace by MILLISECONDS_A_PWRITE. With NAMED_FILES_ONLY, it also refuses O_TMPFILE as NFS does.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <linux/fcntl.h>

static void delay(const char *variable)
{
    if (getenv(variable))
        usleep(atoi(getenv(variable)) * 1000);
}

ssize_t write(int descriptor, const void *bytes, size_t size)
{
    ssize_t (*real)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");
    if (size > 100000)
        delay("MILLISECONDS_A_WRITE");
    return real(descriptor, bytes, size);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t size, off64_t offset)
{
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    delay("MILLISECONDS_A_PWRITE");
    return real(descriptor, bytes, size, offset);
}

int open(const char *path, int flags, int mode)
{
    int (*real)(const char *, int, int) = dlsym(RTLD_NEXT, "open");
    if ((flags & O_TMPFILE) != O_TMPFILE || !getenv("NAMED_FILES_ONLY"))
        return real(path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}

int open64(const char *, int, int) __attribute__((alias("open")));
ssize_t pwrite(int, const void *, size_t, off_t) __attribute__((alias("pwrite64")));
