#include "image/libjpeg.h"

#include <dlfcn.h>

#include <csetjmp>
#include <type_traits>
#include <utility>

namespace feedline {
namespace {

// The two interfaces that libjpeg-turbo is usually built with, and the size of Decoder in each on
// 64-bit processors.
constexpr std::pair<int, size_t> kInterfaces[] = {{62, 632}, {80, 656}};

// Whether the library accepts the version and the size of Decoder that `library` names.
bool accepts_interface(const Libjpeg& library) {
  std::jmp_buf refused;
  Libjpeg::Errors errors{};
  Libjpeg::Decoder decoder{};
  decoder.errors = library.default_errors(&errors);
  decoder.client = &refused;
  errors.fail = [](Libjpeg::Decoder* self) {
    std::longjmp(*static_cast<std::jmp_buf*>(self->client), 1);
  };
  if (setjmp(refused)) return false;
  library.create(&decoder, library.version, library.decoder_bytes);
  library.destroy(&decoder);
  return true;
}

}  // namespace

std::optional<Libjpeg> Libjpeg::linked_with(const char* path) {
  // The handle stays open, and so the library stays loaded.
  void* object = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  auto find = [object](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(object, name));
    return function != nullptr;
  };
  Libjpeg library{};
  if (!object || !find(library.default_errors, "jpeg_std_error") ||
      !find(library.create, "jpeg_CreateDecompress") ||
      !find(library.destroy, "jpeg_destroy_decompress") ||
      !find(library.read_from, "jpeg_mem_src") || !find(library.read_header, "jpeg_read_header") ||
      !find(library.has_multiple_scans, "jpeg_has_multiple_scans") ||
      !find(library.start, "jpeg_start_decompress") || !find(library.crop, "jpeg_crop_scanline") ||
      !find(library.skip_rows, "jpeg_skip_scanlines") ||
      !find(library.read_rows, "jpeg_read_scanlines")) {
    return std::nullopt;
  }
  for (auto [version, bytes] : kInterfaces) {
    library.version = version;
    library.decoder_bytes = bytes;
    if (accepts_interface(library)) return library;
  }
  return std::nullopt;
}

}  // namespace feedline
