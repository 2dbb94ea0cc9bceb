#define _GNU_SOURCE
#include "sandbox.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

/* Memory */

#define BOUND_BYTES ((size_t)28 << 20) /* the other 4 MiB are for static buffers and the events */
#define SMALL_STEP ((size_t)64 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define MAX_VECTOR_BYTES ((size_t)16 << 30) /* so that indices fit in 32 bits */
#define MAX_CONTAINERS 40                   /* more than this folder has static vectors or tables */

static struct {
    bool is_bounded, exceeded_bound;
    size_t charged_bytes, vector_count, table_count;
    Vector *vectors[MAX_CONTAINERS];
    HashTable *tables[MAX_CONTAINERS];
} memory;

void sandbox_begin(bool is_bounded)
{
    memory = (__typeof__(memory)){.is_bounded = is_bounded};
}

bool sandbox_is_bounded(void)
{
    return memory.is_bounded;
}

bool sandbox_charge(size_t bytes)
{
    memory.charged_bytes += bytes;
    memory.exceeded_bound = memory.is_bounded && memory.charged_bytes > BOUND_BYTES;
    return !memory.exceeded_bound;
}

/* Uses mmap, because malloc would keep the pages and adapt its thresholds to our sizes. */
bool vector_grow(Vector *vector, size_t bytes)
{
    /* Every mapped byte is charged, so a bounded scan grows in small steps. */
    size_t old = vector->mapped_bytes, step = memory.is_bounded ? old / 16 : old;
    size_t mapped = bytes > old + step ? bytes : old + step;
    size_t unit = mapped > HUGE_PAGE / 2 && !memory.is_bounded ? HUGE_PAGE : SMALL_STEP;
    mapped = (mapped + unit - 1) / unit * unit;
    if (mapped >= MAX_VECTOR_BYTES || !sandbox_charge(mapped - old))
        return false;
    void *items = vector->items ? mremap(vector->items, old, mapped, MREMAP_MAYMOVE)
                                : mmap(NULL, mapped, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (items == MAP_FAILED)
        return false;
    if (mapped >= HUGE_PAGE) /* faults on small pages would take a third of a scan's time */
        madvise(items, mapped, MADV_HUGEPAGE);
    if (!vector->items)
        memory.vectors[memory.vector_count++] = vector;
    vector->items = items;
    vector->mapped_bytes = mapped;
    return true;
}

Fields *sandbox_entry(HashTable *table, uint64_t key)
{
    bool is_first = !table->entries;
    /* malloc may keep a table's old pages when it grows, so each size is charged in full. */
    if (table_is_full(table) && !sandbox_charge(2 * table->capacity * sizeof(Entry)))
        abandon_scan();
    Fields *value = table_insert(table, key ? key : 1);
    if (!value)
        abandon_scan();
    if (is_first)
        memory.tables[memory.table_count++] = table;
    return value;
}

bool sandbox_end(void)
{
    while (memory.vector_count) {
        Vector *vector = memory.vectors[--memory.vector_count];
        munmap(vector->items, vector->mapped_bytes);
        *vector = (Vector){0};
    }
    while (memory.table_count)
        table_clear(memory.tables[--memory.table_count]);
    return memory.exceeded_bound;
}

/* Crashes */

/* A failed assertion or an uncaught C++ exception raises SIGABRT. */
static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
#define SIGNAL_COUNT (sizeof crash_signals / sizeof *crash_signals)

enum { ABANDONED = 1, CRASHED };

static sigjmp_buf end_of_scan;
static _Atomic pthread_t scanning_thread;
static struct sigaction program_actions[NSIG];
/* Set if a thread without the GIL installed its own handler during a scan. That handler forwards
 * signals to ours, so installing ours on top of it again would make a loop. */
static bool is_displaced[NSIG];

void abandon_scan(void)
{
    siglongjmp(end_of_scan, ABANDONED);
}

static void forward_to_program(int number, siginfo_t *info, void *context)
{
    const struct sigaction *action = &program_actions[number];
    bool was_sent = info->si_code <= 0;
    if (action->sa_handler == SIG_IGN && was_sent)
        return;
    if (action->sa_handler == SIG_DFL || action->sa_handler == SIG_IGN) {
        sigaction(number, action, NULL); /* a faulting instruction runs again on return */
        if (was_sent)
            raise(number);
    } else if (action->sa_flags & SA_SIGINFO) {
        action->sa_sigaction(number, info, context);
    } else {
        action->sa_handler(number);
    }
}

static void on_crash(int number, siginfo_t *info, void *context)
{
    bool is_from_abort = number == SIGABRT && info->si_code == SI_TKILL && info->si_pid == getpid();
    if (pthread_equal(scanning_thread, pthread_self()) && (info->si_code > 0 || is_from_abort))
        siglongjmp(end_of_scan, CRASHED);
    forward_to_program(number, info, context);
}

static void install_handler(int number)
{
    if (is_displaced[number])
        return;
    sigaction(number, NULL, &program_actions[number]);
    struct sigaction ours = program_actions[number];
    ours.sa_sigaction = on_crash;
    ours.sa_flags = (ours.sa_flags & (SA_NODEFER | SA_RESTART)) | SA_SIGINFO | SA_ONSTACK;
    sigaction(number, &ours, NULL);
}

static void remove_handler(int number)
{
    struct sigaction current;
    sigaction(number, NULL, &current);
    is_displaced[number] |= current.sa_sigaction != on_crash;
    if (!is_displaced[number])
        sigaction(number, &program_actions[number], NULL);
}

/* Returns true if the function crashed. */
static bool call_until_jump(void (*function)(void *context), void *context)
{
    switch (sigsetjmp(end_of_scan, false)) {
    case 0:
        function(context);
        return false;
    case ABANDONED:
        return false;
    default:
        return true;
    }
}

bool sandbox_run(void (*function)(void *context), void *context)
{
    static char handler_stack[64 << 10]; /* in case the scan overflows the thread's stack */
    stack_t program_stack;
    bool has_stack = !sigaltstack(
        &(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, &program_stack);
    sigset_t signals, program_mask;
    sigemptyset(&signals);
    for (size_t index = 0; index < SIGNAL_COUNT; index++) {
        install_handler(crash_signals[index]);
        if (crash_signals[index] != SIGABRT) /* abort() unblocks that one itself */
            sigaddset(&signals, crash_signals[index]);
    }
    pthread_sigmask(SIG_UNBLOCK, &signals, &program_mask);

    scanning_thread = pthread_self();
    bool has_crashed = call_until_jump(function, context);
    scanning_thread = 0;

    pthread_sigmask(SIG_SETMASK, &program_mask, NULL);
    for (size_t index = 0; index < SIGNAL_COUNT; index++)
        remove_handler(crash_signals[index]);
    if (has_stack)
        sigaltstack(&program_stack, NULL);
    return has_crashed;
}
