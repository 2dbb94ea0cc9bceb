/* Pairs each field of memtrace's nvidia.h with NVIDIA's. test_nvidia_headers.py includes both sets
 * of declarations before this file, and compiles it as C++. */
#include <type_traits>

#define SAME(ours, theirs) static_assert((size_t)(ours) == (size_t)(theirs), #ours " != " #theirs)
#define FIELD(Ours, ours, Theirs, theirs)                                                          \
    SAME(offsetof(Ours, ours), offsetof(Theirs, theirs));                                          \
    SAME(sizeof((Ours *)0)->ours, sizeof((Theirs *)0)->theirs)

using namespace ours;

/* Two types are passed alike if they are equally large. A pointer's target must match in turn,
 * unless one side leaves it open, or ours is a struct's start. memtrace passes handles as integers.
 */
template <class T, class = void> constexpr size_t size_if_known = 0;
template <class T> constexpr size_t size_if_known<T, std::void_t<decltype(sizeof(T))>> = sizeof(T);

template <class Ours, class Theirs>
constexpr bool alike = [] {
    if constexpr (std::is_same_v<Ours, const CallbackData>)
        return sizeof(Ours) <= sizeof(CUpti_CallbackData);
    else
        return !size_if_known<Ours> || !size_if_known<Theirs> ||
               size_if_known<Ours> == size_if_known<Theirs>;
}();
template <class Ours, class Theirs> constexpr bool alike<Ours *, Theirs *> = alike<Ours, Theirs>;
template <class OurResult, class... Ours, class TheirResult, class... Theirs>
constexpr bool alike<OurResult(Ours...), TheirResult(Theirs...)> = [] {
    if constexpr (sizeof...(Ours) == sizeof...(Theirs))
        return alike<OurResult, TheirResult> && (alike<Ours, Theirs> && ...);
    return false;
}();

#define FUNCTION(name) static_assert(alike<decltype(ours::name), decltype(::name)>, #name)

FIELD(AllocationProperties, type, CUmemAllocationProp, type);
FIELD(AllocationProperties, handle_types, CUmemAllocationProp, requestedHandleTypes);
FIELD(AllocationProperties, location_type, CUmemAllocationProp, location.type);
FIELD(AllocationProperties, location_id, CUmemAllocationProp, location.id);
FIELD(LaunchConfig, stream, CUlaunchConfig, hStream);

#define END(Ours, end, Theirs, prefix)                                                             \
    FIELD(Ours, end.x, Theirs, prefix##XInBytes);                                                  \
    FIELD(Ours, end.y, Theirs, prefix##Y);                                                         \
    FIELD(Ours, end.type, Theirs, prefix##MemoryType);                                             \
    FIELD(Ours, end.host, Theirs, prefix##Host);                                                   \
    FIELD(Ours, end.device, Theirs, prefix##Device);                                               \
    FIELD(Ours, end.pitch, Theirs, prefix##Pitch)
#define COPY(Ours, Theirs)                                                                         \
    SAME(sizeof(Ours), sizeof(Theirs));                                                            \
    END(Ours, source, Theirs, src);                                                                \
    END(Ours, target, Theirs, dst);                                                                \
    FIELD(Ours, width, Theirs, WidthInBytes);                                                      \
    FIELD(Ours, height, Theirs, Height)
#define COPY_3D(Theirs)                                                                            \
    COPY(Copy3D, Theirs);                                                                          \
    FIELD(Copy3D, source.z, Theirs, srcZ);                                                         \
    FIELD(Copy3D, target.z, Theirs, dstZ);                                                         \
    FIELD(Copy3D, source.height, Theirs, srcHeight);                                               \
    FIELD(Copy3D, target.height, Theirs, dstHeight);                                               \
    FIELD(Copy3D, depth, Theirs, Depth)
COPY(Copy2D, CUDA_MEMCPY2D);
COPY_3D(CUDA_MEMCPY3D);
COPY_3D(CUDA_MEMCPY3D_PEER);

#define OPERATION(ours, theirs) FIELD(CopyOperation, ours, CUDA_MEMCPY3D_BATCH_OP, theirs)
#define OPERAND(ours, theirs)                                                                      \
    OPERATION(ours.type, theirs.type);                                                             \
    OPERATION(ours.address, theirs.op.ptr.ptr);                                                    \
    OPERATION(ours.pitch, theirs.op.ptr.rowLength);                                                \
    OPERATION(ours.height, theirs.op.ptr.layerHeight)
SAME(sizeof(CopyOperation), sizeof(CUDA_MEMCPY3D_BATCH_OP));
OPERAND(source, src);
OPERAND(target, dst);
OPERATION(width, extent.width);
OPERATION(height, extent.height);
OPERATION(depth, extent.depth);

static_assert(CUPTI_DRIVER_TRACE_CBID_SIZE <= CALLBACK_ID_LIMIT);
FIELD(CallbackData, site, CUpti_CallbackData, callbackSite);
FIELD(CallbackData, function_name, CUpti_CallbackData, functionName);
FIELD(CallbackData, arguments, CUpti_CallbackData, functionParams);
FIELD(CallbackData, result, CUpti_CallbackData, functionReturnValue);
FIELD(CallbackData, correlation, CUpti_CallbackData, correlationId);

FIELD(CounterConfig, scope, CUpti_ActivityUnifiedMemoryCounterConfig, scope);
FIELD(CounterConfig, counter, CUpti_ActivityUnifiedMemoryCounterConfig, kind);
FIELD(CounterConfig, device, CUpti_ActivityUnifiedMemoryCounterConfig, deviceId);
FIELD(CounterConfig, is_enabled, CUpti_ActivityUnifiedMemoryCounterConfig, enable);

/* CUPTI numbers the versions of its records. The test applies these to each version. */
#define ACTIVITY(Ours, Theirs)                                                                     \
    FIELD(Ours, kind, Theirs, kind);                                                               \
    FIELD(Ours, start, Theirs, start);                                                             \
    FIELD(Ours, end, Theirs, end)
#define ANY_COPY(Theirs)                                                                           \
    ACTIVITY(CopyActivity, Theirs);                                                                \
    FIELD(CopyActivity, source_kind, Theirs, srcKind);                                             \
    FIELD(CopyActivity, target_kind, Theirs, dstKind);                                             \
    FIELD(CopyActivity, bytes, Theirs, bytes);                                                     \
    FIELD(CopyActivity, device, Theirs, deviceId)
#define COPY_RECORD(Theirs)                                                                        \
    ANY_COPY(Theirs);                                                                              \
    FIELD(CopyActivity, correlation, Theirs, correlationId)
#define PEER_COPY_RECORD(Theirs)                                                                   \
    ANY_COPY(Theirs);                                                                              \
    FIELD(CopyActivity, peer.source_device, Theirs, srcDeviceId);                                  \
    FIELD(CopyActivity, peer.target_device, Theirs, dstDeviceId);                                  \
    FIELD(CopyActivity, peer.correlation, Theirs, correlationId)
#define MIGRATION_RECORD(Theirs)                                                                   \
    ACTIVITY(MigrationActivity, Theirs);                                                           \
    FIELD(MigrationActivity, counter, Theirs, counterKind);                                        \
    FIELD(MigrationActivity, bytes, Theirs, value);                                                \
    FIELD(MigrationActivity, address, Theirs, address);                                            \
    FIELD(MigrationActivity, source_device, Theirs, srcId);                                        \
    FIELD(MigrationActivity, target_device, Theirs, dstId)

FIELD(NvmlProcess, pid, nvmlProcessInfo_t, pid);
FIELD(NvmlProcess, used, nvmlProcessInfo_t, usedGpuMemory);
SAME(sizeof(NvmlWideProcess), sizeof(nvmlProcessDetail_v1_t));
FIELD(NvmlWideProcess, process.used, nvmlProcessDetail_v1_t, usedGpuMemory);
FIELD(NvmlMemory, version, nvmlMemory_v2_t, version);
FIELD(NvmlMemory, free, nvmlMemory_v2_t, free);
FIELD(NvmlMemory, used, nvmlMemory_v2_t, used);

#define CUstream size_t /* so that CU_STREAM_LEGACY and the like are numbers */
