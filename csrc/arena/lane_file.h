// A lane's file as one process knows it: its mapping, the blocks in use, and the pages behind them.
#pragma once

#include <memory>
#include <vector>

#include "arena/heap.h"
#include "os/mapping.h"

namespace feedline {

// Reserves a lane's pages before they are written, and gives them back to the system when they are
// idle. It counts the bytes in use in each granule of the file, and gives back only granules with
// none.
class LaneFile {
 public:
  // Pages are reserved and given back in granules of this size.
  static constexpr uint64_t kGranuleBytes = 64 << 10;

  explicit LaneFile(int fd) : fd_(Descriptor::duplicate(fd)) {}

  const Heap& heap() const { return heap_; }
  void claim(Range range);
  void free(Range range);

  // Returns a mapping of the file from offset 0 to at least `end`. Smaller mappings that were
  // returned earlier stay valid while someone holds them.
  const std::shared_ptr<Mapping>& window(uint64_t end);

  // Allocates the range's pages, so that writing to it is quick and cannot raise SIGBUS. On
  // failure, returns false and sets errno.
  bool reserve(Range range);

  // Gives back idle pages down to `keep_bytes`, but only once they exceed that by half, so that
  // small swings cost no system calls.
  void trim(uint64_t keep_bytes);

  // Notes that any page of the file may exist, because another process has written to it.
  void assume_populated();

  int fd() const { return fd_.get(); }
  uint64_t reserved_bytes() const;

  // Closes the descriptor, unless trim() needs it on this kernel. The file must not grow again.
  void close_descriptor();

 private:
  // What this process knows of a granule's pages: none exist, some may, or all are reserved.
  enum class Pages : uint8_t { kAbsent, kPossible, kReady };
  struct Granule {
    uint32_t used_bytes = 0;
    Pages pages = Pages::kAbsent;
    bool idle() const { return used_bytes == 0 && pages != Pages::kAbsent; }
  };

  template <class Change>
  void update(Range range, Change change);
  void mark(Range range, Pages pages);
  bool make_ready(Range range, bool huge);
  bool remove_through_mapping(Range range);
  bool punch_hole(Range range);
  void cut_off_absent_end();

  Descriptor fd_;
  Heap heap_;
  std::shared_ptr<Mapping> window_;
  std::vector<Granule> granules_;
  uint64_t idle_granules_ = 0;
  uint64_t idle_end_ = 0;  // no granule from here on is idle
  bool huge_pages_work_ = true;
};

}  // namespace feedline
