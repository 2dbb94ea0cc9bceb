#include "listeners.h"

Listener *_Atomic listeners;
_Atomic bool listeners_follow_blocks;

static void set_listening(Listener *listener, bool is_on)
{
    Listener *_Atomic *link = &listeners;
    while (*link && *link != listener)
        link = &(*link)->next;
    if (is_on && !*link) {
        listener->next = NULL;
        *link = listener;
    } else if (!is_on && *link) {
        *link = listener->next;
    }
    bool follow = false;
    for (listener = listeners; listener; listener = listener->next)
        follow |= listener->allocated || listener->recorded || listener->freeing;
    listeners_follow_blocks = follow;
}

void listener_add(Listener *listener)
{
    set_listening(listener, true);
}

void listener_remove(Listener *listener)
{
    set_listening(listener, false);
}
