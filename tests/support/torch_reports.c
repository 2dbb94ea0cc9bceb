/* Two small libraries whose GOT entries are patched. With -DRECEIVER this defines two functions
 * under the names of PyTorch's profiler; without, it is a library that calls them. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int8_t type, index;
} Device;

#ifndef FAILURE_NAME
#define FAILURE_NAME "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
#endif

void usage(void *address, long size, size_t allocated, size_t reserved,
           Device device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void failure(long size, size_t allocated, size_t reserved, Device device) __asm__(FAILURE_NAME);

#ifdef RECEIVER

_Atomic long received; /* the sum of all arguments */

void usage(void *address, long size, size_t allocated, size_t reserved, Device device)
{
    received += (long)address + size + allocated + reserved + device.type + device.index;
}

void failure(long size, size_t allocated, size_t reserved, Device device)
{
    usage(NULL, size, allocated, reserved, device);
}

#else

/* Like PyTorch, it reports under a lock for each device. */
static pthread_mutex_t locks[256] = {[0 ... 255] = PTHREAD_MUTEX_INITIALIZER};

void report(long address, long size, size_t reserved, int device)
{
    pthread_mutex_lock(&locks[(uint8_t)device]);
    usage((void *)address, size, 0, reserved, (Device){1, device});
    pthread_mutex_unlock(&locks[(uint8_t)device]);
}

void churn(int device, int count)
{
    while (count--) {
        report(4096 * (device + 1), 512, 2 << 20, device);
        report(4096 * (device + 1), -512, 2 << 20, device);
    }
}

void refuse(long size, size_t reserved, int device)
{
    failure(size, 0, reserved, (Device){1, device});
}

#endif
