#include "image/tones.h"

#include <algorithm>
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

#if defined(__x86_64__)
// One channel of at least kVector pixels. Dividing is about three times as quick as looking up.
__attribute__((target("avx2"))) void compute(Line line, size_t width, int source,
                                             const Tones::Formula& formula, float* out) {
  const __m256i pick = _mm256_add_epi32(_mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12),
                                        _mm256_set1_epi32(static_cast<int>(0x80808000) + source));
  const __m256 scale = _mm256_set1_ps(formula[0]), mean = _mm256_set1_ps(formula[1]),
               deviation = _mm256_set1_ps(formula[2]);
  for (size_t next = 0; next < width; next += kVector) {
    size_t x = std::min(next, width - kVector);
    __m256i pixels = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(line + x));
    __m256 values = _mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, pick)), scale);
    _mm256_storeu_ps(out + x, _mm256_div_ps(_mm256_sub_ps(values, mean), deviation));
  }
}
#endif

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
             std::vector<Formula> guesses)
    : sources_(std::move(sources)),
      table_(std::move(table)),
      formulas_(std::move(guesses)),
      item_bytes_(sources_.empty() ? 0 : table_.size() / kLevels / channels()),
      planar_(planar || channels() == 1) {
  if ((item_bytes_ != 1 && item_bytes_ != 4 && item_bytes_ != 8) ||
      table_.size() != item_bytes_ * kLevels * channels() ||
      std::any_of(sources_.begin(), sources_.end(), [](int c) { return c < 0 || c > 3; })) {
    throw std::invalid_argument("the table does not fit its channels");
  }
  if (item_bytes_ == 1 && channels() <= 4 && gives_the_table(Way::kBytes)) way_ = Way::kBytes;
  if (use_avx2 && planar_ && item_bytes_ == sizeof(float) && formulas_.size() == channels() &&
      gives_the_table(Way::kFormula)) {
    way_ = Way::kFormula;
  }
}

const Tones& Tones::plain(int channels) { return kPlain[channels - 1]; }

int Tones::channels_read() const { return *std::max_element(sources_.begin(), sources_.end()) + 1; }

bool Tones::gives_the_table(Way way) const {
  uint32_t ramp[kLevels];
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
  if (way == Way::kFormula) {
    for (size_t c = 0; c < channels(); ++c) {
      compute(line, width, sources_[c], formulas_[c],
              reinterpret_cast<float*>(out + c * plane_bytes));
    }
    return;
  }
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
    std::memcpy(out, line, width * 4);
  } else {
    // Each word's spare bytes are overwritten by the next pixel.
#pragma GCC unroll 4
    for (size_t x = 0; x < width - 1; ++x) std::memcpy(out + x * count, line + x, 4);
    std::memcpy(out + (width - 1) * count, line + width - 1, count);
  }
}

}  // namespace feedline
