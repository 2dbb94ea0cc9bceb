#define _GNU_SOURCE
#include "reporter.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "_record/native/core/streams.h"

Reporter reporter_start(char **command, char **environment)
{
    Reporter reporter = {.output = -1};
    if (!*command)
        return reporter;
    unsigned reserved = streams_reserve();
    reporter.output = memfd_create("memtrace", MFD_CLOEXEC);
    streams_release(reserved);

    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    reporter.has_failed =
        posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDWR, 0) ||
        posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO) ||
        posix_spawn_file_actions_adddup2(&files, reporter.output, STDERR_FILENO) ||
        posix_spawn(&reporter.pid, command[0], &files, &attributes, command, environment);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return reporter;
}

static void reap(Reporter *reporter, int options)
{
    int status = 0; /* there is none if the program ignores SIGCHLD, or waits for any child */
    pid_t ended;
    do
        ended = waitpid(reporter->pid, &status, options);
    while (ended < 0 && errno == EINTR);
    if (ended)
        *reporter = (Reporter){.has_failed = status != 0, .output = reporter->output};
}

bool reporter_has_ended(Reporter *reporter)
{
    if (reporter->pid)
        reap(reporter, WNOHANG);
    return !reporter->pid;
}

char *reporter_finish(Reporter *reporter)
{
    if (!reporter_has_ended(reporter)) {
        kill(reporter->pid, SIGKILL);
        reap(reporter, 0);
    }
    if (reporter->output < 0)
        return NULL;
    off_t length = lseek(reporter->output, 0, SEEK_END);
    char *text = length > 0 ? calloc(1, (size_t)length + 1) : NULL;
    if (text && pread(reporter->output, text, (size_t)length, 0) != length)
        reporter->has_failed = true;
    close(reporter->output);
    return text;
}
