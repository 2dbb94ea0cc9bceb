#define _GNU_SOURCE
#include "guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

/* SIGABRT comes of a failed assertion, or of a C++ exception that nothing catches. */
static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
#define SIGNAL_COUNT (sizeof crash_signals / sizeof *crash_signals)

static sigjmp_buf end_of_scan;
static _Atomic pthread_t scanning_thread;
static struct sigaction program_actions[NSIG];
/* Whether a thread without the GIL installed a handler during a scan. That handler passes signals
 * on to ours, so ours must never again be put in front of it. */
static bool is_displaced[NSIG];

void abandon_scan(void)
{
    siglongjmp(end_of_scan, SCAN_ABANDONED);
}

static void pass_to_program(int number, siginfo_t *info, void *context)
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
        siglongjmp(end_of_scan, SCAN_CRASHED);
    pass_to_program(number, info, context);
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

static ScanOutcome run_until_jump(void (*scan)(void *context), void *context)
{
    switch (sigsetjmp(end_of_scan, false)) {
    case SCAN_COMPLETE:
        scan(context);
        return SCAN_COMPLETE;
    case SCAN_ABANDONED:
        return SCAN_ABANDONED;
    default:
        return SCAN_CRASHED;
    }
}

ScanOutcome guard_run(void (*scan)(void *context), void *context)
{
    static char handler_stack[64 << 10]; /* for a scan that overflows its thread's own */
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
    ScanOutcome outcome = run_until_jump(scan, context);
    scanning_thread = 0;

    pthread_sigmask(SIG_SETMASK, &program_mask, NULL);
    for (size_t index = 0; index < SIGNAL_COUNT; index++)
        remove_handler(crash_signals[index]);
    if (has_stack)
        sigaltstack(&program_stack, NULL);
    return outcome;
}
