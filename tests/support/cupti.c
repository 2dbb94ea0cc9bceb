/* Stands in for CUPTI and for the driver's answers on kernels, beside hostcuda/shim.c.
 *
 * Nothing runs. launches.py reports each driver call through `driver_call`, with the arguments laid
 * out as CUPTI lays them out. `deliver` hands over activity records of 64 bytes each. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CAPTURING_STREAM 77
#define END_OF_RECORDS 12
#define RECORD_BYTES 64
#ifndef SUBSCRIBE_ERROR
#define SUBSCRIBE_ERROR 0
#endif

static const char *NAMES[] = {NULL,
                              "cuDriverGetVersion",
                              "cuLaunchKernel",
                              "cuLaunchKernelEx",
                              "cuMemsetD8_v2",
                              "cuMemcpyHtoD_v2",
                              "cuMemcpyDtoH_v2",
                              "cuMemcpy2D_v2",
                              "cuTexObjectCreate",
                              "cuIpcGetMemHandle",
                              "cuMemAllocManaged",
                              "cuMemCreate",
                              "cuMemRetainAllocationHandle",
                              "cuMemRelease",
                              "cuMemMap",
                              "cuMemUnmap",
                              "cuGraphAddKernelNode_v2",
                              "cuGraphAddMemsetNode",
                              "cuMemcpyAsync",
                              "cuMemcpyWithAttributesAsync",
                              "cuMemcpy2DAsync_v2",
                              "cuMemcpy3D_v2",
                              "cuMemcpy3DPeerAsync",
                              "cuMemcpy3DWithAttributesAsync",
                              "cuMemcpyBatchAsync",
                              "cuMemcpyBatchAsync_v2",
                              "cuMemcpy3DBatchAsync",
                              "cuMemcpy3DBatchAsync_v2",
                              "cuMemBatchDecompressAsync",
                              "cuStreamBatchMemOp_v2",
                              "cuTensorMapEncodeTiled",
                              "cuTensorMapReplaceAddress",
                              "cuMemExportToShareableHandle",
                              "cuMemImportFromShareableHandle",
                              "cuMulticastBindAddr",
                              "cuMulticastBindAddr_v2",
                              "cuMulticastBindMem",
                              "cuMulticastBindMem_v2",
                              "cuLogicalEndpointBindAddr",
                              "cuLogicalEndpointBindMem"};
#define NAME_COUNT (sizeof NAMES / sizeof *NAMES)

typedef struct {
    uint32_t is_exit;
    const char *function_name;
    const void *arguments;
    const int *result;
    uint64_t unused[6];
} CallbackData;

/* What a kernel's handle points to. */
typedef struct {
    const char *name; /* NULL for a kernel that the driver cannot describe */
    size_t count, sizes[];
} Kernel;

static void (*callback)(void *user_data, int domain, uint32_t id, const CallbackData *data);
static void (*on_request)(uint8_t **buffer, size_t *size, size_t *most_records);
static void (*on_complete)(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                           size_t filled);

int unified_memory_error;
/* launches.py sets these for each call. The ranges are pairs of a start and an end, and then 0. */
int current_device;
const uint64_t *device_ranges;

void driver_call(const char *name, const void *arguments)
{
    for (uint32_t id = 1; id < NAME_COUNT; id++)
        for (uint32_t is_exit = 0; callback && is_exit < 2 && !strcmp(name, NAMES[id]); is_exit++)
            callback(NULL, 1, id, &(CallbackData){is_exit, name, arguments, &(int){0}});
}

void deliver(const void *records, unsigned length)
{
    uint8_t *buffer;
    size_t size, most_records;
    on_request(&buffer, &size, &most_records);
    on_complete(NULL, 0, memcpy(buffer, records, length), size, length);
}

int cuptiSubscribe(void **subscriber, void *function)
{
    *subscriber = callback = function;
    return SUBSCRIBE_ERROR;
}

int cuptiUnsubscribe(void)
{
    callback = NULL;
    return 0;
}

int cuptiGetCallbackName(int domain, uint32_t id, const char **name)
{
    *name = id < NAME_COUNT ? NAMES[id] : NULL;
    return !*name;
}

int cuptiGetResultString(int result, const char **text)
{
    *text = "not here";
    return 0;
}

int cuptiGetTimestamp(uint64_t *time)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *time = now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
    return 0;
}

int cuptiActivityRegisterCallbacks(void *request, void *complete)
{
    on_request = request;
    on_complete = complete;
    return 0;
}

int cuptiActivityGetNextRecord(uint8_t *buffer, size_t size, uint8_t **record)
{
    *record = *record ? *record + RECORD_BYTES : buffer;
    return *record < buffer + size ? 0 : END_OF_RECORDS;
}

int cuptiActivityConfigureUnifiedMemoryCounter(const void *counters, uint32_t count)
{
    return unified_memory_error;
}

#define ANSWERS(name, result)                                                                      \
    int name(void)                                                                                 \
    {                                                                                              \
        return result;                                                                             \
    }
ANSWERS(cuptiEnableCallback, 0)
ANSWERS(cuptiActivityEnable, 0)
ANSWERS(cuptiActivityDisable, 0)
ANSWERS(cuptiActivityFlushAll, 0)
ANSWERS(cuKernelGetName, 400)
ANSWERS(cuMemGetAddressRange_v2, 500)

#ifndef BEFORE_CUDA_12_4
ANSWERS(cuKernelGetParamInfo, 400)
#endif

int cuDriverGetVersion(int *version)
{
    driver_call("cuDriverGetVersion", &version);
    *version = 12040;
    return 0;
}

int cuFuncGetName(const char **name, const Kernel *kernel)
{
    *name = kernel->name;
    return 0;
}

int cuFuncGetParamInfo(const Kernel *kernel, size_t index, size_t *offset, size_t *size)
{
    if (!kernel->name || index >= kernel->count)
        return kernel->name ? 1 : 400;
    *size = kernel->sizes[index];
    return 0;
}

int cuCtxGetDevice(int *device)
{
    *device = current_device;
    return 0;
}

int cuPointerGetAttributes(unsigned count, const int *which, int **values, uint64_t address)
{
    enum { MEMORY_TYPE = 2, DEVICE_MEMORY = 2 };
    for (const uint64_t *range = device_ranges; range && range[0]; range += 2)
        for (unsigned index = 0; index < count; index++)
            if (which[index] == MEMORY_TYPE && range[0] <= address && address < range[1])
                *values[index] = DEVICE_MEMORY;
    return 0;
}

int cuStreamIsCapturing(uint64_t stream, int *status)
{
    *status = stream == CAPTURING_STREAM;
    return 0;
}
