/* NVIDIA's NVML, which knows the figure that nvidia-smi shows. It is called from C because its
 * Python binding would run bytecode inside an allocator. One thread at a time may call these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t bytes;
    bool whole_device; /* NVML does not list this process, so other processes' memory is included */
} Figure;

/* Loads the library at the first call. False on a machine without it. */
bool nvml_is_installed(void);
/* The handle of a GPU or a MIG slice, or NULL. */
void *nvml_find(const char *uuid);
bool nvml_read(void *handle, Figure *figure);
bool nvml_read_free(void *handle, uint64_t *bytes);
/* Why the last of these failed. */
const char *nvml_error(void);
/* For a forked child: NVML, once started, does not survive a fork. */
void nvml_forget(void);
