/* Compiles only if the structs that memtrace declares are laid out as those of cuda.h. */
#include <cuda.h>
#include <stddef.h>

#include "driver_structs.h"

#define SAME(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #theirs)
#define FIELD(Ours, ours, Theirs, theirs)                                                          \
    SAME(offsetof(Ours, ours), offsetof(Theirs, theirs));                                          \
    SAME(sizeof((Ours *)0)->ours, sizeof((Theirs *)0)->theirs)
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
SAME(MEMORY_HOST, CU_MEMORYTYPE_HOST);
SAME(MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE);
SAME(MEMORY_ARRAY, CU_MEMORYTYPE_ARRAY);
SAME(MEMORY_UNIFIED, CU_MEMORYTYPE_UNIFIED);
SAME(RESOURCE_BYTES, sizeof(CUDA_RESOURCE_DESC));
SAME(MEMORY_OPERATION_BYTES, sizeof(CUstreamBatchMemOpParams));

#if CUDA_VERSION >= 12080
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
SAME(OPERAND_POINTER, CU_MEMCPY_OPERAND_TYPE_POINTER);
SAME(DECOMPRESSION_BYTES, sizeof(CUmemDecompressParams));
SAME(TENSOR_MAP_BYTES, sizeof(CUtensorMap));
#endif
