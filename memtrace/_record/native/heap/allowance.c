#include "allowance.h"

#include "core/clock.h"

/* A look may start while less than this has been spent: a sum, and a share of the time so far. */
static const struct {
    unsigned milliseconds, percent;
} allowances[NEED_COUNT] = {
    [FOR_DOUBLING] = {10000, 100}, [FOR_GROWTH] = {10000, 20},     [FOR_NEW_BLOCKS] = {1000, 4},
    [FOR_ANY_HIGH] = {100, 1},     [FOR_NEW_LINE] = {30, 1},       [FOR_SMALL_DOUBLING] = {80, 0},
    [FOR_SMALL_HIGH] = {40, 0},    [FOR_NEW_FAILURE] = {3000, 10}, [FOR_ANY_FAILURE] = {100, 1},
};

bool allowance_permits(Need need, uint64_t spent, uint64_t elapsed)
{
    return spent <
           allowances[need].milliseconds * MILLISECOND + elapsed / 100 * allowances[need].percent;
}
