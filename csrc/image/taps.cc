// The order of the floating-point operations here decides the last bit of a weight, so it must not
// be simplified.
#include "image/taps.h"

#include <algorithm>
#include <cmath>

namespace feedline {
namespace {

double triangle(double x) { return std::max(1.0 - std::fabs(x), 0.0); }

// Keys' cubic convolution, with a = -0.5.
double cubic(double x) {
  x = std::fabs(x);
  if (x < 1.0) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2.0 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0.0;
}

double sinc(double x) { return x == 0.0 ? 1.0 : std::sin(x * M_PI) / (x * M_PI); }

double lanczos(double x) { return -3.0 <= x && x < 3.0 ? sinc(x) * sinc(x / 3) : 0.0; }

// Where the filter lies over the input for each output. It is stretched when the axis shrinks.
struct Window {
  explicit Window(const Scaling& scaling)
      : size(scaling.from),
        scale(static_cast<double>(scaling.from) / scaling.to),
        stretch(std::max(scale, 1.0)),
        radius(stretch * (scaling.filter == Filter::kBilinear  ? 1
                          : scaling.filter == Filter::kBicubic ? 2
                                                               : 3)) {}

  double centre(int output) const { return (output + 0.5) * scale; }
  int start(int output) const {
    return std::max(static_cast<int>(centre(output) - radius + 0.5), 0);
  }
  int stop(int output) const {
    return std::min(static_cast<int>(centre(output) + radius + 0.5), size);
  }

  int size;
  double scale, stretch, radius;
};

template <double (*kShape)(double)>
void weigh(const Window& window, int first, Taps& taps) {
  std::vector<double> exact(taps.stride);
  double shrink = 1.0 / window.stretch;
  for (size_t i = 0; i < taps.starts.size(); ++i) {
    double centre = window.centre(first + static_cast<int>(i)), sum = 0;
    for (int tap = 0; tap < taps.counts[i]; ++tap) {
      sum += exact[tap] = kShape((taps.starts[i] + tap - centre + 0.5) * shrink);
    }
    for (int tap = 0; tap < taps.counts[i]; ++tap) {
      double weight = (sum == 0.0 ? exact[tap] : exact[tap] / sum) * (1 << kWeightBits);
      taps.weights[i * taps.stride + tap] =
          static_cast<int32_t>(weight + std::copysign(0.5, weight));
    }
  }
}

}  // namespace

std::pair<int, int> Scaling::inputs(int first, int count) const {
  if (!changes()) return {first, first + count};
  Window window(*this);
  return {window.start(first), window.stop(first + count - 1)};
}

Taps::Taps(const Scaling& scaling, int first, int count) : starts(count), counts(count) {
  Window window(scaling);
  for (int i = 0; i < count; ++i) {
    starts[i] = window.start(first + i);
    counts[i] = window.stop(first + i) - starts[i];
    most = std::max(most, counts[i]);
  }
  stride = (most + 3) / 4 * 4;
  weights.resize(stride * count);
  if (scaling.filter == Filter::kBilinear) weigh<triangle>(window, first, *this);
  if (scaling.filter == Filter::kBicubic) weigh<cubic>(window, first, *this);
  if (scaling.filter == Filter::kLanczos) weigh<lanczos>(window, first, *this);
}

std::vector<int> nearest_inputs(int from, int to) {
  std::vector<int> inputs(to);
  // Pillow adds the step up, and the rounding errors of that sum decide ties.
  double step = static_cast<double>(from) / to, position = step * 0.5;
  for (int& input : inputs) {
    input = std::min(static_cast<int>(position), from - 1);
    position += step;
  }
  return inputs;
}

}  // namespace feedline
