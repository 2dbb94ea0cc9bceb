/* Samples of each GPU in use: the figure that nvidia-smi shows, and the gauges that explain it.
 *
 * Any thread may call these, with or without the GIL, but not with the recorders' lock. */
#pragma once

#include "base/hints.h"
#include "libcuda.h"

/* Call after allocating on a device. Takes a sample if one is due. */
void driver_observe(int device);
/* Call before memory goes back to the driver, so that the highest figure is not missed. */
RARE void driver_before_release(int device);
/* Takes a sample now, unless sampling has used up its time budget. */
RARE void driver_sample(int device);
