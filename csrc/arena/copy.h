// The copy kernel behind stacking and packing.
#pragma once

#include <cstddef>

namespace feedline {

// Copies one piece of a destination whose full size is `whole_bytes`. If both are large, the copy
// may bypass the processor's cache.
void copy_piece(char* to, const char* from, size_t bytes, size_t whole_bytes);

// Returns `to`, as memset() does.
void* fill_with_zeros(void* to, size_t bytes);

}  // namespace feedline
