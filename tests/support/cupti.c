/* Stands in for CUPTI and for the driver's answers on kernels, beside hostcuda/shim.c.
 *
 * Nothing runs. launches.py reports each driver call through `driver_call`, with the arguments laid
 * out as CUPTI lays them out. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CAPTURING_STREAM 77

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
                              "cuGraphAddKernelNode_v2"};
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

void driver_call(const char *name, const void *arguments)
{
    for (uint32_t id = 1; id < NAME_COUNT; id++)
        for (uint32_t is_exit = 0; callback && is_exit < 2 && !strcmp(name, NAMES[id]); is_exit++)
            callback(NULL, 1, id, &(CallbackData){is_exit, name, arguments, &(int){0}});
}

int cuptiSubscribe(void **subscriber, void *function)
{
    *subscriber = callback = function;
    return 0;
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

#define ANSWERS(name, result)                                                                      \
    int name(void)                                                                                 \
    {                                                                                              \
        return result;                                                                             \
    }
ANSWERS(cuptiEnableCallback, 0)
ANSWERS(cuptiGetResultString, 0)
ANSWERS(cuptiGetTimestamp, 0)
ANSWERS(cuptiActivityRegisterCallbacks, 0)
ANSWERS(cuptiActivityConfigureUnifiedMemoryCounter, 0)
ANSWERS(cuptiActivityEnable, 0)
ANSWERS(cuptiActivityDisable, 0)
ANSWERS(cuptiActivityFlushAll, 0)
ANSWERS(cuptiActivityGetNextRecord, 1)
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

int cuStreamIsCapturing(uint64_t stream, int *status)
{
    *status = stream == CAPTURING_STREAM;
    return 0;
}
