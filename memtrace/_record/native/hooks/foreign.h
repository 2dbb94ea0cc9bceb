/* Foreign allocations: what code that is not traced takes straight from the driver. A source that
 * counts a library's memory itself keeps that memory out with these. */
#pragma once

/* Leaves out the device memory that this shared object asks for, itself or through the CUDA
 * runtime. `name` is a part of its path. Needs the GIL. */
void foreign_leave_out(const char *name);

/* Leaves out what this thread allocates between these two. */
void foreign_pause(void);
void foreign_resume(void);
