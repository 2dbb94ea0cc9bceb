/* Names the reference cycles that keep garbage alive.
 *
 * Every unreachable node is referred to by another unreachable node. We pick one of those as its
 * parent, so following the parents from any such node ends in a cycle. */
#pragma once

#include "paths.h"

/* Returns the number of the cycle that keeps an unreachable node. It is never 0. */
uint32_t cycle_keeping(uint32_t node);
/* Returns a cycle's name, such as "Solver → on_step → Solver". */
Rope cycle_name(uint32_t number);
