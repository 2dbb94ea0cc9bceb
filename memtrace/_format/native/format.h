/* The 24-byte event. memtrace/_format.py is the reader's view of the same layout. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "memtrace needs a little-endian 64-bit machine"
#endif

#define FORMAT_VERSION 1
#define SIZE_LIMIT ((UINT64_C(1) << 42) - 1)
#define ADDRESS_MASK ((UINT64_C(1) << 48) - 1)
#define ID_LIMIT ((UINT32_C(1) << 22) - 1)
#define DEVICE_COUNT 256
#define PAYLOAD_BYTES 22
#define CHECK_VALUE 0xA5

typedef enum { CUDA, CUDA_UVM, CUDA_HOST_PINNED, HOST, SPACE_COUNT } Space;

/* Bytes are counted in three ledgers, each with a pair of kinds: take, then give back. */
typedef enum { LIVE, RESERVED, LIBRARY, LEDGER_COUNT } Ledger;

typedef enum {
    KIND_ALLOCATE = 2,
    KIND_FREE = 3,
    KIND_RESERVE = 4,
    KIND_RELEASE = 5,
    KIND_LIBRARY_ALLOCATE = 6,
    KIND_LIBRARY_FREE = 7,
    KIND_RSS = 8,
    KIND_DRIVER = 9,
    KIND_FAILURE = 10,
    KIND_REGION_ENTER = 11,
    KIND_REGION_USE = 12,
    KIND_REGION_EXIT = 13,
    KIND_COPY = 14,
    KIND_COPY_TIME = 15,
    KIND_COARSE = 16,
    KIND_TALLY_PEAK = 17,
    KIND_TALLY_NET = 18,
    KIND_PAYLOAD = 19,
    KIND_NOTE = 20,
    KIND_FRAME = 21,
    KIND_STACK = 22,
    KIND_REGION_NAME = 23,
    KIND_END = 24,
} Kind;

typedef enum { HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, PEER_TO_PEER } Direction;

typedef struct {
    uint64_t head; /* kind 6, space 2, time 56; never zero, so writing it commits the event */
    uint64_t body; /* size 42, id 22 */
    uint64_t tail; /* address 48, device 8, check 8 */
} Event;

/* An event's fields but for kind and time; also what is remembered of a live block. */
typedef struct {
    uint64_t address;
    uint64_t size;
    uint32_t id;
    uint8_t space;
    uint8_t device;
} Fields;

static inline Kind ledger_kind(Ledger ledger, bool giving_back)
{
    return (Kind)(KIND_ALLOCATE + 2 * ledger + giving_back);
}

/* Sets the last byte so that the XOR of all 24 is CHECK_VALUE. */
static inline Event event_sealed(Event event)
{
    uint64_t folded = event.head ^ event.body ^ event.tail;
    folded ^= folded >> 32;
    folded ^= folded >> 16;
    folded ^= folded >> 8;
    event.tail |= (folded ^ CHECK_VALUE) << 56;
    return event;
}

static inline Event event_pack(Kind kind, uint64_t time, Fields fields)
{
    return event_sealed((Event){
        .head = (uint64_t)kind | (uint64_t)fields.space << 6 | time << 8,
        .body = (fields.size < SIZE_LIMIT ? fields.size : SIZE_LIMIT) | (uint64_t)fields.id << 42,
        .tail = (fields.address & ADDRESS_MASK) | (uint64_t)fields.device << 48,
    });
}
