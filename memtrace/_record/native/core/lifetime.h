/* A recorder's start, its finish, and its fresh start in a forked child. */
#pragma once

#include "recorder.h"

/* These need the GIL, and take the lock. */
void recorder_start(Recorder *recorder);
void recorder_finish(Recorder *recorder, bool is_whole_process, const char *notes, size_t length);
