#include "image/jpeg.h"

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <vector>

namespace feedline {
namespace {

// Subsampled colour is interpolated between neighbours, and the library treats the sides of a crop
// as those of the image. So a crop is widened by a margin. It interpolates differently in very
// narrow crops, so those are widened further.
constexpr int kMargin = 2, kNarrowest = 16;

[[noreturn]] void refuse(Libjpeg::Decoder* decoder) {
  std::longjmp(*static_cast<std::jmp_buf*>(decoder->client), 1);
}

}  // namespace

std::unique_ptr<Jpeg> Jpeg::open(const Libjpeg& library, FileBytes file) {
  auto outline = JpegOutline::of(file.data(), file.size());
  return std::unique_ptr<Jpeg>(outline ? new Jpeg(library, *outline, std::move(file)) : nullptr);
}

Jpeg::Jpeg(const Libjpeg& library, const JpegOutline& outline, FileBytes file)
    : library_(library), outline_(outline), file_(std::move(file)) {
  decoder_.errors = library.default_errors(&errors_);
  decoder_.client = &refused_;
  errors_.fail = refuse;
  errors_.report = [](Libjpeg::Decoder* decoder, int level) {
    if (level < 0) refuse(decoder);
  };
}

Jpeg::~Jpeg() { library_.destroy(&decoder_); }

template <typename Calls>
__attribute__((noinline)) bool Jpeg::attempt(Calls calls) {
  if (setjmp(refused_)) return false;
  calls();
  return true;
}

bool Jpeg::start() {
  return ready_ = attempt([this] {
           library_.create(&decoder_, library_.version, library_.decoder_bytes);
           library_.read_from(&decoder_, file_.data(), file_.size() + FileBytes::kZeros);
           library_.read_header(&decoder_, true);
           single_scan_ = !library_.has_multiple_scans(&decoder_);
           if (static_cast<int>(decoder_.width) != outline_.width ||
               static_cast<int>(decoder_.height) != outline_.height ||
               (single_scan_ && !outline_.first_scan_ends_image)) {
             refuse(&decoder_);
           }
           decoder_.wanted_colours = Libjpeg::kRgb;
           library_.start(&decoder_);  // with several scans, this reads them all
         });
}

std::optional<Bitmap> Jpeg::decode(const Box& part) {
  if (!std::exchange(ready_, false) || part.width <= 0 || part.height <= 0 ||
      !Box{0, 0, outline_.width, outline_.height}.holds(part)) {
    throw std::invalid_argument("that part cannot be decoded now");
  }
  // Progressive files can be smoothed over several blocks, so they are decoded from the corner.
  unsigned left = 0, width = outline_.width;
  const int top = single_scan_ ? part.top : 0;
  if (single_scan_) {
    int right = std::min(std::max(part.right() + kMargin, kNarrowest), outline_.width);
    left = std::max(std::min(part.left - kMargin, right - kNarrowest), 0);
    width = right - left;
    // This moves the left side to the start of a block.
    if (!attempt([&] { library_.crop(&decoder_, &left, &width); })) return std::nullopt;
  }
  const Box box{static_cast<int>(left), top, static_cast<int>(width), part.bottom() - top};
  Bitmap bitmap(box, 3, 3, 0);  // the cache stores rows with no gaps in one copy
  std::vector<uint8_t*> rows(box.height);
  for (int y = 0; y < box.height; ++y) rows[y] = bitmap.row(top + y);
  bool decoded = attempt([&] {
    if (top > 0) library_.skip_rows(&decoder_, top);
    for (unsigned done = 0, all = box.height; done < all;) {
      unsigned count = library_.read_rows(&decoder_, &rows[done], all - done);
      if (count == 0) refuse(&decoder_);
      done += count;
    }
  });
  if (!decoded) return std::nullopt;
  return bitmap;
}

}  // namespace feedline
