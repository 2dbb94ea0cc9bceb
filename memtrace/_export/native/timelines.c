#include "timelines.h"

#include <errno.h>
#include <stdlib.h>

bool timelines_add(Timelines *timelines, uint8_t space, const char *name, const char *path)
{
    Timeline *timeline = &timelines->spaces[space];
    return timeline->name || ((timeline->name = strdup(name)) && (timeline->path = strdup(path)));
}

static void write_text(Draft *draft, const char *text)
{
    draft_write(draft, text, strlen(text));
}

static bool begin(Timeline *timeline)
{
    if (!(timeline->draft = draft_open(timeline->path)))
        return false;
    write_text(timeline->draft, "# Space ");
    write_text(timeline->draft, timeline->name);
    write_text(timeline->draft, "\n# Time(s)  Size(MB)   HighWater(MB)   HighWater-Process(MB)\n");
    timeline->high_water = -1;
    return true;
}

/* Returns its length. */
static size_t renew_ending(Timeline *timeline, int64_t high_water, int64_t rss)
{
    char *out = timeline->ending;
    *out++ = ' ';
    out = put_mebibytes(out, timeline->high_water = high_water);
    *out++ = ' ';
    out = put_mebibytes(out, timeline->rss = rss);
    *out++ = '\n';
    return timeline->ending_length = (size_t)(out - timeline->ending);
}

/* Returns the first errno among the drafts. */
static int first_error(Timelines *timelines, int (*step)(Draft *), const char **failed)
{
    for (Timeline *each = timelines->spaces; each < timelines->spaces + MOST_SPACES; each++) {
        if (each->draft && (step ? step(each->draft) : each->draft->error)) {
            *failed = each->path;
            return each->draft->error;
        }
    }
    return 0;
}

/* Prints the rows of a space from `at` on, until an event of another kind or space comes, or the
 * buffer is full. Returns where it stopped. What it needs for each row stays in registers. */
static size_t write_rows(Timeline *timeline, Levels *levels, const Batch *batch, size_t at)
{
    const Batch columns = *batch;
    const uint8_t space = columns.space[at];
    Level level = levels->spaces[space];
    if (level.high_water != timeline->high_water || levels->rss != timeline->rss)
        renew_ending(timeline, level.high_water, levels->rss);
    char *out = draft_end(timeline->draft);
    const char *full = timeline->draft->buffer + DRAFT_BUFFER_BYTES;
    size_t ending_length = timeline->ending_length;
    for (; at < columns.count && out < full && is_row(&columns, at) && columns.space[at] == space;
         at++) {
        int64_t time = columns.time[at];
        if (level_add(&level, change_of(&columns, at)))
            ending_length = renew_ending(timeline, level.high_water, levels->rss);
        if (columns.partial[at])
            continue;
        out = put_seconds(out, &timeline->latest, time);
        *out++ = ' ';
        out = put_mebibytes(out, level.size);
        memcpy(out, timeline->ending, ENDING_BYTES);
        out += ending_length;
    }
    levels->spaces[space] = level;
    draft_extend_to(timeline->draft, out);
    return at;
}

int timelines_write(Timelines *timelines, const Batch *batch, const char **failed)
{
    for (size_t at = 0; at < batch->count;) {
        Timeline *timeline = &timelines->spaces[batch->space[at]];
        if (!is_row(batch, at) || !timeline->path) {
            follow_rss(&timelines->levels, batch, at++);
        } else if (timeline->draft || begin(timeline)) {
            at = write_rows(timeline, &timelines->levels, batch, at);
        } else {
            *failed = timeline->path;
            return ENOMEM;
        }
    }
    return first_error(timelines, NULL, failed);
}

int timelines_publish(Timelines *timelines, const char **failed)
{
    return first_error(timelines, draft_publish, failed);
}

void timelines_free(Timelines *timelines)
{
    for (int space = 0; space < MOST_SPACES; space++) {
        draft_free(timelines->spaces[space].draft);
        free(timelines->spaces[space].name);
        free(timelines->spaces[space].path);
    }
    memset(timelines, 0, sizeof *timelines);
}
