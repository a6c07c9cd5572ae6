#include "image/resample.h"

#include <algorithm>

namespace feedline {
namespace {

constexpr int32_t kHalf = 1 << (kWeightBits - 1);

uint8_t rounded(int32_t sum) {
  return static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
}

template <int kChannels>
void portable_across(const Pixels& input, const Taps& taps, Bitmap& output) {
  const Box box = output.view().box;
  const ptrdiff_t step = input.pixel_step;
  for (int y = box.top; y < box.bottom(); ++y) {
    uint8_t* to = output.row(y);
    for (int x = 0; x < box.width; ++x) {
      const uint8_t* from = input.at(taps.starts[x], y);
      const int32_t* weights = taps.weights_of(x);
      int32_t sums[4] = {kHalf, kHalf, kHalf, kHalf};
      for (int tap = 0; tap < taps.counts[x]; ++tap) {
#pragma GCC unroll 4
        for (int c = 0; c < kChannels; ++c) sums[c] += from[tap * step + c] * weights[tap];
      }
#pragma GCC unroll 4
      for (int c = 0; c < kChannels; ++c) *to++ = rounded(sums[c]);
    }
  }
}

void portable_down(const Pixels& input, const Taps& taps, Bitmap& output) {
  const Box box = output.view().box;
  const size_t bytes = (box.width - 1) * input.pixel_step + input.channels;
  std::vector<int32_t> row_of_sums(bytes);
  int32_t* __restrict sums = row_of_sums.data();
  for (int y = 0; y < box.height; ++y) {
    std::fill_n(sums, bytes, kHalf);
    for (int tap = 0; tap < taps.counts[y]; ++tap) {
      const uint8_t* from = input.at(box.left, taps.starts[y] + tap);
      int32_t weight = taps.weights_of(y)[tap];
      for (size_t i = 0; i < bytes; ++i) sums[i] += from[i] * weight;
    }
    std::transform(sums, sums + bytes, output.row(box.top + y), rounded);
  }
}

Bitmap resample_across(const Pixels& input, const Scaling& scaling, const Box& part) {
  Taps taps(scaling, part.left, part.width);
  Bitmap output(part, input.channels, input.channels);
  constexpr decltype(&portable_down) kPortable[] = {portable_across<1>, portable_across<2>,
                                                    portable_across<3>, portable_across<4>};
  auto pass = kPortable[input.channels - 1];
#if defined(__x86_64__)
  if (use_avx2) pass = resample_across_avx2;
#endif
  pass(input, taps, output);
  return output;
}

Bitmap resample_down(const Pixels& input, const Scaling& scaling, const Box& part) {
  Taps taps(scaling, part.top, part.height);
  Bitmap output(part, input.channels, input.pixel_step);
  auto pass = portable_down;
#if defined(__x86_64__)
  if (use_avx2 && (part.width - 1) * input.pixel_step >= 32) pass = resample_down_avx2;
#endif
  pass(input, taps, output);
  return output;
}

}  // namespace

Box Resampling::input_of(const Box& part) const {
  auto [left, right] = across.inputs(part.left, part.width);
  auto [top, bottom] = down.inputs(part.top, part.height);
  return {left, top, right - left, bottom - top};
}

Bitmap Resampling::run(const Pixels& input, const Box& part) const {
  if (!down.changes()) return resample_across(input, across, part);
  if (!across.changes()) return resample_down(input, down, part);
  Box from = input_of(part);
  if (down_first) {
    Bitmap between = resample_down(input, down, {from.left, part.top, from.width, part.height});
    return resample_across(between.view(), across, part);
  }
  Bitmap between = resample_across(input, across, {part.left, from.top, part.width, from.height});
  return resample_down(between.view(), down, part);
}

}  // namespace feedline
