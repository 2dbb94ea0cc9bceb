#define _GNU_SOURCE
#include "rss.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "streams.h"

/* A reading is a system call, dearer than the rest of an event. These are its lifetimes in ns. */
#define LARGE_BLOCK (1 << 20)
#define LARGE_BLOCK_PERIOD 50000
#define SMALL_BLOCK_PERIOD 1000000
#define PROC_SLOWDOWN 10

static struct {
    bool started;
    uint64_t inherited; /* ru_maxrss survives exec, and means nothing until it is passed */
    bool from_proc;
    uint64_t bytes;
    uint64_t time;
} last;

static uint64_t read_proc(void)
{
    static char status[16384];
    int descriptor = open_private("/proc/self/status", O_RDONLY);
    if (descriptor < 0)
        return 0;
    ssize_t length = read(descriptor, status, sizeof status - 1);
    close(descriptor);
    status[length > 0 ? length : 0] = '\0';
    const char *field = strstr(status, "VmHWM:");
    return field ? strtoull(field + strlen("VmHWM:"), NULL, 10) * 1024 : 0;
}

uint64_t rss_now(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage); /* the process's figure, without a walk over its threads */
    uint64_t bytes = (uint64_t)usage.ru_maxrss * 1024;
    if (!last.started) {
        uint64_t own = read_proc();
        last.started = true;
        last.inherited = own && bytes > own ? bytes : 0;
    }
    last.from_proc = bytes <= last.inherited;
    if (last.from_proc)
        bytes = read_proc();
    if (bytes > last.bytes)
        last.bytes = bytes;
    return last.bytes;
}

uint64_t rss_recent(uint64_t time, uint64_t block_size)
{
    uint64_t period = block_size >= LARGE_BLOCK ? LARGE_BLOCK_PERIOD : SMALL_BLOCK_PERIOD;
    if (time - last.time < (last.from_proc ? PROC_SLOWDOWN * period : period))
        return last.bytes;
    last.time = time;
    return rss_now();
}

void rss_forget(void)
{
    memset(&last, 0, sizeof last);
}
