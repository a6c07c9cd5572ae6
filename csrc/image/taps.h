// The weights with which one axis of an image is resampled, in Pillow's fixed-point arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace feedline {

enum class Filter { kNearest, kBilinear, kBicubic, kLanczos };

constexpr int kWeightBits = 22;

// A change of one axis from `from` pixels to `to`, by a filter other than kNearest.
struct Scaling {
  Filter filter;
  int from, to;

  bool changes() const { return from != to; }
  // The first input, and the one after the last, that `count` outputs from `first` on depend on.
  std::pair<int, int> inputs(int first, int count) const;
};

// For a run of outputs, the first input of each and the weights of its inputs.
struct Taps {
  Taps(const Scaling& scaling, int first, int count);

  const int32_t* weights_of(size_t output) const { return &weights[output * stride]; }

  std::vector<int> starts, counts;
  int most = 0;  // the largest count
  size_t stride;
  std::vector<int32_t> weights;  // each output's are followed by zeros, up to a multiple of 4
};

// The input that each output of a nearest-neighbour resize copies.
std::vector<int> nearest_inputs(int from, int to);

}  // namespace feedline
