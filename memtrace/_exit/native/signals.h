/* Keeps signals from changing how a process ends while memtrace finishes its files. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Catches the signals that ask a process to stop, such as SIGINT and SIGTERM. If the program
 * `is_over`, it would have exited by now, so these and all timers are ignored for good. Otherwise
 * only those that would have killed it are caught, and signals_release() must follow. */
void signals_hold(bool is_over);
/* Whether one of those signals has arrived. */
bool signals_ask_to_stop(void);
/* Restores the default actions, and sends again the signal that was caught, if any. */
void signals_release(void);

/* The actions that signals_begin_wait() has replaced. */
typedef struct {
    bool is_over;
    struct sigaction before[NSIG];
} SavedActions;

/* Hides the reporter from the program's SIGCHLD handler. If the program `is_over`, also suspends
 * any other thread that crashes. */
void signals_begin_wait(SavedActions *saved, bool is_over);
/* Undoes signals_begin_wait(). The program gets SIGCHLD if a child of its own has ended. */
void signals_end_wait(const SavedActions *saved);
