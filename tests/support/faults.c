/* Preloaded to make the file system misbehave, for traces only. FAULT says how. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DISK_BYTES 100000

static int applies(const char *fault, int descriptor)
{
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return !strcmp(getenv("FAULT"), fault) && readlink(link, path, sizeof path - 1) > 0 &&
           strstr(path, ".memtrace");
}

static int fail(int error)
{
    errno = error;
    return -1;
}

void *mmap64(void *at, size_t size, int access, int flags, int descriptor, off64_t offset)
{
    void *(*real)(void *, size_t, int, int, int, off64_t) = dlsym(RTLD_NEXT, "mmap64");
    if (descriptor >= 0 && applies("cluster", descriptor))
        return (void *)(long)fail(ENODEV);
    return real(at, size, access, flags, descriptor, offset);
}

int flock(int descriptor, int operation)
{
    int (*real)(int, int) = dlsym(RTLD_NEXT, "flock");
    return applies("cluster", descriptor) ? fail(ENOSYS) : real(descriptor, operation);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t size, off64_t offset)
{
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    if (offset + size > DISK_BYTES && applies("full", descriptor))
        return offset < DISK_BYTES ? real(descriptor, bytes, DISK_BYTES - offset, offset)
                                   : fail(ENOSPC);
    return real(descriptor, bytes, size, offset);
}

void *mmap(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap64")));
ssize_t pwrite(int, const void *, size_t, off_t) __attribute__((alias("pwrite64")));
