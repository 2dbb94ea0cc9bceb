/* Compiler hints that keep the code of an ordinary event in one contiguous piece.
 *
 * That makes events cheaper, probably because CuPy's own code evicts ours from the instruction
 * cache between events, and one piece takes fewer cache lines. */
#pragma once

/* Marks an entry point of ordinary events. Everything that it calls is inlined, unless RARE. */
#define PER_EVENT __attribute__((flatten))
/* For small functions in headers, which link-time optimisation would otherwise not inline. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define NOT_INLINE __attribute__((noinline))
#define RARE __attribute__((cold, noinline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define USUALLY(condition) __builtin_expect(!!(condition), 1)
