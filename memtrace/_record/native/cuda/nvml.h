/* NVIDIA's NVML, which knows the figure that nvidia-smi shows. It is called from C because its
 * Python binding would run bytecode inside an allocator. One thread at a time may call these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The memory in use, as nvidia-smi shows it. */
typedef struct {
    uint64_t bytes;
    bool whole_device; /* NVML does not list this process, so other processes' memory is included */
} NvmlReading;

/* Loads the library at the first call. False on a machine without it. */
bool nvml_is_installed(void);
/* The handle of a GPU or a MIG slice, or NULL. */
void *nvml_find(const char *uuid);
/* Reads the memory that this process uses on the GPU. Returns false on an error. */
bool nvml_read(void *handle, NvmlReading *reading);
/* Reads the GPU's free memory, and all that programs can have. Returns false on an error. */
bool nvml_read_free(void *handle, uint64_t *bytes, uint64_t *total);
/* Why the last of these failed. */
const char *nvml_error(void);
/* Disables NVML in a forked child if it has been started, since it does not survive a fork. */
void nvml_forget(void);
