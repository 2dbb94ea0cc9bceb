/* An atomic exchange waits for all the program's own stores, and is a tenth of an event's cost. But
 * threads that hold the GIL exclude each other already. So they only leave a mark, until the first
 * thread comes without the GIL. That one ends the shortcut for good. */
#include "frames.h"

#include <stdatomic.h>

#include "clock.h"
#include "hints.h"
#include "lock.h"

#define SPINS 100
/* Far longer than any processor keeps a store to itself. Waiting this long does the work of
 * membarrier(2), which sandboxes and tickless kernels may refuse. */
#define SETTLING_TIME MILLISECOND

static atomic_bool has_shortcut = true, mark, flag;
static atomic_bool *taken; /* whichever of the last two the holder has set */

RARE static void doze(void)
{
    int error = errno;
    nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    errno = error;
}

/* A thread that has just taken the shortcut may have a mark that this one cannot see yet. */
RARE static void end_shortcut(void)
{
    has_shortcut = false;
    uint64_t settled = monotonic_time() + SETTLING_TIME;
    while (monotonic_time() < settled || mark)
        doze();
}

static bool take_shortcut(void)
{
    atomic_store_explicit(&mark, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (USUALLY(atomic_load_explicit(&has_shortcut, memory_order_relaxed)))
        return true;
    atomic_store_explicit(&mark, false, memory_order_release);
    return false;
}

void recorders_lock(void)
{
    if (atomic_load_explicit(&has_shortcut, memory_order_relaxed) && USUALLY(thread_holds_gil()) &&
        take_shortcut()) {
        taken = &mark;
        return;
    }
    for (int tries = 0; RARELY(atomic_exchange_explicit(&flag, true, memory_order_acquire));)
        if (++tries > SPINS)
            doze();
    if (RARELY(has_shortcut))
        end_shortcut();
    taken = &flag;
}

/* Unlike a mutex it is released by a plain store, which need not wait for the event's own. */
void recorders_unlock(void)
{
    atomic_store_explicit(taken, false, memory_order_release);
}

void recorders_unlock_in_child(void)
{
    mark = flag = false;
}
