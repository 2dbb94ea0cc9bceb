#include "stacks.h"

#include "text.h"

/* Recursion can make stacks without number. Past this many, new ones keep their inner end. */
#define DEEP_STACK_LIMIT 50000
#define SHALLOW_DEPTH 8

/* Keys of known stacks are made of addresses within code objects. Holding on to those objects
 * would change the program, so the keys are dropped when one of them dies. */
static Table watched_code;
static destructor original_code_dealloc;

static void code_dealloc(PyObject *code)
{
    Fields unused;
    recorders_lock();
    if (table_remove(&watched_code, (uintptr_t)code, &unused))
        EACH_RECORDER (recorder)
            table_clear(&recorder->state.known_stacks);
    recorders_unlock();
    original_code_dealloc(code);
}

void stacks_watch_code(void)
{
    if (!original_code_dealloc) {
        original_code_dealloc = PyCode_Type.tp_dealloc;
        PyCode_Type.tp_dealloc = code_dealloc;
    }
}

static _Thread_local struct {
    uint64_t key; /* 0 outside tasks */
    char name[200];
} task;

static _Atomic bool has_tasks; /* spares other programs a call to find the thread's own storage */

void stacks_set_task(const char *name)
{
    has_tasks = true;
    snprintf(task.name, sizeof task.name, "%s", name);
    task.key = name[0] ? hash_bytes(task.name, strlen(task.name)) : 0;
}

/* NULL stands for the task. */
static uint32_t frame_id(Recorder *recorder, const Frame *frame)
{
    static Text text;
    static TableName frames; /* their ids, by the hash of their text */
    if (frame)
        text_name_frame(&text, *frame);
    else
        text.length = (size_t)sprintf(text.bytes, "0%c" TASK_FILE "%c%s", 0, 0, task.name) + 1;
    bool is_new;
    uint32_t id = table_number(recorder_table(recorder, &frames),
                               hash_bytes(text.bytes, text.length), &is_new);
    if (is_new) {
        if (frame)
            text_add_source(&text, *frame);
        recorder_emit_payload(recorder, KIND_FRAME, (Fields){.id = id}, text.bytes, text.length);
    }
    return id;
}

RARE static uint32_t define_stack(Recorder *recorder, uint64_t key)
{
    static Frame frames[DEPTH_LIMIT];
    static uint32_t frame_ids[DEPTH_LIMIT + 1];
    static TableName name;
    Table *stacks = recorder_table(recorder, &name); /* their ids, by the hash of their frames */
    TraceState *state = &recorder->state;
    int count = frames_list(frames, recorder->depth);
    bool cacheable = true;
    for (int index = 0; index < count; index++) {
        if (!(frame_ids[index] = frame_id(recorder, &frames[index])))
            return 0;
        cacheable &= table_insert(&watched_code, (uintptr_t)frames[index].code) != NULL;
    }
    if (task.key && !(frame_ids[count++] = frame_id(recorder, NULL)))
        return 0;

    size_t length = (size_t)count * sizeof *frame_ids;
    if (stacks->count >= DEEP_STACK_LIMIT && count > SHALLOW_DEPTH &&
        !table_find(stacks, hash_bytes(frame_ids, length)))
        length = SHALLOW_DEPTH * sizeof *frame_ids;
    bool is_new;
    uint32_t id = table_number(stacks, hash_bytes(frame_ids, length), &is_new);
    if (is_new)
        recorder_emit_payload(recorder, KIND_STACK, (Fields){.id = id}, frame_ids, length);

    if (state->known_stacks.count >= DEEP_STACK_LIMIT)
        table_clear(&state->known_stacks);
    Fields *known = cacheable ? table_insert(&state->known_stacks, key) : NULL;
    if (known)
        known->id = id;
    return id;
}

uint32_t stack_id(Recorder *recorder)
{
    if (!recorder->depth)
        return 0;
    uint64_t key = frames_key(recorder->depth, has_tasks ? task.key : 0);
    Fields *known = table_find(&recorder->state.known_stacks, key);
    return known ? known->id : define_stack(recorder, key);
}
