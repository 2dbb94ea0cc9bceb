#define _GNU_SOURCE
#include "libcuda.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_STACK_SIZE 1024
/* CUDA reserves a few times a card's size at most. A larger range is a sanitizer's or the like. */
#define LARGEST_RANGE (UINT64_C(1) << 40)

void *driver_function(const char *name)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : NULL;
}

/* Calls a function of the driver. Fails if the driver is not loaded, or lacks it. */
#define CALL(name, ...)                                                                            \
    ({                                                                                             \
        static __typeof__(name) *function;                                                         \
        if (!function)                                                                             \
            function = DRIVER_FUNCTION(name);                                                      \
        function ? function(__VA_ARGS__) : DRIVER_NOT_FOUND;                                       \
    })

Place driver_place_of(uint64_t address)
{
    static const int which[] = {POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE};
    int type = 0, managed = 0, device = 0;
    void *values[] = {&type, &managed, &device};
    CALL(cuPointerGetAttributes, 3, which, values, address);
    Space space = managed                 ? CUDA_UVM
                  : type == MEMORY_DEVICE ? CUDA
                  : type == MEMORY_HOST   ? CUDA_HOST_PINNED
                                          : HOST;
    return (Place){space, device > 0 ? (uint8_t)device : 0};
}

bool driver_is_capturing(uint64_t stream)
{
    int status = 0;
    return stream && !CALL(cuStreamIsCapturing, stream, &status) && status;
}

int driver_current_device(void)
{
    int device = 0;
    CALL(cuCtxGetDevice, &device);
    return device;
}

int driver_device_count(void)
{
    int count = 0;
    return CALL(cuDeviceGetCount, &count) ? 0 : count;
}

bool driver_has_context(int device)
{
    unsigned flags;
    int is_active = 0;
    CALL(cuDevicePrimaryCtxGetState, device, &flags, &is_active);
    return is_active;
}

bool driver_uuid(int device, char text[37])
{
    int handle;
    unsigned char uuid[UUID_BYTES];
    if (CALL(cuDeviceGet, &handle, device) ||
        (CALL(cuDeviceGetUuid_v2, uuid, handle) && CALL(cuDeviceGetUuid, uuid, handle)))
        return false;
    for (int index = 0; index < UUID_BYTES; index++) {
        bool starts_group = index >= 4 && index <= 10 && index % 2 == 0;
        text += sprintf(text, starts_group ? "-%02x" : "%02x", uuid[index]);
    }
    return true;
}

/* The thread may have another context or none, so the device's is borrowed for the question. */
static size_t stack_size(int device)
{
    size_t size = DEFAULT_STACK_SIZE;
    void *context;
    if (!driver_has_context(device) || CALL(cuDevicePrimaryCtxRetain, &context, device))
        return size;
    if (!CALL(cuCtxPushCurrent_v2, context)) {
        CALL(cuCtxGetLimit, &size, LIMIT_STACK_SIZE);
        CALL(cuCtxPopCurrent_v2, &context);
    }
    CALL(cuDevicePrimaryCtxRelease_v2, device);
    return size;
}

static int attribute(int device, int which)
{
    int value = 0;
    CALL(cuDeviceGetAttribute, &value, which, device);
    return value;
}

/* The driver keeps a stack for each thread that the device can run at once. */
int64_t driver_stack_growth(int device)
{
    return ((int64_t)stack_size(device) - DEFAULT_STACK_SIZE) *
           attribute(device, DEVICE_MULTIPROCESSORS) * attribute(device, DEVICE_THREADS_EACH);
}

/* Device memory lies in ranges of the address space that the host may not touch. */
uint64_t driver_allocated_pages(int device)
{
    FILE *maps = driver_device_count() ? fopen("/proc/self/maps", "re") : NULL;
    if (!maps)
        return 0;
    uint64_t start, end, bytes = 0;
    char rights[5];
    while (fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]", &start, &end, rights) == 3) {
        if (strcmp(rights, "---p") || end - start > LARGEST_RANGE)
            continue;
        for (uint64_t page = (start + DEVICE_PAGE - 1) & -DEVICE_PAGE; page < end;
             page += DEVICE_PAGE) {
            Place place = driver_place_of(page);
            bytes += place.space == CUDA && place.device == device ? DEVICE_PAGE : 0;
        }
    }
    fclose(maps);
    return bytes;
}
