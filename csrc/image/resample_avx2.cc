// Both passes multiply pairs of 16-bit pixels by pairs of 16-bit weights, with vpmaddwd. A weight
// has up to 24 bits, so it is split in two, and the sums of the two parts are joined at the end.
#if defined(__x86_64__)
#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "image/resample.h"

#define AVX2 __attribute__((target("avx2")))
#define AVX2_INLINE __attribute__((target("avx2"), always_inline)) inline

namespace feedline {
namespace {

constexpr int kLowBits = 11;

// The weights of two neighbouring taps, each part as two 16-bit numbers.
struct Pair {
  uint32_t low, high;
};

// The pairs of each output in turn. Outputs up to a multiple of 4 are added, with weights of zero.
// An odd last tap has no partner, and can be kept whole in `low` for one 32-bit multiplication.
std::vector<Pair> split(const Taps& taps, bool keep_odd_whole) {
  const int pairs = (taps.most + 1) / 2;
  std::vector<Pair> parts((taps.starts.size() + 3) / 4 * 4 * pairs);
  auto both = [](uint32_t first, uint32_t second) { return (first & 0xffff) | second << 16; };
  constexpr int32_t kMask = (1 << kLowBits) - 1;
  for (size_t output = 0; output < taps.starts.size(); ++output) {
    const int32_t* weight = taps.weights_of(output);
    for (int pair = 0; pair < pairs; ++pair, weight += 2) {
      parts[output * pairs + pair] = {both(weight[0] & kMask, weight[1] & kMask),
                                      both(weight[0] >> kLowBits, weight[1] >> kLowBits)};
    }
    if (keep_odd_whole && taps.most % 2) parts[output * pairs + pairs - 1].low = weight[-2];
  }
  return parts;
}

// Eight weighted sums.
struct Sums {
  __m256i low, high;

  AVX2_INLINE Sums()
      : low(_mm256_set1_epi32(1 << (kWeightBits - 1))), high(_mm256_setzero_si256()) {}
  AVX2_INLINE void add(__m256i pixels, __m256i low_weights, __m256i high_weights) {
    low = _mm256_add_epi32(low, _mm256_madd_epi16(pixels, low_weights));
    high = _mm256_add_epi32(high, _mm256_madd_epi16(pixels, high_weights));
  }
  AVX2_INLINE void add_single(__m256i pixels, __m256i weight) {
    low = _mm256_add_epi32(low, _mm256_mullo_epi32(pixels, weight));
  }
  AVX2_INLINE __m256i rounded() const {
    return _mm256_srai_epi32(_mm256_add_epi32(low, _mm256_slli_epi32(high, kLowBits)), kWeightBits);
  }
};

AVX2_INLINE __m256i bytes_of(__m256i a, __m256i b, __m256i c, __m256i d) {
  return _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}

AVX2_INLINE __m256i in_both_lanes(const uint8_t (&bytes)[16]) {
  return _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
}

// The pass across, for two rows at a time: one in each 128-bit lane, with a sum for each channel.
struct Across {
  std::vector<ptrdiff_t> offsets;  // of each output's first input, from the start of the row
  std::vector<Pair> weights;
  int taps;
  ptrdiff_t pixel_step, channels;
  // Shuffles of four pixels: to pick their first pair, their second, or an odd tap's one pixel.
  uint8_t pick[3][16];
  uint8_t close_up[16];  // and a shuffle that closes up four results

  // With kTaps of 0, the number of taps is not known when compiling.
  template <int kTaps>
  AVX2 void rows(const uint8_t* upper, const uint8_t* lower, uint8_t* upper_out,
                 uint8_t* lower_out) const {
    const __m256i picks[] = {in_both_lanes(pick[0]), in_both_lanes(pick[1]),
                             in_both_lanes(pick[2])};
    const __m256i closing = in_both_lanes(close_up);
    const int count = kTaps ? kTaps : taps;
    const ptrdiff_t in_step = 4 * pixel_step, out_step = 4 * channels;
    const Pair* weight = weights.data();
    for (auto offset = offsets.data(), end = offset + offsets.size(); offset != end;) {
      __m256i results[4];
#pragma GCC unroll 4
      for (__m256i& result : results) {
        Sums sums;
        ptrdiff_t at = *offset++;
#pragma GCC unroll 2
        for (int left = count; left > 0; left -= 4, at += in_step) {
          __m256i four = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(lower + at),
                                             reinterpret_cast<const __m128i*>(upper + at));
#pragma GCC unroll 2
          for (int half = 0; half < 2; ++half) {
            if (left >= 2 * half + 2) {
              sums.add(_mm256_shuffle_epi8(four, picks[half]), _mm256_set1_epi32(weight->low),
                       _mm256_set1_epi32(weight->high));
              ++weight;
            } else if (left == 2 * half + 1) {
              sums.add_single(_mm256_shuffle_epi8(four, picks[2]), _mm256_set1_epi32(weight->low));
              ++weight;
            }
          }
        }
        result = sums.rounded();
      }
      __m256i bytes = bytes_of(results[0], results[1], results[2], results[3]);
      _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(lower_out),
                           reinterpret_cast<__m128i*>(upper_out),
                           _mm256_shuffle_epi8(bytes, closing));
      upper_out += out_step, lower_out += out_step;
    }
  }
};

// One row of the pass down, 32 bytes at a time. `rows` has two for each pair.
template <int kPairs>
AVX2 void down(const uint8_t* const* __restrict rows, const Pair* __restrict weights, int pairs,
               size_t bytes, uint8_t* __restrict out) {
  const __m256i zero = _mm256_setzero_si256();
  for (size_t next = 0; next < bytes; next += 32) {
    size_t at = std::min(next, bytes - 32);
    Sums a, b, c, d;
#pragma GCC unroll 3
    for (int pair = 0; pair < (kPairs ? kPairs : pairs); ++pair) {
      __m256i low = _mm256_set1_epi32(weights[pair].low);
      __m256i high = _mm256_set1_epi32(weights[pair].high);
      auto upper = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows[2 * pair] + at));
      auto lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows[2 * pair + 1] + at));
      __m256i front = _mm256_unpacklo_epi8(upper, lower), back = _mm256_unpackhi_epi8(upper, lower);
      a.add(_mm256_unpacklo_epi8(front, zero), low, high);
      b.add(_mm256_unpackhi_epi8(front, zero), low, high);
      c.add(_mm256_unpacklo_epi8(back, zero), low, high);
      d.add(_mm256_unpackhi_epi8(back, zero), low, high);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at),
                        bytes_of(a.rounded(), b.rounded(), c.rounded(), d.rounded()));
  }
}

}  // namespace

void resample_across_avx2(const Pixels& input, const Taps& taps, Bitmap& output) {
  const int left = taps.starts.front(), pairs = (taps.most + 1) / 2;
  Across pass{{}, split(taps, true), taps.most, input.pixel_step, input.channels, {}, {}};
  pass.offsets.resize(pass.weights.size() / pairs);
  for (size_t x = 0; x < taps.starts.size(); ++x) {
    pass.offsets[x] = (taps.starts[x] - left) * input.pixel_step;
  }
  std::memset(pass.pick, 0x80, sizeof pass.pick);
  for (int pixel = 0; pixel < 4; ++pixel) {
    for (int c = 0; c < input.channels; ++c) {
      pass.pick[pixel / 2][4 * c + 2 * (pixel % 2)] = pixel * input.pixel_step + c;
      pass.pick[2][4 * c] = (taps.most - 1) % 4 * input.pixel_step + c;
      pass.close_up[pixel * input.channels + c] = 4 * pixel + c;
    }
  }
  constexpr decltype(&Across::rows<0>) kUnrolled[] = {
      &Across::rows<0>, &Across::rows<1>, &Across::rows<2>, &Across::rows<3>,
      &Across::rows<4>, &Across::rows<5>, &Across::rows<6>, &Across::rows<7>};
  const auto rows = kUnrolled[taps.most <= 7 ? taps.most : 0];

  // The loads run past a row's last pixel. Where that would leave the image, they read a copy.
  const ptrdiff_t reach =
      (taps.starts.back() - left + (pairs - 1) / 2 * 4) * input.pixel_step + sizeof(__m128i);
  std::vector<uint8_t> copies[2];
  auto readable = [&](int y, std::vector<uint8_t>& copy) {
    const uint8_t* row = input.at(left, y);
    if (input.end - row >= reach) return row;
    copy.assign(row, input.end);
    copy.resize(reach);
    return static_cast<const uint8_t*>(copy.data());
  };
  const Box box = output.view().box;
  for (int y = box.top; y < box.bottom(); y += 2) {
    int next = std::min(y + 1, box.bottom() - 1);
    (pass.*rows)(readable(y, copies[0]), readable(next, copies[1]), output.row(y),
                 output.row(next));
  }
}

void resample_down_avx2(const Pixels& input, const Taps& taps, Bitmap& output) {
  const Box box = output.view().box;
  const int most_pairs = (taps.most + 1) / 2;
  const std::vector<Pair> weights = split(taps, false);
  const size_t bytes = (box.width - 1) * input.pixel_step + input.channels;
  constexpr decltype(&down<0>) kUnrolled[] = {down<0>, down<1>, down<2>, down<3>};
  std::vector<const uint8_t*> rows(2 * most_pairs);
  for (int y = 0; y < box.height; ++y) {
    int count = taps.counts[y], pairs = (count + 1) / 2;
    for (int tap = 0; tap < 2 * pairs; ++tap) {
      rows[tap] = input.at(box.left, taps.starts[y] + std::min(tap, count - 1));
    }
    kUnrolled[pairs <= 3 ? pairs : 0](rows.data(), &weights[static_cast<size_t>(y) * most_pairs],
                                      pairs, bytes, output.row(box.top + y));
  }
}

}  // namespace feedline
#endif
