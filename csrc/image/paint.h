// Writes a choice of an image's rows and columns through a table of tones.
#pragma once

#include "image/pixels.h"
#include "image/tones.h"

namespace feedline {

// In place of a row or a column of the input: padding of one colour.
constexpr int kFilled = -1;

// Which row and column of the input each pixel of the output shows.
struct Choice {
  const int *columns, *rows;
  int width, height;
  uint32_t fill;
};

// `input` holds every pixel that is chosen. Rows of the output are `row_bytes` apart.
void paint(const Pixels& input, const Choice& choice, const Tones& tones, uint8_t* out,
           size_t row_bytes);

}  // namespace feedline
