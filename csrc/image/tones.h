// The last step of a fused run: from 8-bit channels to the values of the result.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace feedline {

// A line is a row of pixels with one in each word, and channel c in bits 8c to 8c + 7. Three
// more words after its end may be read.
using Line = const uint32_t*;

// A table of 256 values for each channel of the result, and the layout in which they are written.
// The table alone defines the values. A quicker way is used only if it gives all of them exactly.
class Tones {
 public:
  // Stands for (value * scale - mean) / deviation.
  using Formula = std::array<double, 3>;

  // Channel c of the result is made from channel sources[c]. `table` has 256 items of 1, 4 or 8
  // bytes for each channel. `guesses` is empty, or has a formula that may fit each channel.
  Tones(std::vector<int> sources, std::vector<uint8_t> table, bool planar,
        const std::vector<Formula>& guesses);
  // Leaves pixels as they are.
  static const Tones& plain(int channels);

  size_t channels() const { return sources_.size(); }
  size_t item_bytes() const { return item_bytes_; }
  int channels_read() const;  // how many the input must have
  size_t row_bytes(size_t width) const { return width * item_bytes_ * (planar_ ? 1 : channels()); }

  // Writes one row at `out`, which is aligned for an item. A planar result has its further channels
  // `plane_bytes` apart.
  void write(Line line, size_t width, uint8_t* out, size_t plane_bytes) const;

 private:
  // How values are written: looked up, copied unchanged, or computed from a formula.
  enum class Way { kTable, kBytes, kFormula };

  // How eight floats that are stored together come from eight pixels. Each half picks its bytes
  // from four pixels. A scale is the sum of two floats, so that it can stand for a division.
  struct Lanes {
    int first_pixels[2];
    uint32_t picks[8];
    float scales[8], small_scales[8], means[8], deviations[8];
  };

  void plan_lanes(const std::vector<Formula>& formulas, bool scale_divides);
  // Whether this way gives exactly the table's value for each level of each channel.
  bool gives_the_table(Way way) const;
  void write(Way way, Line line, size_t width, uint8_t* out, size_t plane_bytes) const;
  template <typename Item>
  void look_up(Line line, size_t width, uint8_t* out, size_t plane_bytes) const;
  void copy_bytes(Line line, size_t width, uint8_t* out, size_t plane_bytes) const;
  void compute(Line line, size_t width, uint8_t* out, size_t plane_bytes) const;

  std::vector<int> sources_;
  std::vector<uint8_t> table_;
  std::vector<Lanes> lanes_;
  size_t item_bytes_;
  bool planar_;
  Way way_ = Way::kTable;
};

}  // namespace feedline
