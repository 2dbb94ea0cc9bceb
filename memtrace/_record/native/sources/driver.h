/* What the driver knows of each GPU in use: its identity, and the figure that nvidia-smi shows. */
#pragma once

#include <stdbool.h>

#include "core/hints.h"

/* A function of the CUDA driver, or NULL if the program has not loaded that. */
void *driver_function(const char *name);

/* These need the GIL and take the recorders' lock. */

/* Call after allocating on a device. Takes a sample if one is due. */
void driver_observe(int device);
/* Takes a sample, unless NVML has had too much of the program's time. */
RARE void driver_sample(int device);
