// Page sizes, and shared mappings of files.
#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "os/files.h"

namespace feedline {

constexpr uint64_t kPageBytes = 4 << 10;
constexpr uint64_t kHugePageBytes = 2 << 20;
constexpr uint64_t kAlignment = 64;  // of every array that the core allocates

constexpr uint64_t round_down(uint64_t value, uint64_t step) { return value / step * step; }
constexpr uint64_t round_up(uint64_t value, uint64_t step) {
  return round_down(value + step - 1, step);
}

// Owns a shared, writable mapping of a file. The mapping starts on a huge-page boundary, so that
// huge pages can back it.
class Mapping {
 public:
  Mapping(int fd, uint64_t size) : size_(size), span_(size + kHugePageBytes) {
    start_ = mmap(nullptr, span_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start_ == MAP_FAILED) throw_errno("mmap");
    data_ = reinterpret_cast<char*>(round_up(reinterpret_cast<uintptr_t>(start_), kHugePageBytes));
    if (mmap(data_, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
      munmap(start_, span_);
      throw_errno("mmap");
    }
    // A core dump would read, and so allocate, every page that the file lacks.
    madvise(data_, size, MADV_DONTDUMP);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(start_, span_); }

  char* data() const { return data_; }
  uint64_t size() const { return size_; }

 private:
  uint64_t size_, span_;
  void* start_;
  char* data_;
};

}  // namespace feedline
