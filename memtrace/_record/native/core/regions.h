/* A Span is one visit to a region, as one recorder sees it. */
#pragma once

#include "recorder.h"

extern PyTypeObject SpanType;

/* Takes the lock. */
PyObject *span_enter(Recorder *recorder, const char *name, size_t length);

/* These are called with the lock held. */
void spans_observe(Span *spans, Space space, int64_t level);
void spans_restart(Span *spans);
void spans_close_all(Recorder *recorder);
