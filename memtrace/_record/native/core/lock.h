/* One lock guards all recorders, since NumPy, PyTorch and CUPTI also call without the GIL. Whoever
 * holds it must wait for neither the GIL nor CUDA, and so calls no Python code and no allocator of
 * NumPy's or CuPy's. It is not recursive, so a signal handler must not take it. fork() takes it
 * first, and releases it in both processes. */
#pragma once

void recorders_lock(void);
void recorders_unlock(void);
