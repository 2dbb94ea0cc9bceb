/* Arrays that grow, and need no field for their capacity. */
#pragma once

#include <stdlib.h>

/* The array with room for one more item, or NULL. It doubles when its count is a power of two. */
static inline void *list_with_room(void *items, size_t count, size_t item_size)
{
    return count & (count - 1) ? items : realloc(items, (count ? 2 * count : 1) * item_size);
}
