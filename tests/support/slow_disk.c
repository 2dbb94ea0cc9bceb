/* Preloaded to make large writes slow. With NAMED_FILES_ONLY, it also refuses O_TMPFILE as NFS
 * does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <linux/fcntl.h>

ssize_t write(int descriptor, const void *bytes, size_t size)
{
    ssize_t (*real)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");
    if (size > 100000)
        usleep(atoi(getenv("MILLISECONDS_A_WRITE")) * 1000);
    return real(descriptor, bytes, size);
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
