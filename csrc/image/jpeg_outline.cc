#include "image/jpeg_outline.h"

namespace feedline {
namespace {

enum Marker : uint8_t {
  kBaseline = 0xc0,
  kProgressive = 0xc2,
  kHuffmanTables = 0xc4,
  kFirstRestart = 0xd0,  // of eight
  kStartOfImage = 0xd8,
  kEndOfImage = 0xd9,
  kScan = 0xda,
  kQuantisationTables = 0xdb,
  kRestartInterval = 0xdd,
  kJfif = 0xe0,
  kExif = 0xe1,
  kAdobe = 0xee,
  kLastApplication = 0xef,
  kComment = 0xfe,
  kPrefix = 0xff,
};

int two_bytes(const uint8_t* at) { return at[0] << 8 | at[1]; }

// 8 bits, and either grey, or colour whose two chroma planes are halved at most in each direction.
bool is_usual_frame(const uint8_t* frame, size_t size) {
  if (size < 6 || frame[0] != 8 || size != 6 + 3u * frame[5]) return false;
  auto sampling = [frame](int component) { return frame[7 + 3 * component]; };
  if (frame[5] == 1) return sampling(0) == 0x11;
  return frame[5] == 3 && sampling(1) == 0x11 && sampling(2) == 0x11 &&
         (sampling(0) == 0x11 || sampling(0) == 0x21 || sampling(0) == 0x12 || sampling(0) == 0x22);
}

// In a scan, a prefix that is followed by zero is only data.
bool ends_scan(const uint8_t* at) {
  return (at[0] == kPrefix) & (at[1] != 0) & ((at[1] & 0xf8) != kFirstRestart);
}

// Whether the first marker after the scan's data is the one that ends the image.
bool runs_to_the_end(const uint8_t* at, const uint8_t* end) {
  // With no branch inside, the compiler makes vector code of the search of a stretch.
  for (constexpr int kStretch = 256; end - at > kStretch; at += kStretch) {
    uint8_t found = 0;
    for (int i = 0; i < kStretch; ++i) found |= ends_scan(at + i);
    if (found) break;
  }
  while (end - at > 1 && !ends_scan(at)) ++at;
  return end - at > 1 && at[1] == kEndOfImage;
}

}  // namespace

std::optional<JpegOutline> JpegOutline::of(const uint8_t* data, size_t size) {
  if (size < 2 || data[0] != kPrefix || data[1] != kStartOfImage) return std::nullopt;
  JpegOutline outline;
  for (const uint8_t *at = data + 2, *end = data + size; end - at >= 4 && at[0] == kPrefix;) {
    const uint8_t marker = at[1], *body = at + 4;
    const int length = two_bytes(at + 2) - 2;
    if (length < 0 || length > end - body) break;
    at = body + length;
    if (marker == kScan && outline.width && outline.height) {
      outline.header_bytes = at - data;
      outline.first_scan_ends_image = runs_to_the_end(at, end);
      return outline;
    }
    if (kBaseline <= marker && marker <= kProgressive && is_usual_frame(body, length)) {
      outline.height = two_bytes(body + 1);
      outline.width = two_bytes(body + 3);
    } else if (kJfif <= marker && marker <= kLastApplication) {
      outline.has_metadata |= (marker != kJfif && marker != kAdobe) || length < 12;
      outline.may_be_rotated |= marker == kExif;
    } else if (marker != kHuffmanTables && marker != kQuantisationTables &&
               marker != kRestartInterval && marker != kComment) {
      break;
    }
  }
  return std::nullopt;
}

}  // namespace feedline
