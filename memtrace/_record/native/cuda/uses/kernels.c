#include "kernels.h"

#include "core/recorder.h"
#include "cuda/libcuda.h"

#define ERROR_INVALID_VALUE 1 /* the answer for a parameter past the last */
#define MOST_PARAMETERS 8192

/* A launch takes a CUfunction or a CUkernel, and each has functions of its own. */
static struct {
    int (*get_parameter)(uint64_t handle, size_t index, size_t *offset, size_t *size);
    int (*get_name)(const char **name, uint64_t handle);
} handle_kinds[2];

static Table kernels; /* by handle: address = the Kernel */

bool kernels_find_driver(void)
{
    handle_kinds[0].get_parameter = driver_function("cuFuncGetParamInfo");
    handle_kinds[0].get_name = driver_function("cuFuncGetName");
    handle_kinds[1].get_parameter = driver_function("cuKernelGetParamInfo");
    handle_kinds[1].get_name = driver_function("cuKernelGetName");
    return handle_kinds[0].get_parameter && handle_kinds[0].get_name &&
           handle_kinds[1].get_parameter && handle_kinds[1].get_name;
}

static Kernel *describe_as(int kind, uint64_t handle)
{
    size_t count = 0, offset, size;
    int error = 0;
    while (count < MOST_PARAMETERS &&
           !(error = handle_kinds[kind].get_parameter(handle, count, &offset, &size)))
        count++;
    const char *name = NULL;
    if (error != ERROR_INVALID_VALUE || handle_kinds[kind].get_name(&name, handle) || !name)
        return NULL;
    Kernel *kernel = malloc(sizeof *kernel + count * sizeof *kernel->sizes);
    if (!kernel)
        return NULL;
    /* CuPy's elementwise kernels take arrays as structs, so a lone pointer is one of the values. */
    bool is_cupy = strstr(name, "cupy_") == name;
    kernel->follows_tables = strstr(name, "cupy_concatenate") == name;
    kernel->stores_numbers = is_cupy && (strstr(name, "int64") || !strcmp(name, "cupy_fill"));
    kernel->count = (uint32_t)count;
    for (size_t index = 0; index < count; index++) {
        handle_kinds[kind].get_parameter(handle, index, &offset, &size);
        kernel->sizes[index] = (uint16_t)size;
    }
    return kernel;
}

Kernel *kernel_describe(uint64_t handle)
{
    Kernel *kernel = describe_as(0, handle);
    return kernel ? kernel : describe_as(1, handle);
}

const Kernel *kernel_known(uint64_t handle)
{
    const Fields *known = table_find(&kernels, handle);
    return known ? (Kernel *)known->address : NULL;
}

const Kernel *kernel_remember(uint64_t handle, Kernel *kernel)
{
    Fields *known = kernel ? table_insert(&kernels, handle) : NULL;
    if (known && !known->address)
        known->address = (uintptr_t)kernel;
    else
        free(kernel);
    return known ? (Kernel *)known->address : NULL;
}

void kernels_forget(void)
{
    EACH_ENTRY (entry, &kernels)
        free((void *)entry->value.address);
    table_clear(&kernels);
}
