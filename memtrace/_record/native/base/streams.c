#define _GNU_SOURCE
#include "streams.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clock.h"

#define DESCRIPTORS_SEARCHED 1024
#define DRAIN_TIME SECOND

static struct stat first_stderr, latest_log;

unsigned streams_reserve(void)
{
    unsigned reserved = 0;
    int descriptor;
    while ((descriptor = open("/", O_PATH | O_CLOEXEC)) >= 0 && descriptor <= STDERR_FILENO)
        reserved |= 1u << descriptor;
    if (descriptor >= 0)
        close(descriptor);
    return reserved;
}

void streams_release(unsigned reserved)
{
    int error = errno;
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        if (reserved >> descriptor & 1 && fcntl(descriptor, F_GETFL) & O_PATH)
            close(descriptor); /* unless another thread has put a file there with dup2() */
    errno = error;
}

int open_private(const char *path, int flags)
{
    unsigned reserved = streams_reserve();
    int descriptor = open(path, flags | O_CLOEXEC, 0666);
    streams_release(reserved);
    return descriptor;
}

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* Descriptors that are inherited or made by dup2() lack FD_CLOEXEC. Those that Python opens have
 * it. */
static bool stat_stderr(struct stat *status)
{
    return fcntl(STDERR_FILENO, F_GETFD) == 0 && fstat(STDERR_FILENO, status) == 0;
}

void stderr_remember(void)
{
    stat_stderr(&first_stderr);
}

/* A duplicate is the only sign that the file came from dup2(), and not from a C library's
 * open(). */
static bool stderr_has_duplicate(const struct stat *status)
{
    struct stat other;
    for (int descriptor = 0; descriptor < DESCRIPTORS_SEARCHED; descriptor++)
        if (descriptor != STDERR_FILENO && fstat(descriptor, &other) == 0 &&
            is_same_file(&other, status) &&
            fcntl(descriptor, F_GETFL) == fcntl(STDERR_FILENO, F_GETFL) &&
            lseek(descriptor, 0, SEEK_CUR) == lseek(STDERR_FILENO, 0, SEEK_CUR))
            return true;
    return false;
}

bool stderr_is_intact(void)
{
    struct stat status;
    if (!stat_stderr(&status))
        return false;
    if (is_same_file(&status, &first_stderr))
        return true;
    if (!is_same_file(&status, &latest_log) && stderr_has_duplicate(&status))
        latest_log = status;
    return is_same_file(&status, &latest_log);
}

/* O_NONBLOCK would be simpler, but the program and other processes share that flag. */
bool stream_is_ready(int descriptor)
{
    static atomic_bool is_stalled;
    uint64_t deadline = monotonic_time() + (is_stalled ? 0 : DRAIN_TIME);
    struct pollfd stream = {.fd = descriptor, .events = POLLOUT};
    while (descriptor != STDERR_FILENO || stderr_is_intact()) {
        if (poll(&stream, 1, 0) > 0) {
            is_stalled = false;
            return stream.revents == POLLOUT;
        }
        if (monotonic_time() >= deadline) {
            is_stalled = true;
            break;
        }
        usleep(5000); /* not in poll(), since the program may replace the file meanwhile */
    }
    return false;
}

void stderr_write(const char *text, size_t length)
{
    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    ssize_t count = 0;
    while (length && stream_is_ready(STDERR_FILENO) &&
           (count = write(STDERR_FILENO, text, length < PIPE_BUF ? length : PIPE_BUF)) > 0) {
        text += count;
        length -= (size_t)count;
    }
    if (count < 0 && (errno == EPIPE || errno == EFBIG))
        sigtimedwait(&signals, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
