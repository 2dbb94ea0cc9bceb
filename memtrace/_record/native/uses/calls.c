#include "calls.h"

#include "follower.h"
#include "kernels.h"
#include "sources/libcuda.h"

#define WORD 8
#define STREAM_LEGACY 1
#define STREAM_PER_THREAD 2
#define EXTRA_BUFFER 1
#define EXTRA_BUFFER_SIZE 2
#define ATTRIBUTE_SYNC_MEMOPS 6

/* The sizes of the driver's structs that hold addresses. */
#define COPY_2D_BYTES 128
#define COPY_3D_BYTES 200
#define COPY_OPERATION_BYTES 112
#define RESOURCE_BYTES 144

static int (*get_range)(uint64_t *start, size_t *size, uint64_t address);
static int (*get_version)(int *version);
static _Atomic bool has_answered;

bool calls_find_driver(void)
{
    get_range = driver_function("cuMemGetAddressRange_v2");
    get_version = driver_function("cuDriverGetVersion");
    return kernels_find_driver() && get_range && get_version;
}

bool calls_are_seen(void)
{
    int version;
    has_answered = false;
    get_version(&version);
    return has_answered;
}

static void on_probe(DriverCall Py_UNUSED(call))
{
    has_answered = true;
}

/* Takes the lock for a call on this stream. A call that a graph captures runs at each launch of the
 * graph, which names no blocks, so its addresses are kept. */
static Access begin(DriverCall call, uint64_t stream)
{
    if (!stream && call.per_thread_stream)
        stream = STREAM_PER_THREAD;
    bool on_side_stream = stream > STREAM_LEGACY;
    bool is_captured = on_side_stream && driver_is_capturing(stream);
    recorders_begin_event();
    EACH_FOLLOWER(follower)
    follower_begin_call(follower, on_side_stream);
    return is_captured ? KEEPS_ADDRESS : USES;
}

static void scan(const void *bytes, size_t length, Access access)
{
    EACH_FOLLOWER(follower)
    follower_scan(follower, bytes, bytes ? length : 0, access);
}

static void lose_sight(void)
{
    EACH_FOLLOWER(follower)
    follower_lose_sight(follower);
}

static void scan_parameters(uint64_t handle, void *const *parameters, Access access)
{
    const Kernel *kernel = kernel_known(handle);
    if (RARELY(!kernel)) {
        recorders_unlock();
        Kernel *described = kernel_describe(handle);
        recorders_begin_event();
        kernel = kernel_remember(handle, described);
        EACH_FOLLOWER(follower) /* another thread may have made a call meanwhile */
        follower_begin_call(follower, follower->on_side_stream);
    }
    if (!kernel) {
        lose_sight();
        return;
    }
    if (kernel->follows_tables && access == USES)
        access = USES_TABLES;
    for (uint32_t index = 0; index < kernel->count; index++) {
        size_t size = kernel->sizes[index];
        scan(parameters[index], size,
             kernel->stores_numbers && size == WORD ? KEEPS_ADDRESS : access);
    }
}

/* `extra` is pairs of a key and a value, which give all parameters as one buffer. */
static void scan_extra(void *const *extra, Access access)
{
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra[0]; extra += 2)
        if ((uintptr_t)extra[0] == EXTRA_BUFFER)
            buffer = extra[1];
        else if ((uintptr_t)extra[0] == EXTRA_BUFFER_SIZE)
            size = extra[1];
    if (size)
        scan(buffer, *size, access);
    else if (buffer)
        lose_sight();
}

static void launch(DriverCall call, uint64_t handle, uint64_t stream, uint64_t parameters,
                   uint64_t extra)
{
    if (!followers || !handle)
        return;
    Access access = begin(call, stream);
    if (parameters)
        scan_parameters(handle, (void **)parameters, access);
    if (extra)
        scan_extra((void **)extra, access);
    recorders_unlock();
}

/* Seven 32-bit arguments and their padding follow the kernel, so the stream is the sixth word. */
PER_EVENT static void on_launch(DriverCall call)
{
    const uint64_t *words = call.arguments;
    launch(call, words[0], words[5], words[6], call_argument(call, call.hook->detail));
}

/* The stream is the fifth word of the CUlaunchConfig. */
PER_EVENT static void on_configured_launch(DriverCall call)
{
    const uint64_t *words = call.arguments, *configuration = (const uint64_t *)words[0];
    if (configuration)
        launch(call, words[1], configuration[4], words[2], words[3]);
}

static Access begin_on_stream(DriverCall call)
{
    return begin(call, call_argument(call, call.hook->stream));
}

/* The addresses are among the first `size` words of the arguments. */
static void on_addresses(DriverCall call)
{
    scan(call.arguments, (size_t)call.hook->size * WORD, begin_on_stream(call));
    recorders_unlock();
}

/* The addresses are in a struct of `size` bytes, to which the first argument points. */
static void on_struct(DriverCall call)
{
    scan((void *)call.arguments[0], (size_t)call.hook->size, begin_on_stream(call));
    recorders_unlock();
}

static bool is_on_device(uint64_t address)
{
    Space space = driver_place_of(address).space;
    return space == CUDA || space == CUDA_UVM;
}

/* The arguments are the target, the source and the size. */
static void copy(DriverCall call, bool is_upload)
{
    const uint64_t *words = call.arguments;
    Access access = begin_on_stream(call);
    if (is_upload && words[1] && access == USES) {
        EACH_FOLLOWER(follower)
        follower_upload(follower, words[0], (void *)words[1], words[2]);
    } else {
        scan(words, 2 * WORD, access);
        scan((void *)words[1], is_upload ? words[2] : 0, access);
    }
    recorders_unlock();
}

static void on_upload(DriverCall call)
{
    copy(call, true);
}

static void on_copy(DriverCall call)
{
    if (followers)
        copy(call, !is_on_device(call.arguments[1]) && is_on_device(call.arguments[0]));
}

static void on_copy_batch(DriverCall call)
{
    Access access = begin_on_stream(call);
    scan((void *)call.arguments[0], call.arguments[3] * WORD, access);
    scan((void *)call.arguments[1], call.arguments[3] * WORD, access);
    recorders_unlock();
}

static void on_3d_copy_batch(DriverCall call)
{
    Access access = begin_on_stream(call);
    scan((void *)call.arguments[1], call.arguments[0] * COPY_OPERATION_BYTES, access);
    recorders_unlock();
}

static void on_texture(DriverCall call)
{
    recorders_begin_event();
    scan((void *)call.arguments[1], RESOURCE_BYTES, KEEPS_ADDRESS);
    recorders_unlock();
}

/* Whoever gets the address at `source` can reach all that the driver allocated around it. */
static void on_export(DriverCall call)
{
    uint64_t address = call_argument(call, call.hook->source), start = address;
    size_t size = 1;
    if (!followers)
        return;
    get_range(&start, &size, address);
    recorders_begin_event();
    followers_expose(start, start + size);
    recorders_unlock();
}

/* MPI sets this attribute before it lets a network card at the memory. */
static void on_attribute(DriverCall call)
{
    if ((uint32_t)call.arguments[1] == ATTRIBUTE_SYNC_MEMOPS)
        on_export(call);
}

static void on_unreadable(DriverCall Py_UNUSED(call))
{
    recorders_begin_event();
    lose_sight();
    recorders_unlock();
}

static void on_unload(DriverCall Py_UNUSED(call))
{
    recorders_lock();
    kernels_forget();
    recorders_unlock();
}

#define ADDRESSES(name, words, position)                                                           \
    {name, .before = on_addresses, .size = words, .stream = position}
#define STRUCT(name, bytes, position) {name, .before = on_struct, .size = bytes, .stream = position}
#define UNREADABLE(name) {name, .after_success = on_unreadable}
#define UNLOAD(name) {name, .after_success = on_unload}

const DriverHook CALL_HOOKS[] = {
    {"cuLaunchKernel", .before = on_launch, .detail = 8},
    {"cuLaunchCooperativeKernel", .before = on_launch},
    {"cuLaunchKernelEx", .before = on_configured_launch},
    UNREADABLE("cuLaunch"),
    UNREADABLE("cuLaunchGrid*"),
    UNREADABLE("cuLaunchCooperativeKernel*"),

    ADDRESSES("cuMemsetD8Async", 1, 4),
    ADDRESSES("cuMemsetD16Async", 1, 4),
    ADDRESSES("cuMemsetD32Async", 1, 4),
    ADDRESSES("cuMemsetD2D8Async", 1, 6),
    ADDRESSES("cuMemsetD2D16Async", 1, 6),
    ADDRESSES("cuMemsetD2D32Async", 1, 6),
    ADDRESSES("cuMemset*", 1, 0),

    {"cuMemcpyHtoD_v2", .before = on_upload},
    {"cuMemcpyHtoDAsync_v2", .before = on_upload, .stream = 4},
    {"cuMemcpy", .before = on_copy},
    {"cuMemcpyAsync", .before = on_copy, .stream = 4},
    ADDRESSES("cuMemcpyDtoHAsync_v2", 2, 4),
    ADDRESSES("cuMemcpyDtoDAsync_v2", 2, 4),
    ADDRESSES("cuMemcpyPeerAsync", 3, 6),
    ADDRESSES("cuMemcpyPeer", 3, 0),
    ADDRESSES("cuMemcpyDto*", 3, 0),
    ADDRESSES("cuMemcpyAto*", 1, 0),
    {"cuMemcpyHtoA*", .before = NULL}, /* no block is at either end */
    STRUCT("cuMemcpy2DAsync_v2", COPY_2D_BYTES, 2),
    STRUCT("cuMemcpy2D_v2", COPY_2D_BYTES, 0),
    STRUCT("cuMemcpy2DUnaligned_v2", COPY_2D_BYTES, 0),
    STRUCT("cuMemcpy3DAsync_v2", COPY_3D_BYTES, 2),
    STRUCT("cuMemcpy3DPeerAsync", COPY_3D_BYTES, 2),
    STRUCT("cuMemcpy3D_v2", COPY_3D_BYTES, 0),
    STRUCT("cuMemcpy3DPeer", COPY_3D_BYTES, 0),
    {"cuMemcpyBatchAsync", .before = on_copy_batch, .stream = 9},
    {"cuMemcpyBatchAsync_v2", .before = on_copy_batch, .stream = 8},
    {"cuMemcpy3DBatchAsync", .before = on_3d_copy_batch, .stream = 5},
    {"cuMemcpy3DBatchAsync_v2", .before = on_3d_copy_batch, .stream = 4},
    UNREADABLE("cuMemcpy*"),
    UNREADABLE("cuMemBatchDecompressAsync"),

    ADDRESSES("cuStreamWaitValue*", 2, 1),
    ADDRESSES("cuStreamWriteValue*", 2, 1),
    UNREADABLE("cuStreamBatchMemOp*"),

    /* Nodes that are added to a graph one by one, and not captured. */
    UNREADABLE("cuGraphAddKernelNode*"),
    UNREADABLE("cuGraphAddMemcpyNode"),
    UNREADABLE("cuGraphAddMemsetNode"),
    UNREADABLE("cuGraphAddBatchMemOpNode"),
    UNREADABLE("cuGraphAddNode*"),
    UNREADABLE("cuGraphKernelNodeSetParams*"),
    UNREADABLE("cuGraphMemcpyNodeSetParams"),
    UNREADABLE("cuGraphMemsetNodeSetParams"),
    UNREADABLE("cuGraphBatchMemOpNodeSetParams"),
    UNREADABLE("cuGraphNodeSetParams*"),
    UNREADABLE("cuGraphExecKernelNodeSetParams*"),
    UNREADABLE("cuGraphExecMem*"),
    UNREADABLE("cuGraphExecBatchMemOpNodeSetParams"),
    UNREADABLE("cuGraphExecNodeSetParams*"),

    {"cuTexObjectCreate", .after_success = on_texture},
    {"cuTexRefSetAddress_v2", .after_success = on_export, .source = 3},
    {"cuTexRefSetAddress2D_v*", .after_success = on_export, .source = 3},
    {"cuIpcGetMemHandle", .after_success = on_export, .source = 2},
    {"cuMemGetHandleForAddressRange", .after_success = on_export, .source = 2},
    {"cuMemPoolExportPointer", .after_success = on_export, .source = 2},
    {"cuPointerSetAttribute", .after_success = on_attribute, .source = 3},
    UNREADABLE("cuMemExportToShareableHandle"),

    UNLOAD("cuModuleUnload"),
    UNLOAD("cuLibraryUnload"),
    UNLOAD("cuCtxDestroy*"),
    UNLOAD("cuDevicePrimaryCtxRelease*"),
    UNLOAD("cuDevicePrimaryCtxReset*"),
    {"cuDriverGetVersion", .before = on_probe},
    {0},
};
