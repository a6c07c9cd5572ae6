// The record of which parts of a lane are in use.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

namespace feedline {

// A run of bytes in a lane's file.
struct Range {
  uint64_t offset, size;
  uint64_t end() const { return offset + size; }
};

// A best-fit allocator of offsets, which merges free neighbours. It never touches the lane's
// memory, and each process has its own.
class Heap {
 public:
  // Returns where a block should go, without claiming it: in the smallest hole that fits, or else
  // at the end.
  Range place(uint64_t size) const;
  void claim(Range free_range);
  void free(Range used_range);
  std::vector<Range> used() const;

 private:
  using Holes = std::map<uint64_t, uint64_t>;
  void add_hole(uint64_t offset, uint64_t size);
  Range remove_hole(Holes::iterator hole);

  Holes holes_;                                      // offset -> size; never adjacent
  std::set<std::pair<uint64_t, uint64_t>> by_size_;  // the same holes, as (size, offset)
  uint64_t end_ = 0;                                 // everything from here on is free
};

}  // namespace feedline
