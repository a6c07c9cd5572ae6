// Resizing that gives Pillow's bits: one pass along each axis, with rounding to 8 bits after each.
#pragma once

#include "image/pixels.h"
#include "image/taps.h"

namespace feedline {

// A resize in which at least one axis changes.
struct Resampling {
  Scaling across, down;
  bool down_first;

  // The part of the input that `part` of the output depends on.
  Box input_of(const Box& part) const;
  // Computes only `part`. `input` is packed, and holds input_of(part).
  Bitmap run(const Pixels& input, const Box& part) const;
};

// Each pass fills all of `output`. For the pass down, that must have the input's pixel step.
#if defined(__x86_64__)
void resample_across_avx2(const Pixels& input, const Taps& taps, Bitmap& output);
void resample_down_avx2(const Pixels& input, const Taps& taps, Bitmap& output);
#endif

}  // namespace feedline
