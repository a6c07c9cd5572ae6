// The copy kernel behind stacking and packing.
#pragma once

#include <cstddef>

namespace feedline {

// Copies one piece of a destination that is `whole_bytes` large.
void copy_piece(char* to, const char* from, size_t bytes, size_t whole_bytes);

}  // namespace feedline
