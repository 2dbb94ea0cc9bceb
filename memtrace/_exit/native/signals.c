#include "signals.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static const int STOPPING[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, 0};
static const int OTHERS[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGPIPE, 0};
static const int CRASHES[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP, 0};

static volatile sig_atomic_t caught;
static volatile pid_t catcher;
static volatile pthread_t waiter;

static void note(int number)
{
    if (getpid() == catcher) {
        caught = number;
    } else { /* another thread forked meanwhile */
        signal(number, SIG_DFL);
        raise(number);
    }
}

/* Daemon threads run on during the wait. One in OpenBLAS has lost its buffers by then, and one that
 * returns from PyTorch to a finalised Python aborts. Untraced, the process would have been gone. */
static void hold_back_crash(int number)
{
    while (getpid() == catcher && !pthread_equal(pthread_self(), waiter))
        pause();
    signal(number, SIG_DFL);
    raise(number);
}

static bool has_handler(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* The program's handler gets the SIGCHLD that its own children have caused meanwhile. */
static void restore_sigchld(const struct sigaction *before)
{
    struct sigaction now;
    if (!has_handler(before) || sigaction(SIGCHLD, NULL, &now) != 0 || now.sa_handler != SIG_DFL)
        return;
    sigaction(SIGCHLD, before, NULL);
    siginfo_t child = {0};
    if (waitid(P_ALL, 0, &child, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) == 0 && child.si_pid)
        kill(getpid(), SIGCHLD);
}

void signals_catch(Signals *signals, bool is_over)
{
    signals->is_over = is_over;
    catcher = getpid();
    if (is_over)
        waiter = pthread_self();
    for (const int *number = STOPPING; *number; number++) {
        struct sigaction *before = &signals->before[*number];
        sigaction(*number, NULL, before);
        if (is_over ? before->sa_handler != SIG_IGN : before->sa_handler == SIG_DFL)
            signal(*number, note);
    }
    sigaction(SIGCHLD, NULL, &signals->before[SIGCHLD]);
    if (has_handler(&signals->before[SIGCHLD]))
        signal(SIGCHLD, SIG_DFL); /* the reporter is none of its business */
    for (const int *number = OTHERS; is_over && *number; number++)
        signal(*number, SIG_IGN);
    for (const int *number = CRASHES; is_over && *number; number++)
        sigaction(*number, &(struct sigaction){.sa_handler = hold_back_crash},
                  &signals->before[*number]);
}

bool signals_ask_to_stop(void)
{
    return caught;
}

void signals_release(const Signals *signals)
{
    for (const int *number = CRASHES; signals->is_over && *number; number++)
        sigaction(*number, &signals->before[*number], NULL);
    if (signals->is_over)
        return;
    restore_sigchld(&signals->before[SIGCHLD]);
    for (const int *number = STOPPING; *number; number++) {
        struct sigaction now;
        sigaction(*number, NULL, &now);
        if (now.sa_handler == note && signals->before[*number].sa_handler == SIG_DFL)
            sigaction(*number, &signals->before[*number], NULL);
    }
    int number = caught;
    caught = 0;
    if (number)
        kill(getpid(), number);
}
