/* Tells the compiler what an ordinary event runs, so that it lays that out in one piece.
 *
 * CuPy's own code fills the instruction cache between two events, so an event's cost depends on
 * how many cache lines its instructions are spread over. */
#pragma once

/* An entry point of ordinary events. All that it calls is inlined, but for what is RARE. */
#define PER_EVENT __attribute__((flatten))
#define RARE __attribute__((cold, noinline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
