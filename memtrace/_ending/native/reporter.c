/* A child that is made without an exit signal raises no SIGCHLD, and a plain wait() passes it by.
 * But exec makes it an ordinary child again. So such a child stays, as the command's parent. It
 * shares this process's memory and descriptors, and so costs nothing however large those are. */
#define _GNU_SOURCE
#include "reporter.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define STACK_BYTES (64 << 10)

/* These functions run on stacks that AddressSanitizer does not know. */
#define ON_OWN_STACK __attribute__((no_sanitize_address))

typedef struct {
    char **command, **environment;
    int output;
    bool is_tied;
    char *stack;
    atomic_bool has_started; /* from then on the children touch neither this nor errno */
} Launch;

ON_OWN_STACK static int become_command(void *argument)
{
    const Launch *launch = argument;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int output = fcntl(launch->output, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(STDIN_FILENO);
    open("/dev/null", O_RDWR);
    dup2(STDIN_FILENO, STDOUT_FILENO);
    dup2(output < 0 ? STDIN_FILENO : output, STDERR_FILENO);
    execve(launch->command[0], launch->command, launch->environment);
    return EXIT_FAILURE;
}

ON_OWN_STACK static int be_its_parent(void *argument)
{
    Launch *launch = argument;
    if (launch->is_tied)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGCHLD, SIG_DFL); /* where it is ignored, there is no status to wait for */
    pid_t pid = clone(become_command, launch->stack, CLONE_VM | CLONE_VFORK | SIGCHLD, launch);
    launch->has_started = true;
    int status = 0;
    return pid < 0 || syscall(SYS_wait4, pid, &status, 0, NULL) != pid || status;
}

static void forget(Reporter *reporter, bool has_failed)
{
    free(reporter->stacks);
    *reporter = (Reporter){.has_failed = has_failed};
}

void reporter_start(Reporter *reporter, char **command, char **environment, int output,
                    bool is_tied)
{
    *reporter = (Reporter){.pid = -1, .stacks = malloc(2 * STACK_BYTES)};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    Launch launch = {command, environment, output, is_tied, NULL, false};
    if (reporter->stacks) {
        launch.stack = reporter->stacks + STACK_BYTES;
        reporter->pid =
            clone(be_its_parent, launch.stack + STACK_BYTES, CLONE_VM | CLONE_FILES, &launch);
    }
    if (reporter->pid < 0)
        forget(reporter, true);
    while (!launch.has_started && !reporter_has_ended(reporter))
        usleep(50);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool reporter_has_ended(Reporter *reporter)
{
    int status = 0;
    if (reporter->pid && waitpid(reporter->pid, &status, __WCLONE | WNOHANG) != 0)
        forget(reporter, status != 0);
    return !reporter->pid;
}

void reporter_stop(Reporter *reporter)
{
    if (reporter->pid)
        kill(reporter->pid, SIGKILL);
    while (!reporter_has_ended(reporter))
        usleep(50);
}
