/* All that memtrace uses of the CUDA driver's, CUPTI's and NVML's binary interfaces. It is declared
 * by hand, so that building needs no CUDA.
 *
 * tests/test_nvidia_headers.py compares it with NVIDIA's headers. It takes each constant's value
 * from the comment on its line. The functions are never linked, only looked up by name. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The CUDA driver */

enum {
    DRIVER_INVALID_VALUE = 1,    /* CUDA_ERROR_INVALID_VALUE */
    DRIVER_NOT_FOUND = 500,      /* CUDA_ERROR_NOT_FOUND */
    MEMORY_HOST = 1,             /* CU_MEMORYTYPE_HOST */
    MEMORY_DEVICE = 2,           /* CU_MEMORYTYPE_DEVICE */
    MEMORY_ARRAY = 3,            /* CU_MEMORYTYPE_ARRAY */
    MEMORY_UNIFIED = 4,          /* CU_MEMORYTYPE_UNIFIED */
    OPERAND_POINTER = 1,         /* CU_MEMCPY_OPERAND_TYPE_POINTER */
    LOCATION_DEVICE = 1,         /* CU_MEM_LOCATION_TYPE_DEVICE */
    POINTER_MEMORY_TYPE = 2,     /* CU_POINTER_ATTRIBUTE_MEMORY_TYPE */
    POINTER_SYNC_MEMOPS = 6,     /* CU_POINTER_ATTRIBUTE_SYNC_MEMOPS */
    POINTER_IS_MANAGED = 8,      /* CU_POINTER_ATTRIBUTE_IS_MANAGED */
    POINTER_DEVICE = 9,          /* CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL */
    DEVICE_MULTIPROCESSORS = 16, /* CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT */
    DEVICE_THREADS_EACH = 39,    /* CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR */
    LIMIT_STACK_SIZE = 0,        /* CU_LIMIT_STACK_SIZE */
    STREAM_LEGACY = 1,           /* CU_STREAM_LEGACY */
    STREAM_PER_THREAD = 2,       /* CU_STREAM_PER_THREAD */
    EXTRA_BUFFER = 1,            /* CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT */
    EXTRA_BUFFER_SIZE = 2,       /* CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT */
    UUID_BYTES = 16,             /* sizeof(CUuuid) */
    RESOURCE_BYTES = 144,        /* sizeof(CUDA_RESOURCE_DESC) */
    MEMORY_OPERATION_BYTES = 48, /* sizeof(CUstreamBatchMemOpParams) */
    DECOMPRESSION_BYTES = 64,    /* sizeof(CUmemDecompressParams) */
    TENSOR_MAP_BYTES = 128,      /* sizeof(CUtensorMap) */
};

/* The start of CUmemAllocationProp */
typedef struct {
    int type, handle_types, location_type, location_id;
} AllocationProperties;

/* The start of CUlaunchConfig */
typedef struct {
    uint32_t grid_block_and_shared_bytes[7];
    uint64_t stream;
} LaunchConfig;

/* CUDA_MEMCPY2D */
typedef struct {
    uint64_t x, y;
    uint32_t type;
    uint64_t host, device, array, pitch;
} End2D;

typedef struct {
    End2D source, target;
    uint64_t width, height;
} Copy2D;

/* CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER */
typedef struct {
    uint64_t x, y, z, level;
    uint32_t type;
    uint64_t host, device, array, context, pitch, height;
} End3D;

typedef struct {
    End3D source, target;
    uint64_t width, height, depth;
} Copy3D;

/* CUDA_MEMCPY3D_BATCH_OP. A pitch or height of 0 stands for that of the copy. */
typedef struct {
    uint32_t type;
    uint64_t address, pitch, height, location_hint;
} Operand;

typedef struct {
    Operand source, target;
    uint64_t width, height, depth;
    uint32_t access_order, flags;
} CopyOperation;

int cuDriverGetVersion(int *version);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int number);
int cuDeviceGetUuid(void *uuid, int device);
int cuDeviceGetUuid_v2(void *uuid, int device);
int cuDeviceGetAttribute(int *value, int which, int device);
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);
int cuCtxGetDevice(int *device);
int cuCtxGetLimit(size_t *value, int which);
int cuMemGetInfo_v2(size_t *free, size_t *total);
int cuMemGetAddressRange_v2(uint64_t *start, size_t *size, uint64_t address);
int cuPointerGetAttributes(unsigned count, const int *which, void **values, uint64_t address);
int cuStreamIsCapturing(uint64_t stream, int *status);
int cuFuncGetName(const char **name, uint64_t function);
int cuFuncGetParamInfo(uint64_t function, size_t index, size_t *offset, size_t *size);
int cuKernelGetName(const char **name, uint64_t kernel);
int cuKernelGetParamInfo(uint64_t kernel, size_t index, size_t *offset, size_t *size);

/* CUPTI */

enum {
    ERROR_NOT_INITIALIZED = 15,   /* CUPTI_ERROR_NOT_INITIALIZED */
    ERROR_TAKEN = 39,             /* CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED */
    DOMAIN_DRIVER = 1,            /* CUPTI_CB_DOMAIN_DRIVER_API */
    CALLBACK_AT_ENTRY = 0,        /* CUPTI_API_ENTER */
    FLUSH_FORCED = 1,             /* CUPTI_ACTIVITY_FLAG_FLUSH_FORCED */
    ACTIVITY_COPY = 1,            /* CUPTI_ACTIVITY_KIND_MEMCPY */
    ACTIVITY_PEER_COPY = 22,      /* CUPTI_ACTIVITY_KIND_MEMCPY2 */
    ACTIVITY_UNIFIED_MEMORY = 25, /* CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER */
    COPY_END_PAGEABLE = 1,        /* CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE */
    COPY_END_PINNED = 2,          /* CUPTI_ACTIVITY_MEMORY_KIND_PINNED */
    COPY_END_MANAGED = 5,         /* CUPTI_ACTIVITY_MEMORY_KIND_MANAGED */
    COUNTER_TO_DEVICE = 1, /* CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD */
    COUNTER_TO_HOST = 2,   /* CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH */
    ALL_DEVICES = 2,       /* CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES */
};

/* Higher than every callback id of the driver. The ids themselves are looked up by name. */
#define CALLBACK_ID_LIMIT 2048

/* The start of CUpti_CallbackData */
typedef struct {
    uint32_t site;
    const char *function_name;
    const uint64_t *arguments;
    const int *result;
    const char *symbol_name;
    void *context;
    uint32_t context_id;
    uint64_t *correlation_data;
    uint32_t correlation;
} CallbackData;

/* The start of CUpti_ActivityMemcpy, or of CUpti_ActivityMemcpyPtoP with `peer` */
typedef struct {
    uint32_t kind;
    uint8_t copy_kind, source_kind, target_kind, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream;
    union {
        uint32_t correlation;
        struct {
            uint32_t source_device, source_context, target_device, target_context, correlation;
        } peer;
    };
} CopyActivity;

/* The start of CUpti_ActivityUnifiedMemoryCounter2 and 3 */
typedef struct {
    uint32_t kind, counter;
    uint64_t bytes, start, end, address;
    uint32_t source_device, target_device;
} MigrationActivity;

/* CUpti_ActivityUnifiedMemoryCounterConfig */
typedef struct {
    uint32_t scope, counter, device, is_enabled;
} CounterConfig;

typedef void OnCallback(void *user_data, int domain, uint32_t id, const CallbackData *data);
typedef void OnBufferRequested(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void OnBufferComplete(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                              size_t filled);

int cuptiSubscribe(void **subscriber, OnCallback *callback, void *user_data);
int cuptiUnsubscribe(void *subscriber);
int cuptiGetCallbackName(int domain, uint32_t id, const char **name);
int cuptiEnableCallback(uint32_t enable, void *subscriber, int domain, uint32_t id);
int cuptiGetResultString(int result, const char **text);
int cuptiGetTimestamp(uint64_t *time);
int cuptiActivityRegisterCallbacks(OnBufferRequested *requested, OnBufferComplete *complete);
int cuptiActivityConfigureUnifiedMemoryCounter(const CounterConfig *counters, uint32_t count);
int cuptiActivityEnable(int kind);
int cuptiActivityDisable(int kind);
int cuptiActivityFlushAll(uint32_t flags);
int cuptiActivityGetNextRecord(uint8_t *buffer, size_t size, void **record);

/* NVML */

enum {
    NVML_NO_FUNCTION = 13,           /* NVML_ERROR_FUNCTION_NOT_FOUND */
    NVML_MEMORY_VERSION = 0x2000028, /* nvmlMemory_v2 */
};

/* nvmlProcessInfo_t. `used` is all ones where NVML does not know it. */
typedef struct {
    unsigned pid;
    unsigned long long used;
    unsigned gpu_instance, compute_instance;
} NvmlProcess;

/* nvmlProcessDetail_v1_t. Drivers 535.43 to 535.86 fill in these in place of NvmlProcess. */
typedef struct {
    NvmlProcess process;
    unsigned long long protected_bytes;
} NvmlWideProcess;

/* nvmlMemory_v2_t */
typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} NvmlMemory;

int nvmlInit_v2(void);
const char *nvmlErrorString(int error);
int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle);
int nvmlDeviceGetMemoryInfo_v2(void *handle, NvmlMemory *memory);
int nvmlDeviceGetComputeRunningProcesses_v2(void *handle, unsigned *count, NvmlProcess *list);
int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, NvmlProcess *list);
