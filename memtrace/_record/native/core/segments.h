/* Reserved memory: the segments that libraries have taken from CUDA.
 *
 * They are followed between traces too, since a trace that starts later inherits the pools'
 * caches. Nothing here needs the GIL, and the recorders' lock must not be held. */
#pragma once

#include "recorder.h"

/* Keys are made by block_key. A segment's id is the number of the stream that it was reserved on,
 * or 0. */
void segment_reserve(uint64_t key, Fields segment);
/* A block of another library's allocator, whose own cache cannot be seen. */
RARE void segment_borrow(uint64_t key, Fields block);
NOT_INLINE bool segment_release(uint64_t key);
bool segment_is_borrowed(uint64_t key);
bool segments_contain(uint64_t address);
uint32_t segment_stream_number(uint64_t stream);
/* These two sums may also be read with the lock held. The first is of the spaces of Gpu. */
uint64_t segments_on_device(int device);
uint64_t segments_in_space(Space space);
/* Those of segment_reserve, to be read with the lock held. */
const Table *segments_owned(void);

/* Reserves that are known only as a total. */
typedef enum { OLDER_POOLS = 1, ASYNC_POOL, WHOLE_POOL } Total;
uint64_t segments_total(Total total, Space space, int device);
void segments_set_total(Total total, Space space, int device, uint64_t size);
