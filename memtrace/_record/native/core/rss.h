/* The process's maximum resident set size, in bytes. Called with the recorders' lock held. */
#pragma once

#include <stdint.h>

#include "hints.h"

RARE uint64_t rss_now(void);
/* The last reading, taken anew if it is too old for an event of this size. */
uint64_t rss_recent(uint64_t time, uint64_t block_size);
void rss_forget(void);
