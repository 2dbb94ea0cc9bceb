/* Hooks for the copies that can be uploads. Each uses the blocks at its two ends, and what it
 * uploads may be a table of pointers to others. They read the host's memory, so they must run
 * after the driver has accepted the call. */
#pragma once

#include "cuda/cupti.h"

/* The arguments begin with the target, the source and the size. */
void on_upload(DriverCall call);
void on_copy(DriverCall call); /* of any direction */
/* They begin with arrays of those three, and a count. */
void on_copy_batch(DriverCall call);

/* The first argument points to a Copy2D, a Copy3D or a CopyOperation. */
void on_2d_copy(DriverCall call);
void on_3d_copy(DriverCall call);
void on_copy_operation(DriverCall call);
/* The arguments begin with a count and an array of CopyOperation. */
void on_3d_copy_batch(DriverCall call);
