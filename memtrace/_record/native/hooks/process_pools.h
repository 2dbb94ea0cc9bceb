/* A process pool unpickles its results on a thread of its own, which runs none of the user's code.
 * This gives that thread's allocations the stack of the line that waits for the results. */
#pragma once

/* Finds out whether the calling thread, which is unpickling an array, is a pool's. Needs the GIL.
 */
void process_pools_note_unpickling(void);
