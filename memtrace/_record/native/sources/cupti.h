/* Copies, and foreign allocations, as NVIDIA's CUPTI reports them.
 *
 * The few parts of CUPTI's ABI that are needed are declared by hand, so building needs no CUDA. */
#pragma once

#include "core/recorder.h"

/* One function of the CUDA driver, and how to read its arguments. */
typedef struct Api Api;

typedef struct {
    const Api *api;
    const uint64_t *arguments; /* CUPTI passes them as a struct, here of 64-bit members */
    uint32_t correlation;
    bool per_thread_stream;
} DriverCall;

struct Api {
    const char *name;
    void (*before)(DriverCall call);
    void (*after_success)(DriverCall call);
    /* Positions among the arguments, from 1; 0 where there is none. */
    int size, stream, source;
    Space space;
};

/* The start of CUpti_ActivityMemcpy, or all that is needed of CUpti_ActivityMemcpyPtoP. */
typedef struct {
    uint32_t kind;
    uint8_t copy_kind, source_kind, target_kind, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream;
    union {
        uint32_t correlation;
        struct {
            uint32_t source_device, source_context, target_device, target_context, correlation;
        } peer;
    };
} CopyActivity;

#define ACTIVITY_COPY 1
#define ACTIVITY_PEER_COPY 22

void copies_find_driver(void);
void on_copy_issued(DriverCall call);
void on_copies_launched(DriverCall call);
/* `clock_offset` turns CUPTI's time into the monotonic clock's. */
void on_copy_finished(const CopyActivity *activity, uint64_t clock_offset);
