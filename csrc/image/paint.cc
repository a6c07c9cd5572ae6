#include "image/paint.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline {
namespace {

constexpr ptrdiff_t kLoadBytes = 16;

// Four pixels of a line that lie within one load of a packed row. The load is at `offset`,
// `shuffle` moves each pixel to its word, and `fill` has the colour for those that are padding.
struct Quad {
  uint32_t shuffle[4], fill[4];
  ptrdiff_t offset;
};

#if defined(__x86_64__)
__attribute__((target("avx2"))) void shuffle_row(const uint8_t* row, const std::vector<Quad>& quads,
                                                 uint32_t* line) {
  auto load = [](const void* at) { return _mm_loadu_si128(static_cast<const __m128i*>(at)); };
  for (const Quad& quad : quads) {
    __m128i pixels = _mm_shuffle_epi8(load(row + quad.offset), load(quad.shuffle));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(line), _mm_or_si128(pixels, load(quad.fill)));
    line += 4;
  }
}
#endif

// Gathers the chosen columns of a row into a line, in the quickest way that the input allows.
class Gatherer {
 public:
  Gatherer(const Pixels& input, const Choice& choice)
      : input_(input), fill_(choice.fill), offsets_(choice.width), line_(choice.width + 3) {
    for (int x = 0; x < choice.width; ++x) {
      int column = choice.columns[x];
      offsets_[x] = column == kFilled ? 0 : (column - input.box.left) * input.pixel_step;
      if (column == kFilled) filled_.push_back(x);
      reach_ = std::max(reach_, offsets_[x] + kLoadBytes);
    }
    if (use_avx2 && input.is_packed()) plan_quads(choice);
  }

  Line gather(int y) {
    if (y == kFilled) {
      std::fill(line_.begin(), line_.end(), fill_);
      return line_.data();
    }
    const uint8_t* row = input_.at(input_.box.left, y);
    bool may_overread = input_.is_packed() && input_.end - row >= reach_;
#if defined(__x86_64__)
    if (may_overread && !quads_.empty()) {
      shuffle_row(row, quads_, line_.data());
      return line_.data();
    }
#endif
    may_overread ? gather_words(row) : gather_bytes(row);
    for (int x : filled_) line_[x] = fill_;
    return line_.data();
  }

 private:
  // Leaves no quads if the columns of any are too far apart.
  void plan_quads(const Choice& choice) {
    quads_.resize((choice.width + 3) / 4);
    for (int first = 0; first < choice.width; first += 4) {
      Quad& quad = quads_[first / 4];
      const int stop = std::min(first + 4, choice.width);
      quad.offset = reach_ - kLoadBytes;
      for (int x = first; x < stop; ++x) {
        if (choice.columns[x] != kFilled) quad.offset = std::min(quad.offset, offsets_[x]);
      }
      for (int x = first; x < stop; ++x) {
        const bool filled = choice.columns[x] == kFilled;
        const ptrdiff_t at = offsets_[x] - quad.offset;
        if (!filled && at + input_.channels > kLoadBytes) return quads_.clear();
        quad.shuffle[x % 4] =
            filled ? 0x80808080 : static_cast<uint32_t>(at) * 0x01010101 + 0x03020100;
        quad.fill[x % 4] = filled ? fill_ : 0;
      }
    }
  }

  void gather_words(const uint8_t* row) {
    uint32_t* line = line_.data();
    for (ptrdiff_t offset : offsets_) std::memcpy(line++, row + offset, 4);
  }

  void gather_bytes(const uint8_t* row) {
    for (int c = 0; c < input_.channels; ++c) {
      const uint8_t* from = row + c * input_.channel_step;
      uint8_t* to = reinterpret_cast<uint8_t*>(line_.data()) + c;
#pragma GCC unroll 4
      for (ptrdiff_t offset : offsets_) *to = from[offset], to += 4;
    }
  }

  const Pixels& input_;
  uint32_t fill_;
  std::vector<ptrdiff_t> offsets_;
  std::vector<uint32_t> line_;
  std::vector<int> filled_;
  std::vector<Quad> quads_;
  ptrdiff_t reach_ = 0;  // how far into a row the loads go
};

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a line's words are read as bytes");

}  // namespace

void paint(const Pixels& input, const Choice& choice, const Tones& tones, uint8_t* out,
           size_t row_bytes) {
  Gatherer gatherer(input, choice);
  for (int y = 0; y < choice.height; ++y) {
    tones.write(gatherer.gather(choice.rows[y]), choice.width, out + y * row_bytes,
                choice.height * row_bytes);
  }
}

}  // namespace feedline
