// Which offsets of a lane are in use. Pure bookkeeping, private to each process.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

namespace feedline {

struct Range {
  uint64_t offset, size;
  uint64_t end() const { return offset + size; }
};

class Heap {
 public:
  // Where a block would best go: the smallest hole that fits, else the end.
  Range place(uint64_t size) const;
  void claim(Range free_range);
  void free(Range used_range);
  std::vector<Range> used() const;

 private:
  using Holes = std::map<uint64_t, uint64_t>;
  void add_hole(uint64_t offset, uint64_t size);
  Range remove_hole(Holes::iterator hole);

  Holes holes_;                                      // offset -> size; never adjacent
  std::set<std::pair<uint64_t, uint64_t>> by_size_;  // size, offset
  uint64_t end_ = 0;                                 // all from here on is free
};

}  // namespace feedline
