// One process's view of a lane's file: its mapping, the blocks in use, and the pages behind them.
#pragma once

#include <memory>
#include <vector>

#include "arena/heap.h"
#include "os/mapping.h"

namespace feedline {

// Counts the bytes in use in each granule of the file, and gives back only granules with none.
class LaneFile {
 public:
  // Pages are reserved and given back in granules of this size.
  static constexpr uint64_t kGranuleBytes = 64 << 10;

  explicit LaneFile(int fd) : fd_(Descriptor::duplicate(fd)) {}

  const Heap& heap() const { return heap_; }
  void claim(Range range);
  void free(Range range);

  // A mapping from offset 0 to at least `end`. Earlier, smaller ones stay valid while held.
  const std::shared_ptr<Mapping>& window(uint64_t end);

  // Makes the range safe and quick to write. False sets errno.
  bool reserve(Range range);

  // Gives back unused pages once they exceed `keep_bytes` by half.
  void trim(uint64_t keep_bytes);

  // Another process has written to the file: any of its pages may exist.
  void assume_populated();

  int fd() const { return fd_.get(); }
  uint64_t reserved_bytes() const;

  // The file will not grow again. Its descriptor stays open only if trim() cannot do without.
  void close_descriptor();

 private:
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
  bool collapse(Range range);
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
