#include "slots.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static ssize_t read_from(int descriptor, size_t slot, void *bytes, size_t length)
{
    ssize_t count;
    do
        count = pread(descriptor, bytes, length, (off_t)(slot * sizeof(Event)));
    while (count < 0 && errno == EINTR);
    return count;
}

bool slots_move(SlotReader *slots, size_t number)
{
    ssize_t length = read_from(slots->descriptor, number, slots->window, sizeof slots->window);
    if (length < 0)
        slots->error = errno;
    slots->first = number;
    slots->count = length < 0 ? 0 : (size_t)length / sizeof(Event);
    return slots->count > 0;
}
