#include "allowance.h"

#include "core/clock.h"

/* A look may start while less than this has been spent: a sum, and a share of the time so far. */
static const struct {
    unsigned milliseconds, percent;
} limits[ALLOWANCE_COUNT][NEED_DOUBLING + 1] = {
    [FOR_PEAKS] = {[NEED_EXACTNESS] = {120, 1},
                   [NEED_NEW_BLOCKS] = {300, 3},
                   [NEED_GROWTH] = {3000, 10},
                   [NEED_DOUBLING] = {3000, 100}},
    [FOR_SMALL_PEAKS] = {[NEED_EXACTNESS] = {30, 0},
                         [NEED_NEW_BLOCKS] = {30, 0},
                         [NEED_GROWTH] = {100, 0},
                         [NEED_DOUBLING] = {100, 1}},
    [FOR_FAILURES] = {[NEED_EXACTNESS] = {100, 1}, [NEED_NEW_BLOCKS] = {3000, 10}},
};

bool allowance_permits(Allowance allowance, Need need, uint64_t spent, uint64_t elapsed)
{
    return spent < limits[allowance][need].milliseconds * MILLISECOND +
                       elapsed / 100 * limits[allowance][need].percent;
}
