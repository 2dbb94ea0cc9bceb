/* Queries of the CUDA driver. None of them loads it, starts it, creates a context or disturbs a
 * stream capture, and none needs the GIL. */
#pragma once

#include "format.h"
#include "nvidia.h"

/* The driver takes device memory in pages of this size. */
#define DEVICE_PAGE (UINT64_C(2) << 20)

/* Where an address lies. */
typedef struct {
    Space space; /* HOST is pageable memory, and whatever else CUDA does not know */
    uint8_t device;
} Place;

/* A function of the driver, or NULL if the program has not loaded that. */
void *driver_function(const char *name);
/* Likewise, with the type that nvidia.h gives it. */
#define DRIVER_FUNCTION(name) ((__typeof__(name) *)driver_function(#name))

/* The kind of memory and the device that an address belongs to. */
Place driver_place_of(uint64_t address);
/* Whether the stream is being captured into a graph. */
bool driver_is_capturing(uint64_t stream);
/* The device of this thread's context, or 0. */
int driver_current_device(void);
/* The number of devices, or 0 until the program has started CUDA. */
int driver_device_count(void);
/* Whether the device's primary context is active. */
bool driver_has_context(int device);
/* Gets the UUID of the device or its MIG slice: the 36 characters after "GPU-" or "MIG-". */
bool driver_uuid(int device, char text[37]);
/* What the kernels' stacks take beyond their default size; negative if that was lowered. */
int64_t driver_stack_growth(int device);
/* The pages that hold any of this process's allocations on the device, whoever made them, in bytes.
 * It searches the address space, which takes milliseconds. */
uint64_t driver_allocated_pages(int device);
