/* The structs of cuda.h that hold addresses. A test compares them with NVIDIA's header. */
#pragma once

#include <stdint.h>

#define RESOURCE_BYTES 144        /* CUDA_RESOURCE_DESC */
#define MEMORY_OPERATION_BYTES 48 /* CUstreamBatchMemOpParams */
#define DECOMPRESSION_BYTES 64    /* CUmemDecompressParams */
#define TENSOR_MAP_BYTES 128      /* CUtensorMap */

/* CUmemorytype and CUmemcpy3DOperandType */
enum { MEMORY_HOST = 1, MEMORY_DEVICE, MEMORY_ARRAY, MEMORY_UNIFIED };
enum { OPERAND_POINTER = 1 };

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
