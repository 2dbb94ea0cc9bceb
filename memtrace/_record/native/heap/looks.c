/* A look inside an allocator finds the new block in no variable yet. Where such blocks matter, a
 * second look follows when the statement is over, unless the level has changed by then. */
#include "looks.h"

#include <stdatomic.h>

#include "allowance.h"
#include "core/coarse.h"
#include "module.h"
#include "objects.h"
#include "report.h"
#include "statement.h"

#define EXIT_BYTES (64 << 20)
#define SMALL_BYTES (1 << 20)
#define SCALAR_BYTES 256
#define MOST_POLLS 16000 /* Python repeats a call that asks for itself 32 times at each stop */

/* A space's live bytes: the most so far, those at the last look, and those taken since. */
typedef struct {
    int64_t high, looked, taken;
} Levels;

/* When one recorder looks. The lock guards `levels`, `due` and the list. */
typedef struct Schedule {
    Recorder *recorder;
    struct Schedule *next;
    _Atomic uint64_t spent[NEED_COUNT];
    _Atomic uint64_t written; /* the bytes of the trace that looks take */
    Levels levels[SPACE_COUNT];
    struct Due {
        Asking asking; /* without bytes if no look is due */
        Need need;
        Space space;
    } due, followed;
    Statement statement; /* of the followed allocation */
    Loose loose;
    int polls_left;
    int64_t live_at_exit; /* once that look is the latest */
} Schedule;

_Thread_local bool scans_are_deferred;

static Schedule *schedules;
static _Atomic bool is_any_due, is_call_pending;

#define EACH_SCHEDULE(name) for (Schedule *name = schedules; name; name = name->next)

static bool can_look_here(void)
{
    return !scans_are_deferred && thread_holds_gil() && heap_is_whole();
}

static bool is_affordable(const Schedule *schedule, Need need)
{
    const Recorder *recorder = schedule->recorder;
    bool has_room = need_is_pressing(need) || schedule->written < recorder->max_size / 16;
    return has_room && allowance_permits(need, schedule->spent[need], recorder_time(recorder));
}

/* Time in which the thread did not run is not the look's. */
static Loose pay_for_look(Schedule *schedule, ScanReason reason, struct Due due,
                          const Loose *to_beat)
{
    uint64_t start = read_clock(CLOCK_THREAD_CPUTIME_ID);
    Loose loose = {.written = to_beat ? look_nearby(schedule->recorder, due.space) : 0};
    if (!loose.written)
        loose = look_and_write(schedule->recorder, reason, due.asking, to_beat);
    schedule->spent[due.need] += read_clock(CLOCK_THREAD_CPUTIME_ID) - start;
    schedule->written += loose.written;
    schedule->live_at_exit = 0;
    return loose;
}

static bool is_first_time(Recorder *recorder, uint64_t key)
{
    static TableName occasions;
    bool is_new;
    table_number(recorder_table(recorder, &occasions), key, &is_new);
    return is_new;
}

/* Peaks */

static Need need_at(Recorder *recorder, Levels *levels, const Fields *block)
{
    int64_t level = recorder->state.live[block->space];
    levels->taken += (int64_t)block->size;
    bool is_high = level > levels->high;
    levels->high = Py_MAX(level, levels->high);
    /* Once the peak is mended, a lower one takes its place, and its blocks need names too. */
    bool is_new_line = 2 * level > levels->high && 16 * (int64_t)block->size > level &&
                       is_first_time(recorder, block->id + 1);
    int64_t growth = level - levels->looked;
    if (!is_high)
        return is_new_line && level >= SMALL_BYTES ? FOR_NEW_LINE : NO_NEED;
    /* A few bytes on the host are scalars, or CuPy's tables, and worth no look. */
    if (level < (types_of_sorts[CUPY_ARRAY] ? SMALL_BYTES : SCALAR_BYTES) &&
        (block->space == HOST || block->space == CUDA_HOST_PINNED))
        return NO_NEED;
    if (level < SMALL_BYTES)
        return 2 * growth >= level     ? FOR_SMALL_DOUBLING
               : 100 * growth >= level ? FOR_SMALL_HIGH
                                       : NO_NEED;
    return 2 * growth >= level             ? FOR_DOUBLING
           : 20 * growth >= level          ? FOR_GROWTH
           : 20 * levels->taken >= level   ? FOR_NEW_BLOCKS
           : 1000 * levels->taken >= level ? FOR_ANY_HIGH
                                           : NO_NEED;
}

static void on_recorded(Recorder *recorder, uint64_t key, const Fields *block)
{
    EACH_SCHEDULE (schedule) {
        if (schedule->recorder != recorder || !recorder->explain)
            continue;
        Need need = need_at(recorder, &schedule->levels[block->space], block);
        if (need && is_affordable(schedule, need) && coarse_admits(recorder, KIND_SCAN)) {
            schedule->due = (struct Due){{key, block->size, 0}, need, block->space};
            is_any_due = true;
        }
    }
}

static void look_at_peak(Schedule *schedule)
{
    recorders_lock();
    struct Due due = schedule->due;
    schedule->due.asking.bytes = 0;
    for (Space space = 0; space < SPACE_COUNT && due.asking.bytes; space++) {
        schedule->levels[space].looked = schedule->recorder->state.live[space];
        schedule->levels[space].taken = 0;
    }
    Levels levels = schedule->levels[due.space];
    recorders_unlock();
    if (!due.asking.bytes)
        return;
    schedule->loose = pay_for_look(schedule, SCAN_PEAK, due, NULL);
    bool matters = levels.looked == levels.high && levels.high >= SMALL_BYTES &&
                   10 * schedule->loose.temporary[due.space] > (uint64_t)levels.high;
    if (matters) {
        schedule->followed = due;
        schedule->polls_left = MOST_POLLS;
        statement_note(&schedule->statement, PyThreadState_Get());
    }
}

static void follow_up(Schedule *schedule, bool has_moved)
{
    Space space = schedule->followed.space;
    recorders_lock();
    bool is_at_peak = schedule->recorder->state.live[space] == schedule->levels[space].high &&
                      !schedule->levels[space].taken;
    recorders_unlock();
    schedule->polls_left = is_at_peak ? schedule->polls_left - 1 : 0;
    if (!is_at_peak || !has_moved || !statement_is_over(&schedule->statement))
        return;
    schedule->polls_left = 0;
    if (is_affordable(schedule, FOR_NEW_BLOCKS))
        pay_for_look(schedule, SCAN_PEAK, (struct Due){{0}, FOR_NEW_BLOCKS, space},
                     &schedule->loose);
}

static int between_bytecodes(void *unused);

static void ask_for_call(void)
{
    if (!atomic_exchange(&is_call_pending, true) && !call_soon(between_bytecodes))
        is_call_pending = false;
}

static void catch_up(void)
{
    if (atomic_exchange(&is_any_due, false))
        EACH_SCHEDULE (schedule)
            look_at_peak(schedule);
    EACH_SCHEDULE (schedule)
        if (schedule->polls_left)
            ask_for_call();
}

void scans_run_deferred(void)
{
    if (is_any_due && can_look_here())
        catch_up();
}

static int between_bytecodes(void *Py_UNUSED(unused))
{
    static uint64_t last_place;
    is_call_pending = false;
    if (!can_look_here()) /* the next allocation tries again */
        return 0;
    uint64_t place = frames_key(2, 0);
    EACH_SCHEDULE (schedule)
        if (schedule->polls_left)
            follow_up(schedule, place != last_place);
    last_place = place;
    catch_up();
    return 0;
}

static void on_allocated(uint64_t Py_UNUSED(key), const Fields *block)
{
    if (!is_any_due)
        return;
    /* PyTorch tells of a block under its allocator's lock, which a tensor's tp_traverse may need.
     */
    if (block->space != TORCH_CUDA && can_look_here())
        catch_up();
    else if (Py_IsInitialized())
        ask_for_call();
}

static Listener explaining = {.recorded = on_recorded, .allocated = on_allocated};

/* The other occasions */

static void on_failed(Space space, int Py_UNUSED(device), uint64_t size)
{
    if (!can_look_here())
        return;
    EACH_SCHEDULE (schedule) {
        Recorder *recorder = schedule->recorder;
        if (!recorder_traces(recorder, space))
            continue;
        recorders_lock();
        bool is_recorded = coarse_admits(recorder, KIND_WANTED); /* as often as the failure */
        bool is_new = is_first_time(recorder, frames_key(DEPTH_LIMIT, space));
        recorders_unlock();
        Need need = is_new ? FOR_NEW_FAILURE : FOR_ANY_FAILURE;
        if (is_recorded && is_affordable(schedule, need))
            pay_for_look(schedule, SCAN_FAILURE, (struct Due){{0, size, 0}, need, space}, NULL);
    }
}

static void on_started(Recorder *recorder)
{
    Schedule *schedule = malloc(sizeof *schedule);
    if (!schedule)
        return;
    *schedule = (Schedule){.recorder = recorder, .next = schedules};
    schedules = schedule;
    if (recorder->explain)
        listener_add(&explaining);
}

static void look_at_exit(Schedule *schedule)
{
    Recorder *recorder = schedule->recorder;
    int64_t live = 0;
    recorders_lock();
    for (Space space = 0; space < SPACE_COUNT; space++)
        live += recorder->state.live[space];
    recorders_unlock();
    bool is_news = 9 * live > 10 * schedule->live_at_exit;
    if (!is_news || live < (recorder->explain ? 1 : EXIT_BYTES) || !can_look_here())
        return;
    look_and_write(recorder, SCAN_EXIT, (Asking){0}, NULL);
    schedule->live_at_exit = live;
}

static void on_finishing(Recorder *recorder, bool Py_UNUSED(is_whole_process))
{
    bool is_explaining = false;
    Schedule *ended = NULL;
    recorders_lock();
    for (Schedule **link = &schedules, *schedule; (schedule = *link);)
        if (schedule->recorder == recorder) {
            *link = schedule->next;
            ended = schedule;
        } else {
            is_explaining |= schedule->recorder->explain;
            link = &schedule->next;
        }
    recorders_unlock();
    if (!is_explaining)
        listener_remove(&explaining);
    if (ended)
        look_at_exit(ended);
    free(ended);
}

static void on_forked(void)
{
    EACH_SCHEDULE (schedule)
        *schedule = (Schedule){.recorder = schedule->recorder, .next = schedule->next};
    is_any_due = is_call_pending = false;
}

LISTEN(.failed = on_failed, .started = on_started, .finishing = on_finishing, .forked = on_forked)

static PyObject *heap_scan(PyObject *Py_UNUSED(module), PyObject *argument)
{
    Recorder *recorder = (Recorder *)argument; /* only compared, until it is found to run */
    bool can_look = recorder_is_running(recorder) && can_look_here();
    return PyBool_FromLong(can_look &&
                           look_and_write(recorder, SCAN_REQUEST, (Asking){0}, NULL).written);
}

static PyObject *heap_scan_at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    EACH_SCHEDULE (schedule)
        look_at_exit(schedule);
    Py_RETURN_NONE;
}

static PyObject *heap_prepare(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *callbacks, *marks;
    PyTypeObject *python_class;
    if (!PyArg_ParseTuple(args, "OO!O!", &callbacks, &PyTuple_Type, &marks, &PyType_Type,
                          &python_class))
        return NULL;
    traverse_of_python_classes = python_class->tp_traverse;
    Py_XSETREF(library_marks, Py_NewRef(marks));
    if (!collector_find(callbacks))
        return PyErr_Format(PyExc_LookupError, "the collector's state was not found");
    Py_RETURN_NONE;
}

PYTHON_FUNCTIONS({"heap_scan", heap_scan, METH_O, NULL},
                 {"heap_scan_at_exit", heap_scan_at_exit, METH_NOARGS, NULL},
                 {"heap_prepare", heap_prepare, METH_VARARGS, NULL})
