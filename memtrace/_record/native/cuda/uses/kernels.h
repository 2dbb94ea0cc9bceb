/* What the driver says of each kernel's parameters. It is asked once for each kernel. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool follows_tables; /* it is known to follow the pointers in its arrays, and never copy them */
    bool stores_numbers; /* a pointer among its scalars is a number to it, which it may store */
    uint32_t count;
    uint16_t sizes[]; /* of its parameters, in bytes */
} Kernel;

/* Whether the driver can describe kernels, as it can from CUDA 12.4. */
bool kernels_find_driver(void);

/* Asks the driver, so the recorders' lock must not be held. NULL if it does not say. */
Kernel *kernel_describe(uint64_t handle);

/* These are called with the lock held. */

const Kernel *kernel_known(uint64_t handle);
/* Takes the description over, and returns the one to use. NULL without memory. */
const Kernel *kernel_remember(uint64_t handle, Kernel *kernel);
/* A handle can stand for another kernel once its module has been unloaded. */
void kernels_forget(void);
