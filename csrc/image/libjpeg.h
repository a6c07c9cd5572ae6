// The part of libjpeg-turbo's binary interface that we call. Wheels ship the library without its
// headers, so it is declared here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace feedline {

// The functions of a copy of the library that is loaded already.
struct Libjpeg {
  struct Decoder;

  // The start of jpeg_error_mgr, and room for the rest.
  struct Errors {
    void (*fail)(Decoder*);
    void (*report)(Decoder*, int level);  // a negative level is a warning of damaged data
    char rest[512];
  };

  // The start of jpeg_decompress_struct, which is the same in all versions, and room for the rest.
  struct Decoder {
    Errors* errors;
    void *memory, *progress, *client;
    int is_decoder, state;
    void* source;
    unsigned width, height;
    int components, stored_colours, wanted_colours;
    char rest[1024];
  };

  static constexpr int kRgb = 2;

  // The copy that the shared object at `path` is linked with. There is none if that is another
  // libjpeg than libjpeg-turbo, or if the object hides it.
  static std::optional<Libjpeg> linked_with(const char* path);

  // create() fails unless it is told the library's own version, and its size of Decoder.
  int version;
  size_t decoder_bytes;

  Errors* (*default_errors)(Errors*);
  void (*create)(Decoder*, int version, size_t bytes);
  void (*destroy)(Decoder*);
  void (*read_from)(Decoder*, const uint8_t*, unsigned long bytes);
  int (*read_header)(Decoder*, int needs_image);
  int (*has_multiple_scans)(Decoder*);
  int (*start)(Decoder*);
  void (*crop)(Decoder*, unsigned* left, unsigned* width);
  unsigned (*skip_rows)(Decoder*, unsigned count);
  unsigned (*read_rows)(Decoder*, uint8_t** rows, unsigned most);
};

}  // namespace feedline
