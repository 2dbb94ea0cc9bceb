/* Records PyTorch's tensors on the host. adapters/torch.py points GOT entries, and one slot of the
 * pinned allocator's vtable, at these hooks. They mostly run without the GIL, and PyTorch's C++
 * exceptions pass through them, so they hold nothing while they call the original. */
#include "base/exports.h"
#include "core/ledgers.h"
#include "core/segments.h"
#include "foreign.h"

#include <stdatomic.h>

/* Ordinary tensors: the calls of libc10 */

static void *(*alloc_cpu)(size_t size);
static void (*free_cpu)(void *address);
static int (*allocate_aligned)(void **address, size_t alignment, size_t size);
static void *_Atomic last_allocated;

static void *on_alloc_cpu(size_t size)
{
    void *address = alloc_cpu(size);
    atomic_store_explicit(&last_allocated, address, memory_order_relaxed);
    Fields block = {.address = (uintptr_t)address, .size = size, .space = TORCH_HOST};
    record_allocation(LIVE, block_key(TORCH_HOST, block.address), &block);
    return address;
}

static void on_free_cpu(void *address)
{
    record_free(LIVE, block_key(TORCH_HOST, (uintptr_t)address));
    free_cpu(address);
}

/* alloc_cpu reports a failure with an exception, so we watch the call that it makes. */
static int on_allocate_aligned(void **address, size_t alignment, size_t size)
{
    int error = allocate_aligned(address, alignment, size);
    if (error)
        record_failure(TORCH_HOST, 0, size, 0);
    return error;
}

/* Pinned tensors: the caching host allocator */

/* A c10::DataPtr. */
typedef struct {
    void *data;
    void (*deleter)(void *context);
    void *context;
    uint64_t device;
} DataPointer;

static DataPointer (*allocate_pinned)(void *allocator, size_t size);
static void (*_Atomic free_pinned)(void *context);

static void on_free_pinned(void *context)
{
    record_free(LIVE, block_key(TORCH_HOST_PINNED, (uintptr_t)context));
    free_pinned(context);
}

static DataPointer on_allocate_pinned(void *allocator, size_t size)
{
    DataPointer pointer = allocate_pinned(allocator, size);
    if (!pointer.data || !pointer.context)
        return pointer;
    free_pinned = pointer.deleter; /* the allocator has only one */
    pointer.deleter = on_free_pinned;
    Fields block = {.address = (uintptr_t)pointer.data, .size = size, .space = TORCH_HOST_PINNED};
    record_allocation(LIVE, block_key(TORCH_HOST_PINNED, (uintptr_t)pointer.context), &block);
    return pointer;
}

/* Its cache: the calls of libtorch_cuda */

static int (*host_alloc)(void **address, size_t size, unsigned flags);
static int (*host_register)(void *address, size_t size, unsigned flags);
static int (*free_host)(void *address);
static int (*host_unregister)(void *address);

static int reserved(int error, void *const *address, size_t size)
{
    if (error)
        record_failure(TORCH_HOST_PINNED, 0, size, 0);
    else
        segment_reserve(
            block_key(TORCH_HOST_PINNED, (uintptr_t)*address),
            (Fields){.address = (uintptr_t)*address, .size = size, .space = TORCH_HOST_PINNED});
    return error;
}

static int on_host_alloc(void **address, size_t size, unsigned flags)
{
    open_allocator_calls++;
    int error = host_alloc(address, size, flags);
    open_allocator_calls--;
    return reserved(error, address, size);
}

static int on_host_register(void *address, size_t size, unsigned flags)
{
    return reserved(host_register(address, size, flags), &address, size);
}

static int on_free_host(void *address)
{
    segment_release(block_key(TORCH_HOST_PINNED, (uintptr_t)address));
    return free_host(address);
}

static int on_host_unregister(void *address)
{
    segment_release(block_key(TORCH_HOST_PINNED, (uintptr_t)address));
    return host_unregister(address);
}

/* Attaching */

#define HOOK(name) #name, (uintptr_t)on_##name, (uintptr_t)&name

static PyObject *torch_host_hooks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return Py_BuildValue("{s(KK)s(KK)s(KK)s(KK)s(KK)s(KK)s(KK)s(KK)}", HOOK(alloc_cpu),
                         HOOK(free_cpu), HOOK(allocate_aligned), HOOK(allocate_pinned),
                         HOOK(host_alloc), HOOK(host_register), HOOK(free_host),
                         HOOK(host_unregister));
}

static PyObject *torch_last_on_host(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromVoidPtr(last_allocated);
}

PYTHON_FUNCTIONS({"torch_host_hooks", torch_host_hooks, METH_NOARGS, NULL},
                 {"torch_last_on_host", torch_last_on_host, METH_NOARGS, NULL})
