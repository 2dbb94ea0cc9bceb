#include "timelines.h"

#include <errno.h>
#include <stdlib.h>

#include "digits.h"

#define SPACE_LIMIT (1 << SPACE_BITS)

bool timelines_add(Timelines *timelines, uint8_t space, const char *name, const char *path)
{
    Timeline *timeline = &timelines->spaces[space];
    return (timeline->name = strdup(name)) && (timeline->path = strdup(path));
}

static void write_text(AtomicFile *file, const char *text)
{
    atomic_write(file, text, strlen(text));
}

static bool start_file(Timeline *timeline)
{
    if (!(timeline->file = atomic_open(timeline->path)))
        return false;
    write_text(timeline->file, "# Space ");
    write_text(timeline->file, timeline->name);
    write_text(timeline->file, "\n# Time(s)  Size(MB)   HighWater(MB)   HighWater-Process(MB)\n");
    timeline->rss = -1; /* so that the first row prints its last columns */
    return true;
}

static void add_change(Timeline *timeline, uint64_t change, int64_t rss)
{
    /* Unsigned, since the sizes in a damaged trace can overflow. */
    timeline->size = (int64_t)((uint64_t)timeline->size + change);
    if (timeline->size <= timeline->high_water && rss == timeline->rss)
        return;
    if (timeline->size > timeline->high_water)
        timeline->high_water = timeline->size;
    timeline->rss = rss;
    char *out = timeline->last_columns;
    *out++ = ' ';
    out = put_mebibytes(out, timeline->high_water);
    *out++ = ' ';
    out = put_mebibytes(out, rss);
    *out++ = '\n';
    timeline->last_columns_length = (size_t)(out - timeline->last_columns);
}

static void write_row(Timeline *timeline, int64_t time)
{
    char *out = put_seconds(atomic_end(timeline->file), time);
    *out++ = ' ';
    out = put_mebibytes(out, timeline->size);
    memcpy(out, timeline->last_columns, LAST_COLUMNS_BYTES);
    atomic_extend_to(timeline->file, out + timeline->last_columns_length);
}

/* Applies the step, if any, to each file until one has failed. Returns that file's errno. */
static int first_error(Timelines *timelines, int (*step)(AtomicFile *), const char **failed)
{
    for (Timeline *each = timelines->spaces; each < timelines->spaces + SPACE_LIMIT; each++) {
        if (each->file && (step ? step(each->file) : each->file->error)) {
            *failed = each->path;
            return each->file->error;
        }
    }
    return 0;
}

int timelines_write(Timelines *timelines, const Batch *batch, const char **failed)
{
    for (size_t at = 0; at < batch->count; at++) {
        Timeline *timeline = &timelines->spaces[batch->space[at]];
        Kind kind = batch->kind[at];
        if (kind == KIND_RSS)
            timelines->rss = batch->address[at];
        if ((kind != KIND_ALLOCATE && kind != KIND_FREE) || !timeline->path)
            continue;
        if (!timeline->file && !start_file(timeline)) {
            *failed = timeline->path;
            return ENOMEM;
        }
        uint64_t size = (uint64_t)batch->size[at];
        add_change(timeline, kind == KIND_FREE ? -size : size, timelines->rss);
        if (!batch->partial[at])
            write_row(timeline, batch->time[at]);
    }
    return first_error(timelines, NULL, failed);
}

int timelines_publish(Timelines *timelines, const char **failed)
{
    return first_error(timelines, atomic_publish, failed);
}

void timelines_free(Timelines *timelines)
{
    for (int space = 0; space < SPACE_LIMIT; space++) {
        atomic_free(timelines->spaces[space].file);
        free(timelines->spaces[space].name);
        free(timelines->spaces[space].path);
    }
    memset(timelines, 0, sizeof *timelines);
}
