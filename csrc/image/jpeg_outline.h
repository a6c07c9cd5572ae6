// A look at a JPEG file's markers, which decides whether a part of it can stand for the whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace feedline {

struct JpegOutline {
  // There is none unless the header is regular, and is that of a grey or three-channel image with
  // 8 bits, Huffman coding and one of the usual kinds of subsampling.
  static std::optional<JpegOutline> of(const uint8_t* data, size_t size);

  int width = 0, height = 0;
  size_t header_bytes = 0;    // up to the data of the first scan
  bool has_metadata = false;  // any but JFIF and Adobe segments and comments
  bool may_be_rotated = false;
  // Whether the first scan runs up to the end-of-image marker. Only markers and the end of the file
  // can make the decoding of a scan fail, so if it does, the rows that are left out hide no error.
  bool first_scan_ends_image = false;
};

}  // namespace feedline
