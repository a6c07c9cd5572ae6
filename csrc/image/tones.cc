#include "image/tones.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "image/pixels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline {
namespace {

constexpr size_t kLevels = 256, kVector = 8;

Tones unchanged(const std::vector<int>& sources) {
  std::vector<uint8_t> table(kLevels * sources.size());
  std::iota(table.begin(), table.end(), 0);
  return Tones(sources, table, false, {});
}

// These are made on loading, since a fork could interrupt a first use. They are never destroyed,
// since other threads may still use them at exit.
const Tones* const kPlain =
    new Tones[4]{unchanged({0}), unchanged({0, 1}), unchanged({0, 1, 2}), unchanged({0, 1, 2, 3})};

}  // namespace

Tones::Tones(std::vector<int> sources, std::vector<uint8_t> table, bool planar,
             const std::vector<Formula>& guesses)
    : sources_(std::move(sources)),
      table_(std::move(table)),
      item_bytes_(sources_.empty() ? 0 : table_.size() / kLevels / channels()),
      planar_(planar || channels() == 1) {
  if ((item_bytes_ != 1 && item_bytes_ != 4 && item_bytes_ != 8) ||
      table_.size() != item_bytes_ * kLevels * channels() ||
      std::any_of(sources_.begin(), sources_.end(), [](int c) { return c < 0 || c > 3; })) {
    throw std::invalid_argument("the table does not fit its channels");
  }
  if (item_bytes_ == 1 && channels() <= 4 && gives_the_table(Way::kBytes)) way_ = Way::kBytes;
  if (!use_avx2 || item_bytes_ != sizeof(float) || guesses.size() != channels()) return;
  for (bool scale_divides : {false, true}) {
    plan_lanes(guesses, scale_divides);
    if (gives_the_table(Way::kFormula)) {
      way_ = Way::kFormula;
      return;
    }
  }
}

void Tones::plan_lanes(const std::vector<Formula>& formulas, bool scale_divides) {
  lanes_.resize(channels());
  for (size_t item = 0; item < kVector * channels(); ++item) {
    const size_t lane = item % kVector, c = planar_ ? item / kVector : item % channels();
    const int pixel = static_cast<int>(planar_ ? lane : item / channels());
    Lanes& lanes = lanes_[item / kVector];
    if (lane % 4 == 0) lanes.first_pixels[lane / 4] = pixel;
    lanes.picks[lane] = 0x80808000 + 4 * (pixel - lanes.first_pixels[lane / 4]) + sources_[c];
    const auto [scale, mean, deviation] = formulas[c];
    // A product with the first 16 bits of 1 / 255 is exact, so the sum is rounded only once.
    const double short_scale = std::floor(scale * (1 << 23)) / (1 << 23);
    lanes.scales[lane] = static_cast<float>(scale_divides ? short_scale : scale);
    lanes.small_scales[lane] = static_cast<float>(scale_divides ? scale - short_scale : 0);
    lanes.means[lane] = static_cast<float>(mean);
    lanes.deviations[lane] = static_cast<float>(deviation);
  }
}

#if defined(__x86_64__)
// Needs at least kVector pixels. Computing is about four times as quick as looking up.
__attribute__((target("avx2"))) void Tones::compute(Line line, size_t width, uint8_t* out,
                                                    size_t plane_bytes) const {
  const size_t step = planar_ ? 1 : channels();
  for (const Lanes& lanes : lanes_) {
    const Line low = line + lanes.first_pixels[0], high = line + lanes.first_pixels[1];
    const __m256i picks = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lanes.picks));
    const __m256 scales = _mm256_loadu_ps(lanes.scales), means = _mm256_loadu_ps(lanes.means),
                 small_scales = _mm256_loadu_ps(lanes.small_scales),
                 deviations = _mm256_loadu_ps(lanes.deviations);
    for (size_t next = 0; next < width; next += kVector) {
      size_t x = std::min(next, width - kVector);
      __m256i pixels = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high + x),
                                           reinterpret_cast<const __m128i*>(low + x));
      __m256 levels = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, picks));
      _mm256_storeu_ps(reinterpret_cast<float*>(out) + x * step,
                       (levels * scales + levels * small_scales - means) / deviations);
    }
    out += planar_ ? plane_bytes : sizeof(__m256);
  }
}
#endif

const Tones& Tones::plain(int channels) { return kPlain[channels - 1]; }

int Tones::channels_read() const { return *std::max_element(sources_.begin(), sources_.end()) + 1; }

bool Tones::gives_the_table(Way way) const {
  uint32_t ramp[kLevels + 3] = {};
  for (uint32_t level = 0; level < kLevels; ++level) {
    ramp[level] = level * 0x01010101 ^ 0xc0804000;  // no two channels are alike
  }
  std::vector<uint8_t> wanted(table_.size()), got(table_.size());
  write(Way::kTable, ramp, kLevels, wanted.data(), kLevels * item_bytes_);
  write(way, ramp, kLevels, got.data(), kLevels * item_bytes_);
  return got == wanted;
}

void Tones::write(Line line, size_t width, uint8_t* out, size_t plane_bytes) const {
  write(width < kVector ? Way::kTable : way_, line, width, out, plane_bytes);
}

void Tones::write(Way way, Line line, size_t width, uint8_t* out, size_t plane_bytes) const {
#if defined(__x86_64__)
  if (way == Way::kFormula) return compute(line, width, out, plane_bytes);
#endif
  if (way == Way::kBytes) return copy_bytes(line, width, out, plane_bytes);
  if (item_bytes_ == 1) return look_up<uint8_t>(line, width, out, plane_bytes);
  if (item_bytes_ == 4) return look_up<uint32_t>(line, width, out, plane_bytes);
  look_up<uint64_t>(line, width, out, plane_bytes);
}

template <typename Item>
void Tones::look_up(Line line, size_t width, uint8_t* out, size_t plane_bytes) const {
  const size_t step = planar_ ? 1 : channels();
  for (size_t c = 0; c < channels(); ++c) {
    const Item* table = reinterpret_cast<const Item*>(table_.data()) + c * kLevels;
    Item* to = reinterpret_cast<Item*>(out + c * (planar_ ? plane_bytes : sizeof(Item)));
    const int shift = 8 * sources_[c];
#pragma GCC unroll 4
    for (size_t x = 0; x < width; ++x) to[x * step] = table[line[x] >> shift & 0xff];
  }
}

void Tones::copy_bytes(Line line, size_t width, uint8_t* out, size_t plane_bytes) const {
  const size_t count = channels();
  if (planar_) {
    for (size_t c = 0; c < count; ++c) {
      uint8_t* __restrict to = out + c * plane_bytes;
      const int shift = 8 * sources_[c];
      for (size_t x = 0; x < width; ++x) to[x] = static_cast<uint8_t>(line[x] >> shift);
    }
  } else if (count == 4) {
    // Pillow's RGB has a fourth byte that is always 255.
    const uint32_t constant = table_[3 * kLevels] == 255 ? 0xff000000 : 0;
    for (size_t x = 0; x < width; ++x) {
      uint32_t pixel = line[x] | constant;
      std::memcpy(out + 4 * x, &pixel, 4);
    }
  } else {
    // Each word's spare bytes are overwritten by the next pixel.
#pragma GCC unroll 4
    for (size_t x = 0; x < width - 1; ++x) std::memcpy(out + x * count, line + x, 4);
    std::memcpy(out + (width - 1) * count, line + width - 1, count);
  }
}

}  // namespace feedline
