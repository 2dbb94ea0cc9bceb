#define _GNU_SOURCE
#include "libcuda.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define POINTER_MEMORY_TYPE 2
#define POINTER_IS_MANAGED 8
#define POINTER_DEVICE 9
#define MEMORY_TYPE_HOST 1
#define MEMORY_TYPE_DEVICE 2
#define DEVICE_MULTIPROCESSORS 16
#define DEVICE_THREADS_PER_MULTIPROCESSOR 39
#define LIMIT_STACK_SIZE 0
#define DEFAULT_STACK_SIZE 1024
#define ERROR_NOT_FOUND 500
/* CUDA reserves a few times a card's size at most. A larger range is a sanitizer's or the like. */
#define LARGEST_RANGE (UINT64_C(1) << 40)

void *driver_function(const char *name)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : NULL;
}

/* Calls a function of the driver, whose parameters have just the types of these arguments. */
#define CALL(name, types, ...)                                                                     \
    ({                                                                                             \
        static int(*function) types;                                                               \
        if (!function)                                                                             \
            function = driver_function(#name);                                                     \
        function ? function(__VA_ARGS__) : ERROR_NOT_FOUND;                                        \
    })

Place driver_place_of(uint64_t address)
{
    static const int which[] = {POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE};
    int type = 0, managed = 0, device = 0;
    void *values[] = {&type, &managed, &device};
    CALL(cuPointerGetAttributes, (unsigned, const int *, void **, uint64_t), 3, which, values,
         address);
    Space space = managed                      ? CUDA_UVM
                  : type == MEMORY_TYPE_DEVICE ? CUDA
                  : type == MEMORY_TYPE_HOST   ? CUDA_HOST_PINNED
                                               : HOST;
    return (Place){space, device > 0 ? (uint8_t)device : 0};
}

bool driver_is_capturing(uint64_t stream)
{
    int status = 0;
    return stream && !CALL(cuStreamIsCapturing, (uint64_t, int *), stream, &status) && status;
}

int driver_current_device(void)
{
    int device = 0;
    CALL(cuCtxGetDevice, (int *), &device);
    return device;
}

int driver_device_count(void)
{
    int count = 0;
    return CALL(cuDeviceGetCount, (int *), &count) ? 0 : count;
}

bool driver_has_context(int device)
{
    unsigned flags;
    int is_active = 0;
    CALL(cuDevicePrimaryCtxGetState, (int, unsigned *, int *), device, &flags, &is_active);
    return is_active;
}

bool driver_uuid(int device, char text[37])
{
    int handle;
    unsigned char uuid[16];
    if (CALL(cuDeviceGet, (int *, int), &handle, device) ||
        (CALL(cuDeviceGetUuid_v2, (void *, int), uuid, handle) &&
         CALL(cuDeviceGetUuid, (void *, int), uuid, handle)))
        return false;
    for (int index = 0; index < 16; index++) {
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
    if (!driver_has_context(device) ||
        CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device))
        return size;
    if (!CALL(cuCtxPushCurrent_v2, (void *), context)) {
        CALL(cuCtxGetLimit, (size_t *, int), &size, LIMIT_STACK_SIZE);
        CALL(cuCtxPopCurrent_v2, (void **), &context);
    }
    CALL(cuDevicePrimaryCtxRelease_v2, (int), device);
    return size;
}

static int attribute(int device, int which)
{
    int value = 0;
    CALL(cuDeviceGetAttribute, (int *, int, int), &value, which, device);
    return value;
}

/* The driver keeps a stack for each thread that the device can run at once. */
int64_t driver_stack_growth(int device)
{
    return ((int64_t)stack_size(device) - DEFAULT_STACK_SIZE) *
           attribute(device, DEVICE_MULTIPROCESSORS) *
           attribute(device, DEVICE_THREADS_PER_MULTIPROCESSOR);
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
