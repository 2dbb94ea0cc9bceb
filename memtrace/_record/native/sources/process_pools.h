/* A process pool unpickles its results on a thread of its own, which runs none of the user's code.
 * This finds the thread that waits for them, so that they can be given its line. */
#pragma once

/* The innermost frame of the one thread that is inside a call of a pool. NULL if there is none, or
 * several, or if the calling thread does not receive a pool's results or lacks the GIL. */
const void *pool_caller_frame(void);
