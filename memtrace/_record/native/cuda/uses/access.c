#include "access.h"

#include "cuda/libcuda.h"

#define STREAM_LEGACY 1
#define STREAM_PER_THREAD 2

Reading access_describe(DriverCall call, uint64_t stream)
{
    if (!stream && call.per_thread_stream)
        stream = STREAM_PER_THREAD;
    Queue queue = {(uint8_t)driver_current_device(), stream > STREAM_LEGACY};
    bool is_captured = queue.is_side_stream && driver_is_capturing(stream);
    return (Reading){queue, is_captured ? KEEPS_ADDRESS : USES};
}

Reading access_describe_hooked(DriverCall call)
{
    return access_describe(call, call_argument(call, call.hook->stream));
}

void access_begin(Reading reading)
{
    recorders_begin_event();
    EACH_FOLLOWER(follower)
    follower_begin_call(follower, reading.queue);
}

void access_scan(const void *bytes, size_t length, Access access)
{
    EACH_FOLLOWER(follower)
    follower_scan(follower, bytes, bytes ? length : 0, access);
}

void access_unreadable(DriverCall call)
{
    bool has_blocks = false;
    recorders_begin_event();
    EACH_FOLLOWER(follower)
    {
        has_blocks |= follower->index.root != NULL;
        follower_lose_sight(follower);
    }
    recorders_unlock();
    if (has_blocks)
        record_warning(
            "call_unreadable", "",
            "Arrays that were live at a call of %s are not checked for being dead, unused or made "
            "early: memtrace cannot tell which of them that call reaches.",
            call.name);
}
