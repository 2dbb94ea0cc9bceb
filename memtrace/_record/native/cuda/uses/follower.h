/* Remembers the uses of each live device block, and writes the first and the last to the trace.
 * Everything here is called with the recorders' lock held. */
#pragma once

#include "core/recorder.h"
#include "files.h"
#include "index.h"

typedef struct Block Block;

/* Where a driver call runs. Only the default stream of a block's own device is sure to be done with
 * the block before its next owner there begins. */
typedef struct {
    uint8_t device;
    bool is_side_stream; /* any other than that device's default one */
} Queue;

/* The bytes of a copy: `depth` layers, of `height` rows, of `width` bytes. */
typedef struct {
    uint64_t start, width, height, depth;
    uint64_t pitch, layer_pitch; /* from one row to the next, and one layer to the next */
} Rows;

/* Follows the blocks of one recorder. */
typedef struct Follower {
    struct Follower *next;
    Recorder *recorder;
    uint64_t since; /* the trace's time of the first block that was followed */
    Index index;
    Block *unwritten;    /* the list of blocks whose last use the trace does not have yet */
    uint64_t next_sweep; /* when to look for idle blocks among them */
    bool has_new_blocks; /* since all were said to escape */
    uint64_t calls;      /* counts the driver calls, so that each uses a block once */
    uint32_t stack;      /* of the current call, once it is known */
    bool knows_stack;
    Queue queue; /* of the current call */
    Files files;
} Follower;

extern Follower *_Atomic followers;
#define EACH_FOLLOWER(name) for (Follower *name = followers; name; name = name->next)

/* What a driver call does with the addresses that it is given. */
typedef enum {
    USES,          /* it reads or writes the blocks, and might pass on any pointers in them */
    USES_TABLES,   /* the same, but it only follows such pointers */
    KEEPS_ADDRESS, /* the blocks can be reached unseen from now on */
} Access;

/* The recorder's follower, or NULL. */
Follower *follower_of(const Recorder *recorder);
/* Makes one. NULL without memory. */
Follower *follower_start(Recorder *recorder);
void follower_end(Follower *follower);

void follower_add_block(Follower *follower, const Fields *block);
void follower_remove_block(Follower *follower, const Fields *block);

/* Begins a driver call, to which the next four functions refer. */
void follower_begin_call(Follower *follower, Queue queue);
/* Takes each whole 8-byte word of the bytes for an address. */
void follower_scan(Follower *follower, const void *bytes, size_t length, Access access);
/* The host's rows are copied to `target` on the device, and may be a table of pointers. */
void follower_upload(Follower *follower, uint64_t target, Rows rows, Access access);
/* The opaque bytes were made to describe the memory at `address`. Its block escapes, unless they
 * show an address in it, by which later calls that pass them on are seen to use it. */
void follower_describe(Follower *follower, uint64_t address, const void *bytes, size_t length);
/* The call cannot be read, so any live block may escape through it. */
void follower_lose_sight(Follower *follower);

/* Writes the last use so far of each block. */
void follower_flush(Follower *follower);

/* Another process or device has been given these bytes, whatever blocks lie in them later. False
 * if that was one range too many, so that all memory is taken to be so from now on. */
bool followers_expose(uint64_t start, uint64_t end);
