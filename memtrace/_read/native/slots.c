#include "slots.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define HIGHEST_ERRNO 4095

static ssize_t read_from(int descriptor, size_t slot, void *bytes, size_t length)
{
    ssize_t count;
    do
        count = pread(descriptor, bytes, length, (off_t)(slot * sizeof(Event)));
    while (count < 0 && errno == EINTR);
    return count;
}

bool header_read(int descriptor, Header *header, char fault[static FAULT_BYTES])
{
    *header = (Header){0};
    ssize_t length = read_from(descriptor, 0, header, sizeof *header);
    const char *cause = "";
    if (length <= 0)
        cause = length ? strerror(errno) : "not a memtrace trace: it is empty";
    else if (memcmp(header->magic, FORMAT_MAGIC, sizeof header->magic))
        cause = "not a memtrace trace";
    else if (length < (ssize_t)sizeof *header)
        cause = "the trace is cut short within its header";
    else if (!header->version || header->stop_errno > HIGHEST_ERRNO)
        cause = "the trace's header is damaged";
    snprintf(fault, FAULT_BYTES, "%s", cause);
    if (!*cause && header->version > FORMAT_VERSION)
        snprintf(fault, FAULT_BYTES,
                 "the trace has format version %u, newer than this memtrace reads (%u)."
                 " Upgrade memtrace",
                 header->version, FORMAT_VERSION);
    return !*fault;
}

bool slots_have_end(int descriptor)
{
    Event last;
    off_t count = lseek(descriptor, 0, SEEK_END) / (off_t)sizeof last;
    return count > 1 &&
           read_from(descriptor, (size_t)count - 1, &last, sizeof last) == sizeof last &&
           slot_is_sound(&last) && slot_kind(&last) == KIND_END;
}

bool slots_move(Slots *slots, size_t number)
{
    ssize_t length = read_from(slots->descriptor, number, slots->window, sizeof slots->window);
    if (length < 0)
        slots->error = errno;
    slots->first = number;
    slots->count = length < 0 ? 0 : (size_t)length / sizeof(Event);
    return slots->count > 0;
}
