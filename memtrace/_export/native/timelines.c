#include "timelines.h"

#include <errno.h>
#include <stdlib.h>

#include "digits.h"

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

static void renew_ending(Timeline *timeline, int64_t high_water, int64_t rss)
{
    char *out = timeline->ending;
    *out++ = ' ';
    out = put_mebibytes(out, timeline->high_water = high_water);
    *out++ = ' ';
    out = put_mebibytes(out, timeline->rss = rss);
    *out++ = '\n';
    timeline->ending_length = (size_t)(out - timeline->ending);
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

int timelines_write(Timelines *timelines, const Batch *batch, const char **failed)
{
    const Batch columns = *batch; /* a copy, which no store to the text can change */
    Levels *levels = &timelines->levels;
    for (size_t at = 0; at < columns.count; at++) {
        uint8_t space = columns.space[at];
        Timeline *timeline = &timelines->spaces[space];
        if (!levels_follow(levels, &columns, at) || columns.partial[at] || !timeline->path)
            continue;
        if (!timeline->draft && !begin(timeline)) {
            *failed = timeline->path;
            return ENOMEM;
        }
        if (levels->high_water[space] != timeline->high_water || levels->rss != timeline->rss)
            renew_ending(timeline, levels->high_water[space], levels->rss);
        char *out = put_seconds(draft_end(timeline->draft), columns.time[at]);
        *out++ = ' ';
        out = put_mebibytes(out, levels->size[space]);
        memcpy(out, timeline->ending, ENDING_BYTES);
        draft_extend_to(timeline->draft, out + timeline->ending_length);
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
