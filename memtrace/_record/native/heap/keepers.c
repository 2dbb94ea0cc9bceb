#include "keepers.h"

#include "ownership.h"
#include "search.h"

#define ROUNDING 512 /* a block this small may be mostly padding */

/* An array or a pointer that lies in a block. */
typedef struct {
    uint32_t node; /* 0 for a NumPy array that only a stack refers to */
    uint32_t previous;
    enum { AS_ARRAY, AS_POINTER, AS_GRAD, AS_BASE } role;
    Array array;
} Holder;

/* How well a holder explains its block, best first. */
typedef enum { DIRECT, INNER, GARBAGE, INCIDENTAL } Standing;

Blocks blocks;

static VECTOR(Holder) holders;
static VECTOR(Array) waiting_arrays;
static size_t space_ends[SPACE_COUNT];

static int compare_blocks(const void *left, const void *right)
{
    const Fields *one = &((const Block *)left)->fields, *other = &((const Block *)right)->fields;
    if (one->space != other->space)
        return one->space - other->space;
    return (one->address > other->address) - (one->address < other->address);
}

bool keepers_list_blocks(Recorder *recorder, unsigned spaces)
{
    recorders_lock();
    bool has_room = HAS_ROOM(blocks, recorder->state.blocks.count + 1);
    if (has_room)
        EACH_ENTRY (entry, &recorder->state.blocks)
            if (spaces >> entry->value.space & 1)
                blocks.items[blocks.count++] = (Block){.key = entry->key, .fields = entry->value};
    recorders_unlock();
    if (!has_room || !scratch_charge(blocks.count * 2 * sizeof(Block *))) /* qsort's buffer */
        return false;
    qsort(blocks.items, blocks.count, sizeof(Block), compare_blocks);
    size_t end = 0;
    for (Space space = 0; space < SPACE_COUNT; space_ends[space++] = end)
        while (end < blocks.count && blocks.items[end].fields.space == space)
            end++;
    return true;
}

static Block *block_at(Space space, uint64_t address)
{
    size_t first = space ? space_ends[space - 1] : 0, low = first, high = space_ends[space];
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (blocks.items[middle].fields.address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    Block *block = low > first ? &blocks.items[low - 1] : NULL;
    return block && address - block->fields.address < block->fields.size ? block : NULL;
}

static void add_holder(Block *block, Holder holder)
{
    holder.previous = block->last_holder;
    holder.array.bytes = Py_MIN(holder.array.bytes, block->fields.size);
    block->last_holder = PUSH(holders, holder);
    if (NODE(holder.node)->origin)
        routes_want(holder.node, block->fields.id);
}

/* Where one library takes its memory from another, an array lies in a block of each. */
static bool place(Holder holder)
{
    bool is_placed = false;
    if (!holder.array.storage && (!holder.node || NODE(holder.node)->unseen > 0))
        PUSH(waiting_arrays, holder.array);
    for (Space space = 0; space < SPACE_COUNT; space++) {
        Block *block = block_at(space, holder.array.storage);
        if (block && (!holder.node || may_keep_block(NODE(holder.node)->object, &block->fields))) {
            add_holder(block, holder);
            is_placed = true;
        }
    }
    return is_placed;
}

static void place_node(uint32_t index)
{
    PyObject *object = NODE(index)->object;
    Sort sort = NODE(index)->sort;
    Array array, base;
    if (array_read(object, sort, &array) &&
        place((Holder){index, 0, sort == TENSOR_STORAGE ? AS_POINTER : AS_ARRAY, array}) &&
        sort == TENSOR && tensor_read_base(object, &base))
        place((Holder){index, 0, AS_BASE, base});
    if (sort == TENSOR && tensor_read_grad(object, &array))
        place((Holder){index, 0, AS_GRAD, array});
}

void keepers_find(void)
{
    PUSH(holders, (Holder){0});
    EACH_NODE (index)
        if (sort_is_array(NODE(index)->sort))
            place_node(index);
    Array array;
    EACH (address, loose_operands)
        if (array_peek(*address, &array))
            place((Holder){0, 0, AS_ARRAY, array});
    EACH (block, blocks) { /* CuPy's blocks are known by the address of their owner */
        uint32_t owner = graph_find((void *)block->key);
        if (owner)
            add_holder(block, (Holder){owner, 0, AS_POINTER, {.bytes = block->fields.size}});
    }
    routes_find();
}

Array array_waiting_for(uint64_t bytes)
{
    EACH (array, waiting_arrays)
        if (array->bytes == bytes)
            return *array;
    return (Array){0};
}

#define EACH_HOLDER(holder, block)                                                                 \
    for (const Holder *holder = &holders.items[(block)->last_holder]; holder != holders.items;     \
         holder = &holders.items[holder->previous])

static bool has_owner(const Block *block)
{
    EACH_HOLDER (holder, block) {
        const Node *node = NODE(holder->node);
        if (node->object == (void *)block->key ||
            (block->fields.space == HOST && node->sort == NUMPY_ARRAY &&
             numpy_owns_data(node->object)))
            return true;
    }
    return false;
}

/* Whatever keeps a block refers to its owner, or to something on the way there. */
bool keepers_are_complete(void)
{
    EACH (block, blocks)
        if (!has_owner(block))
            return false;
    EACH_NODE (index) {
        const Node *node = NODE(index);
        if (node->wanted && node->sort != GLOBALS && (node->unseen || routes_omit_parents(node)))
            return false;
    }
    return true;
}

/* PyTorch keeps the Python objects of its tensors for as long as it keeps the tensors, and a buffer
 * holds on to its pointer. Neither is the cause where there is any other. */
static Standing standing_of(const Holder *holder)
{
    const Node *node = NODE(holder->node);
    bool is_kept_in_c = node->sort == TENSOR || holder->role == AS_POINTER;
    if (holder->role == AS_BASE || (node->origin == FROM_UNSEEN && is_kept_in_c &&
                                    !path_get(routes_to(holder->node)->paths[0]).text))
        return INCIDENTAL;
    return !holder->node ? DIRECT : !node->origin ? GARBAGE : node->is_inner ? INNER : DIRECT;
}

static PathSet paths_to(const Holder *holder)
{
    const Node *node = NODE(holder->node);
    Path path = {.cause = CAUSE_TEMPORARY, .origin = FROM_STACK};
    if (holder->node && !node->origin)
        path = (Path){.cause = CAUSE_GARBAGE, .text = cycle_name(cycle_above(holder->node))};
    if (!node->origin)
        return (PathSet){{path_number(path)}, .count = 1};
    PathSet set = *routes_to(holder->node);
    for (int at = 0; at < set.count && holder->role == AS_GRAD; at++)
        set.paths[at] =
            path_extend(set.paths[at], node, (Label){ATTRIBUTE, .name.literal = "grad"}, NULL);
    return set;
}

static uint64_t size_asked(const Block *block, const Holder *holder)
{
    return holder->array.whole ? Py_MIN(holder->array.whole, block->fields.size)
                               : block->fields.size;
}

static bool covers_little(const Block *block, const Holder *holder, uint64_t bytes)
{
    return 2 * bytes < size_asked(block, holder) && block->fields.size > ROUNDING;
}

/* Lower is better: a name, then an array that is no small view, then the path. */
static uint64_t rank_of(const Block *block, const Holder *holder)
{
    Path path = path_get(paths_to(holder).paths[0]);
    return (uint64_t)standing_of(holder) << 40 | (uint64_t)(path.origin > FROM_LIBRARY) << 39 |
           (uint64_t)covers_little(block, holder, holder->array.bytes) << 38 | path_rank(path);
}

/* Adds up the direct holders, counting equal views once. */
static uint64_t bytes_covered(const Block *block)
{
    static Table seen;
    uint64_t covered = 0;
    EACH_HOLDER (holder, block) {
        if (standing_of(holder) != DIRECT)
            continue;
        uint64_t view[] = {block->key, holder->array.start, holder->array.bytes};
        if (!scratch_entry(&seen, hash_bytes(view, sizeof view))->id++)
            covered += holder->array.bytes;
    }
    return covered;
}

/* Whether PyTorch counts more references than the holders make, as when autograd has saved it. */
static bool is_held_by_pytorch(const Block *block)
{
    static Table seen;
    int64_t storage_references = 0, unexplained = 0;
    EACH_HOLDER (holder, block) {
        const Array *array = &holder->array;
        if (!array->storage_references)
            continue;
        storage_references = array->storage_references;
        unexplained--;
        uint64_t pair[] = {block->key, (uintptr_t)array->tensor};
        if (array->tensor && !scratch_entry(&seen, hash_bytes(pair, sizeof pair))->id++)
            unexplained += (int64_t)array->tensor_references - 1; /* less its own, to the storage */
    }
    return storage_references + unexplained > 0;
}

static bool has_weak_references(PyObject *object)
{
    Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
    return offset && *(PyObject **)((char *)object + offset);
}

/* What the running call has taken hold of is let go when it returns, and is not worth a path. */
static void find_others(const Block *block, PathId best, Keeper *keeper)
{
    bool is_in_use = false;
    uint8_t doubts = is_held_by_pytorch(block) ? HELD_OTHERWISE : 0;
    EACH_HOLDER (holder, block) {
        Standing standing = standing_of(holder);
        doubts |= standing == GARBAGE && holder->role != AS_POINTER ? HELD_OTHERWISE : 0;
        if (standing != DIRECT)
            continue;
        PathSet set = paths_to(holder);
        doubts |= set.doubts;
        is_in_use |= holder->node && NODE(holder->node)->in_use;
        if (holder->node && holder->role == AS_ARRAY)
            keeper->has_weak_references |= has_weak_references(NODE(holder->node)->object);
        for (int at = 0; at < set.count; at++) {
            Path path = path_get(set.paths[at]);
            if (set.paths[at] == best)
                continue;
            if (!path.text || (path.origin == FROM_CALL && path.cause == CAUSE_TEMPORARY))
                doubts |= HELD_UNNAMED;
            else
                path_set_add(&keeper->others, set.paths[at]);
        }
    }
    keeper->has_more = (doubts | keeper->others.doubts) & (is_in_use ? HELD_OTHERWISE : 0xFF);
}

Keeper keeper_of(const Block *block, Asking asking)
{
    Keeper keeper = {0};
    const Holder *best = NULL;
    uint64_t best_rank = UINT64_MAX, array_rank = UINT64_MAX;
    EACH_HOLDER (holder, block) {
        uint64_t rank = rank_of(block, holder);
        if (rank <= best_rank) {
            best = holder;
            best_rank = rank;
        }
        uint64_t asked = size_asked(block, holder);
        bool spans = holder->array.bytes >= asked - Py_MIN(asked, ROUNDING) / 2;
        if (holder->array.dtype && spans && rank <= array_rank) {
            keeper.array = holder->array;
            array_rank = rank;
        }
    }
    if (block->key == asking.key && !keeper.array.dtype)
        keeper.array = array_waiting_for(asking.bytes);

    PathId path = best ? paths_to(best).paths[0] : 0;
    if (path)
        keeper.path = path_get(path);
    if (keeper.path.cause == CAUSE_GARBAGE)
        keeper.cycle = cycle_above(best->node);
    bool is_of_this_call = !best && asking.stack && block->fields.id == asking.stack;
    if (keeper.path.cause == CAUSE_UNKNOWN && (block->key == asking.key || is_of_this_call))
        keeper.path.cause = CAUSE_TEMPORARY;
    if (!keeper.path.text || standing_of(best) != DIRECT)
        return keeper;

    find_others(block, path, &keeper);
    uint64_t covered =
        covers_little(block, best, best->array.bytes) ? bytes_covered(block) : block->fields.size;
    if (covers_little(block, best, covered)) {
        keeper.view_bytes = covered;
        EACH_HOLDER (holder, block)
            keeper.view_repeats |= holder->array.repeats && standing_of(holder) == DIRECT;
        if (keeper.path.cause == CAUSE_VARIABLE || keeper.path.cause == CAUSE_TEMPORARY)
            keeper.path.cause = CAUSE_VIEW;
    }
    return keeper;
}
