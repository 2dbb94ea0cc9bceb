/* Another tool's NumPy allocator, and two ways in which it could take the place of NumPy's. */
#include <Python.h>

static void *own_malloc(void *context, size_t size)
{
    return malloc(size);
}
static void *own_calloc(void *context, size_t count, size_t size)
{
    return calloc(count, size);
}
static void own_free(void *context, void *block, size_t size)
{
    free(block);
}

void (*within_realloc)(void);

static void *own_realloc(void *context, void *block, size_t size)
{
    void *moved = realloc(block, size);
    if (within_realloc)
        within_realloc();
    return moved;
}

static struct {
    char name[127];
    uint8_t version;
    void *functions[5];
} handler = {"own", 1, {NULL, own_malloc, own_calloc, own_realloc, own_free}};

void set_own_handler(PyObject *api_capsule)
{
    void **api = PyCapsule_GetPointer(api_capsule, NULL);
    ((PyObject * (*)(PyObject *)) api[304])(PyCapsule_New(&handler, "mem_handler", NULL));
}

void replace_default_handler(PyObject *api_capsule)
{
    void **api = PyCapsule_GetPointer(api_capsule, NULL);
    PyCapsule_SetPointer(*(PyObject **)api[306], &handler);
}
