/* One lock guards all recorders, since NumPy, PyTorch and CUPTI also call without the GIL. Whoever
 * holds it must wait for neither the GIL nor CUDA, and so calls no Python code and no allocator of
 * NumPy's or CuPy's. */
#pragma once

void recorders_lock(void);
void recorders_unlock(void);
/* After a fork, which leaves behind any thread that was waiting. */
void recorders_unlock_in_child(void);
