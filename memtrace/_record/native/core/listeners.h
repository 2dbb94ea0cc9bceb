/* How the sources, and the upper files of the core, hear of what happens further down. */
#pragma once

#include "format.h"
#include "hints.h"

typedef struct Recorder Recorder;

/* Any member may be NULL. A listener must be static: another thread may still be calling it. */
typedef struct Listener {
    /* These are called without the recorders' lock, and perhaps without the GIL. */
    void (*allocated)(uint64_t key, const Fields *block); /* a live block has been recorded */
    void (*failing)(Space space); /* before its event, to bring other figures up to date */
    void (*failed)(Space space, int device, uint64_t size);
    void (*borrowed)(const Fields *block, bool releasing); /* see segment_borrow */

    /* With the GIL and without the lock. The recorder still runs. */
    void (*finishing)(Recorder *recorder, bool is_whole_process);

    /* With the lock. The first two tell of a live block, after and before its event. */
    void (*recorded)(Recorder *recorder, uint64_t key, const Fields *block);
    void (*freeing)(Recorder *recorder, uint64_t key, const Fields *block);
    void (*started)(Recorder *recorder);
    void (*opened)(Recorder *recorder); /* its file has been made */
    void (*forked)(void);               /* in the child, whose recorders then start afresh */

    struct Listener *_Atomic next;
} Listener;

/* These need the GIL, and may be repeated. The members that hear of blocks cost time at each event,
 * so have them on only while a recorder needs them. */
void listener_add(Listener *listener);
void listener_remove(Listener *listener);

/* Defines a listener that is on from the start, as in LISTEN(.forked = forget). */
#define LISTEN(...)                                                                                \
    __attribute__((constructor)) static void listen_from_start(void)                               \
    {                                                                                              \
        static Listener listener = {__VA_ARGS__};                                                  \
        listener_add(&listener);                                                                   \
    }

extern Listener *_Atomic listeners;
/* Whether any listener has `allocated`, `recorded` or `freeing`. */
extern _Atomic bool listeners_follow_blocks;

#define NOTIFY(member, ...)                                                                        \
    for (Listener *listener = listeners; listener; listener = listener->next)                      \
        if (listener->member)                                                                      \
    listener->member(__VA_ARGS__)
