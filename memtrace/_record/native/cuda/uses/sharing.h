/* Hooks for the calls that let another process or device reach memory. Every block that lies in
 * such memory escapes, then or later. `source` is the position of the address or the handle. */
#pragma once

#include "cuda/cupti.h"

/* Whether the driver has all that these hooks need. */
bool sharing_find_driver(void);

/* Shares all that the driver allocated around the address. */
void on_address_shared(DriverCall call);
/* Shares the bytes from the address on, whose number is the next argument. */
void on_range_shared(DriverCall call);

/* Memory from cuMemCreate is shared by its handle, before or after it is mapped to addresses. These
 * 5 hooks track each handle and its mappings. */
void on_handle_created(DriverCall call);
void on_handle_imported(DriverCall call);
void on_handle_mapped(DriverCall call);
void on_handle_unmapped(DriverCall call);
void on_handle_shared(DriverCall call);

/* Drops what is known about handles, which would go stale once the hooks stop. */
void sharing_forget_handles(void);
