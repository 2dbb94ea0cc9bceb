#include "signals.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static const int STOPPING[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, 0};
static const int IGNORED[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGPIPE, 0};
static const int CRASHES[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP, 0};

static volatile sig_atomic_t caught;
static volatile pid_t process; /* a child that another thread forks inherits the handlers below */
static volatile pthread_t waiting_thread;

static void (*handler_of(int number))(int)
{
    struct sigaction action;
    sigaction(number, NULL, &action);
    return action.sa_handler;
}

static void take_default_action(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

static void remember_signal(int number)
{
    if (getpid() == process)
        caught = number;
    else
        take_default_action(number);
}

void signals_hold(bool is_over)
{
    process = getpid();
    for (const int *number = STOPPING; *number; number++)
        if (is_over ? handler_of(*number) != SIG_IGN : handler_of(*number) == SIG_DFL)
            signal(*number, remember_signal);
    for (const int *number = IGNORED; is_over && *number; number++)
        signal(*number, SIG_IGN);
}

bool signals_ask_to_stop(void)
{
    return caught;
}

void signals_release(void)
{
    for (const int *number = STOPPING; *number; number++)
        if (handler_of(*number) == remember_signal)
            signal(*number, SIG_DFL);
    int number = caught;
    caught = 0;
    if (number)
        kill(getpid(), number);
}

/* Daemon threads keep running during the wait. One in OpenBLAS has lost its buffers by then, and
 * one that returns from PyTorch to a finalised Python aborts. Untraced, the process would have
 * exited first, with the program's own status. */
static void suspend_crashed_thread(int number)
{
    while (getpid() == process && !pthread_equal(pthread_self(), waiting_thread))
        pause();
    take_default_action(number);
}

static bool has_handler(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

void signals_begin_wait(SavedActions *saved, bool is_over)
{
    sigaction(SIGCHLD, NULL, &saved->before[SIGCHLD]);
    if (has_handler(&saved->before[SIGCHLD]))
        signal(SIGCHLD, SIG_DFL);
    saved->is_over = is_over;
    if (!is_over)
        return;
    waiting_thread = pthread_self();
    struct sigaction suspend = {.sa_handler = suspend_crashed_thread};
    for (const int *number = CRASHES; *number; number++)
        sigaction(*number, &suspend, &saved->before[*number]);
}

void signals_end_wait(const SavedActions *saved)
{
    if (saved->is_over) {
        for (const int *number = CRASHES; *number; number++)
            sigaction(*number, &saved->before[*number], NULL);
    } else if (has_handler(&saved->before[SIGCHLD]) && handler_of(SIGCHLD) == SIG_DFL) {
        sigaction(SIGCHLD, &saved->before[SIGCHLD], NULL);
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) == 0 && child.si_pid)
            kill(getpid(), SIGCHLD);
    }
}
