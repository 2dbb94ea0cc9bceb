/* Tells the compiler what an ordinary event runs, so that it lays that out in one piece.
 *
 * That makes events cheaper, probably because CuPy's own code evicts ours from the instruction
 * cache between them, and one piece takes fewer cache lines. */
#pragma once

/* An entry point of ordinary events. All that it calls is inlined, but for what is RARE. */
#define PER_EVENT __attribute__((flatten))
/* For small functions of headers, which link-time optimisation would otherwise leave out. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define NOT_INLINE __attribute__((noinline))
#define RARE __attribute__((cold, noinline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define USUALLY(condition) __builtin_expect(!!(condition), 1)
