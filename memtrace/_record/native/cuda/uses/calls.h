/* Reads the addresses out of each driver call that can touch device memory. */
#pragma once

#include "cuda/cupti.h"

extern const DriverHook CALL_HOOKS[];

/* Whether the driver has all that the hooks need. */
bool calls_find_driver(void);
/* Whether the hooks are still being called: another profiler can detach CUPTI without a word. */
bool calls_are_seen(void);
