// A look at a JPEG file's markers, which decides whether a part of it can stand for the whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace feedline {

// What the markers before the first scan say about a file.
struct JpegOutline {
  // There is none unless the header is regular, and is that of a grey or three-channel image with
  // 8 bits, Huffman coding and one of the usual kinds of subsampling.
  static std::optional<JpegOutline> of(const uint8_t* data, size_t size);

  int width = 0, height = 0;
  size_t header_bytes = 0;    // up to the data of the first scan
  bool has_metadata = false;  // any but JFIF and Adobe segments and comments
  // Whether it has a segment of the kind that holds EXIF's orientation.
  bool may_be_rotated = false;
  // Whether the first scan runs up to the end-of-image marker. Decoding a scan can fail only at a
  // marker or at the end of the file, so in such a file the rows that a crop skips hide no error.
  bool first_scan_ends_image = false;
};

}  // namespace feedline
