// Reads a Pillow image in place, through Arrow's C data interface.
#pragma once

#include <optional>

#include "image/pixels.h"

namespace feedline {

// The start of the structure of that name in Arrow's specification.
struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray** children;
};

// Pillow gives a grey image as an array of bytes, and any other as one of lists of four bytes.
inline std::optional<Pixels> arrow_pixels(const ArrowArray& array, int width, int height,
                                          int channels) {
  const ptrdiff_t step = channels == 1 ? 1 : 4, size = step * width * height;
  if (array.offset != 0 || array.n_children != (step == 4)) return std::nullopt;
  const ArrowArray& bytes = step == 4 ? *array.children[0] : array;
  if (bytes.length != size || bytes.offset != 0 || bytes.n_buffers != 2) return std::nullopt;
  auto* data = static_cast<const uint8_t*>(bytes.buffers[1]);
  return Pixels{data, {0, 0, width, height}, channels, step * width, step, 1, data + size};
}

}  // namespace feedline
