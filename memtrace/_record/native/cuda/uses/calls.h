/* Reads the addresses out of each driver call that can touch device memory. */
#pragma once

#include "cuda/cupti.h"

/* The hooks for those calls, for a CuptiListener. */
extern const DriverHook CALL_HOOKS[];

/* Whether the driver has all that the hooks need. */
bool calls_find_driver(void);
/* Whether the hooks are still being called. Another profiler can detach CUPTI silently. */
bool calls_are_seen(void);
