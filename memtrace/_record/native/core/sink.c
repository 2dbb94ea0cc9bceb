#define _GNU_SOURCE
#include "sink.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/streams.h"

/* Mapped pages count in the program's RSS, so the window is small: 48 KiB growing to 768 KiB. */
#define FEWEST_SLOTS 2048
#define MOST_SLOTS 32768
/* The size of one write. A longer one creates a larger folio in the page cache, and ext4 processes
 * the whole folio for each of its pages that is mapped. */
#define PIECE_BYTES (64 << 10)

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static size_t page_offset(size_t slot)
{
    return slot * sizeof(Event) % (size_t)sysconf(_SC_PAGESIZE);
}

static size_t mapping_size(const Sink *sink)
{
    return page_offset(sink->first) + (sink->end - sink->first) * sizeof(Event);
}

static void unmap_window(Sink *sink)
{
    if (sink->window)
        munmap((char *)sink->window - page_offset(sink->first), mapping_size(sink));
    sink->window = NULL;
}

static void map_window(Sink *sink)
{
    sink->first = sink->next;
    size_t lead = page_offset(sink->first);
    char *pages = mmap(NULL, mapping_size(sink), PROT_READ | PROT_WRITE, MAP_SHARED,
                       sink->file.descriptor, (off_t)(sink->first * sizeof(Event) - lead));
    if (pages == MAP_FAILED)
        return;
    /* Cheaper than a fault per page, and an error instead of SIGBUS where a copy-on-write file
     * system has no room after all. Kernels before 5.14 answer EINVAL. */
    if (madvise(pages, mapping_size(sink), MADV_POPULATE_WRITE) != 0 && errno == EFAULT) {
        munmap(pages, mapping_size(sink));
        return;
    }
    sink->window = (Event *)(pages + lead);
}

static bool write_header(Sink *sink, int stop_errno)
{
    Header header = {.version = FORMAT_VERSION, .stop_errno = stop_errno};
    memcpy(header.magic, FORMAT_MAGIC, sizeof header.magic);
    return file_write(&sink->file, &header, sizeof header, 0) == sizeof header;
}

void sink_open(Sink *sink)
{
    int error = file_create(&sink->file);
    if (!error && !write_header(sink, 0)) {
        error = errno;
        unlink(sink->file.path);
        file_close(&sink->file);
        sink->file.path[0] = '\0';
    }
    sink->next = sink->end = 1;
    if (error)
        sink_stop(sink, error);
}

void sink_stop(Sink *sink, int error)
{
    if (sink->stopped)
        return;
    unmap_window(sink);
    sink->stopped = true;
    sink->end = 0;
    if (sink->file.path[0] && file_recover(&sink->file) == 0)
        write_header(sink, error);
    char line[PATH_MAX + 256];
    snprintf(line, sizeof line,
             "memtrace: cannot write the trace in %s (%s). Recording stops; the program runs on.\n",
             sink->file.directory, strerror(error));
    stderr_write(line, strlen(line));
}

/* Writing zeros claims disk space on any file system; a hole would give SIGBUS on a full one. */
static size_t append_zeros(Sink *sink, size_t slots)
{
    static char zeros[PIECE_BYTES];
    size_t offset = sink->end * sizeof(Event), end = offset + slots * sizeof(Event);
    for (size_t length = 0, written = 0; offset < end && written == length; offset += written) {
        length = PIECE_BYTES - offset % PIECE_BYTES;
        length = end - offset < length ? end - offset : length;
        written = file_write(&sink->file, zeros, length, offset);
    }
    return offset / sizeof(Event) - sink->end;
}

bool sink_extend(Sink *sink)
{
    if (sink->stopped)
        return false;
    unmap_window(sink);
    int error = file_recover(&sink->file);
    if (!error) {
        size_t slots = sink->end < FEWEST_SLOTS ? FEWEST_SLOTS : sink->end;
        sink->end += append_zeros(sink, slots < MOST_SLOTS ? slots : MOST_SLOTS);
        if (sink->next + 1 >= sink->end)
            error = errno;
    }
    if (error)
        sink_stop(sink, error);
    else
        map_window(sink);
    return !error;
}

void sink_write_unmapped(Sink *sink, size_t slot, Event event)
{
    if (sink->stopped)
        return;
    ino_t inode = sink->file.inode;
    int error = file_recover(&sink->file);
    if (sink->file.inode != inode)
        unmap_window(sink); /* it shows the deleted file */
    if (!error && file_write(&sink->file, &event, sizeof event, slot * sizeof event) < sizeof event)
        error = errno;
    if (error)
        sink_stop(sink, error);
}

void sink_append_payload(Sink *sink, Kind kind, uint64_t time, Fields fields, const void *bytes,
                         size_t length)
{
    for (size_t at = 0; at < length; at += PAYLOAD_BYTES) {
        Event piece = {.head = KIND_PAYLOAD};
        memcpy((char *)&piece + 1, (const char *)bytes + at,
               length - at < PAYLOAD_BYTES ? length - at : PAYLOAD_BYTES);
        sink_append(sink, event_sealed(piece));
    }
    fields.size = length;
    sink_append(sink, event_pack(kind, time, fields));
}

void sink_close(Sink *sink)
{
    unmap_window(sink);
    if (!sink->stopped) {
        int error = file_recover(&sink->file);
        if (!error && ftruncate(sink->file.descriptor, (off_t)(sink->next * sizeof(Event))) != 0)
            error = errno;
        if (error)
            sink_stop(sink, error);
    }
    file_follow(&sink->file);
    file_close(&sink->file);
}

void sink_abandon(Sink *sink)
{
    unmap_window(sink);
    file_close(&sink->file);
    sink->file.path[0] = '\0';
    sink->next = sink->end = 0;
    sink->stopped = false;
}
