// Decodes a part of a JPEG file with libjpeg-turbo.
#pragma once

#include <csetjmp>

#include "image/file_bytes.h"
#include "image/jpeg_outline.h"
#include "image/libjpeg.h"
#include "image/pixels.h"

namespace feedline {

// Gives exactly the RGB pixels that decoding the whole file would, or refuses. It refuses at the
// first sign of damage, so that the caller's usual decoder decides what a damaged file means.
// Call start() and then decode(), once each.
class Jpeg {
 public:
  // Null if the file has no outline.
  static std::unique_ptr<Jpeg> open(const Libjpeg& library, FileBytes file);
  Jpeg(const Jpeg&) = delete;
  Jpeg& operator=(const Jpeg&) = delete;
  ~Jpeg();

  const JpegOutline& outline() const { return outline_; }
  const FileBytes& file() const { return file_; }

  // Reads the header and meets any error that decoding the whole file would. False if it refuses.
  bool start();
  // Pixels that cover `part`, or nothing if it refuses.
  std::optional<Bitmap> decode(const Box& part);

 private:
  Jpeg(const Libjpeg& library, const JpegOutline& outline, FileBytes file);

  // Runs calls to the library, and returns false if it reports an error. It does that by longjmp,
  // which runs no destructor, so `calls` must own nothing.
  template <typename Calls>
  bool attempt(Calls calls);

  const Libjpeg library_;
  JpegOutline outline_;
  FileBytes file_;
  bool ready_ = false, single_scan_ = false;
  std::jmp_buf refused_;
  Libjpeg::Errors errors_{};
  Libjpeg::Decoder decoder_{};
};

}  // namespace feedline
