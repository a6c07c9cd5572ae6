// The pages of a memory file that many processes fill from front to back.
#pragma once

#include <sys/stat.h>

#include <atomic>

#include "os/mapping.h"

namespace feedline {

// Maps the file, and reserves its pages before they are written, a huge page at a time. The file
// begins with the state of each such chunk, so that only one process does that work. Nobody relies
// on that process: after a short wait, whoever needs the chunk reserves it too.
class Pages {
 public:
  // Of the file's `size` bytes, the first `fixed_size` are reserved at once.
  Pages(int fd, uint64_t size, uint64_t fixed_size);

  // Where the first byte after the chunks' states is, and `reserve` counts from.
  char* data() const { return mapping_.data() + states_size_; }
  int fd() const { return fd_.get(); }

  // Makes writing to the range safe from SIGBUS. On failure, returns false and sets errno.
  bool reserve(uint64_t offset, uint64_t size);

 private:
  enum State : uint8_t { kAbsent, kUnderWay, kReady };

  std::atomic<State>& state(uint64_t chunk) const;
  bool prepare(uint64_t chunk);
  bool await(uint64_t chunk) const;

  Descriptor fd_;
  struct stat file_ {};
  uint64_t states_size_;
  Mapping mapping_;
  std::atomic<bool> huge_pages_work_{true};
};

}  // namespace feedline
