// The terms that all image code shares: a rectangle, and a view of 8-bit pixels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace feedline {

// A rectangle, in pixels from the top left of the whole image.
struct Box {
  int left = 0, top = 0, width = 0, height = 0;

  int right() const { return left + width; }
  int bottom() const { return top + height; }
  bool holds(const Box& other) const {
    return left <= other.left && top <= other.top && other.right() <= right() &&
           other.bottom() <= bottom();
  }
};

// The part of an image that `box` covers, with 1 to 4 channels. Steps are in bytes and may be
// negative. Kernels read more than a pixel at a time, but never at or beyond `end`.
struct Pixels {
  const uint8_t* data = nullptr;
  Box box;
  int channels = 0;
  ptrdiff_t row_step = 0, pixel_step = 0, channel_step = 1;
  const uint8_t* end = nullptr;

  // Coordinates are those of the whole image.
  const uint8_t* at(int x, int y) const {
    return data + (y - box.top) * row_step + (x - box.left) * pixel_step;
  }
  // Whether a row is a run of whole pixels, as the vector kernels need.
  bool is_packed() const {
    return (channel_step == 1 || channels == 1) && channels <= pixel_step && pixel_step <= 4;
  }
};

// Packed pixels that are owned, and start uninitialised.
class Bitmap {
 public:
  // Room after each row for a vector store that overshoots.
  static constexpr ptrdiff_t kSlackBytes = 32;

  Bitmap() = default;
  Bitmap(Box box, int channels, ptrdiff_t pixel_step, ptrdiff_t slack = kSlackBytes) {
    ptrdiff_t row_step = box.width * pixel_step + slack;
    bytes_.reset(new uint8_t[row_step * box.height]);
    view_ = {
        bytes_.get(), box, channels, row_step, pixel_step, 1, bytes_.get() + row_step * box.height};
  }

  const Pixels& view() const { return view_; }
  uint8_t* row(int y) { return bytes_.get() + (y - view_.box.top) * view_.row_step; }

 private:
  std::unique_ptr<uint8_t[]> bytes_;
  Pixels view_;
};

inline bool has_avx2() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") != 0;
#else
  return false;
#endif
}

// Tests turn this off to reach the portable kernels.
inline bool use_avx2 = has_avx2();

}  // namespace feedline
