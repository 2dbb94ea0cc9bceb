/* The recorders' lock. core/recorder.h says what it guards, and what may be done under it. */
#pragma once

/* Take and release the lock. */
void recorders_lock(void);
void recorders_unlock(void);
