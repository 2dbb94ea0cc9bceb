/* Tracks which driver calls use each live device block, and writes the first and the last use to
 * the trace. A block "escapes" when it can be used in ways that we cannot see; it is then dropped.
 *
 * Call these with the recorders' lock held, unless a comment says otherwise. */
#pragma once

#include "core/recorder.h"
#include "cuda/cupti.h"

#define MOST_OPERANDS 16

typedef struct TrackedBlock TrackedBlock;

/* Where a driver call runs. Only the default stream of a block's own device is sure to be done with
 * the block before its next owner there begins. */
typedef struct {
    uint8_t device;
    bool is_side_stream; /* any stream but that device's default one */
} Queue;

/* What a driver call does with the addresses that it is given. */
typedef enum {
    USES,          /* it reads or writes the blocks, and might pass on any pointers in them */
    USES_TABLES,   /* the same, but it only follows such pointers */
    KEEPS_ADDRESS, /* the blocks escape, as when a graph captures the call */
} Access;

/* Where a driver call runs, and what it does with its addresses. */
typedef struct {
    Queue queue;
    Access access;
} CallEffect;

/* The bytes of a copy: `depth` layers, of `height` rows, of `width` bytes. */
typedef struct {
    uint64_t start, width, height, depth;
    uint64_t pitch, layer_pitch; /* from one row to the next, and one layer to the next */
} Rows;

/* Tracks the blocks of one recorder. */
typedef struct Follower {
    struct Follower *next;
    Recorder *recorder;
    uint64_t since;           /* the trace's time of the first block that was tracked */
    void *blocks;             /* a tsearch(3) tree of the live blocks */
    uint64_t lowest, highest; /* the bounds of all blocks so far; most words of data lie outside */
    TrackedBlock *unwritten;  /* the list of blocks whose last use is not in the trace yet */
    uint64_t next_sweep;      /* when to check that list for idle blocks */
    bool has_new_blocks;      /* since all blocks last escaped */
    uint64_t calls;           /* counts the driver calls, so that each uses a block once */
    uint32_t stack;           /* of the current call, once it is known */
    bool knows_stack;
    Queue queue; /* of the current call */
    /* If the current call is any block's first use, all blocks that it uses are written. */
    bool fills_a_block;
    TrackedBlock *operands[MOST_OPERANDS]; /* those that are not written yet */
    int operand_count;
    /* The source files whose lines make or use blocks, each ended by a NUL. */
    char *files;
    size_t files_length;
    HashTable noted; /* the stacks and file names that `files` covers */
} Follower;

extern Follower *_Atomic followers;
#define EACH_FOLLOWER(name) for (Follower *name = followers; name; name = name->next)

/* The recorder's follower, or NULL. */
Follower *follower_of(const Recorder *recorder);
/* Makes a follower for the recorder. Returns NULL if memory runs out. */
Follower *follower_start(Recorder *recorder);
/* Frees the follower, and writes nothing. */
void follower_end(Follower *follower);
/* Starts to track a block that has been allocated. */
void follower_add_block(Follower *follower, const Fields *block);
/* Writes the last use of a block that is being freed, and drops it. */
void follower_remove_block(Follower *follower, const Fields *block);
/* Writes the last use so far of each block. */
void follower_flush(Follower *follower);

/* Asks the driver about a call on this stream, so the lock must not be held. */
CallEffect access_describe(DriverCall call, uint64_t stream);
/* The same, for a call whose hook has the stream's position. */
CallEffect access_describe_hooked(DriverCall call);
/* Takes the lock, and begins the call that the next three functions refer to. The caller unlocks.
 */
void access_begin(CallEffect effect);
/* Treats each whole 8-byte word as an address, in each follower. The bytes may be NULL. */
void access_scan(const void *bytes, size_t length, Access access);
/* The call copies the host's rows, which may be a table of pointers, to `target` on the device. */
void follower_upload(Follower *follower, uint64_t target, Rows rows, Access access);
/* The call has made an opaque descriptor of the memory at `address`. That block escapes, unless
 * the descriptor contains an address in it, which shows later calls to use it. */
void follower_describe(Follower *follower, uint64_t address, const void *bytes, size_t length);
/* For a call whose addresses cannot be read: every live block escapes, and a warning names the
 * call. Takes the lock. */
void access_unreadable(DriverCall call);

/* Another process or device can reach this range, so its blocks escape, now and later. Returns
 * false if there are too many ranges to remember, and all memory is treated so from now on. */
bool followers_expose(uint64_t start, uint64_t end);
