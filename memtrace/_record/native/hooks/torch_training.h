/* Follows a PyTorch program's modules, optimizers and passes. Everything here only reads them. */
#pragma once

/* Call these around each backward pass, with the GIL. */
void training_backward_begins(void);
void training_backward_ends(void);
