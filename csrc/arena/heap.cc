#include "arena/heap.h"

#include <stdexcept>

namespace feedline {

Range Heap::place(uint64_t size) const {
  auto fit = by_size_.lower_bound({size, 0});
  return {fit == by_size_.end() ? end_ : fit->second, size};
}

void Heap::claim(Range range) {
  if (range.offset >= end_) {
    add_hole(end_, range.offset - end_);
    end_ = range.end();
    return;
  }
  auto found = holes_.upper_bound(range.offset);
  if (found == holes_.begin() || (--found, found->first + found->second < range.end())) {
    throw std::logic_error("a block of shared memory was handed out twice");
  }
  Range hole = remove_hole(found);
  add_hole(hole.offset, range.offset - hole.offset);
  add_hole(range.end(), hole.end() - range.end());
}

void Heap::free(Range range) {
  if (auto next = holes_.find(range.end()); next != holes_.end()) {
    range.size += remove_hole(next).size;
  }
  auto previous = holes_.lower_bound(range.offset);
  if (previous != holes_.begin() &&
      (--previous, previous->first + previous->second == range.offset)) {
    Range hole = remove_hole(previous);
    range = {hole.offset, hole.size + range.size};
  }
  if (range.end() == end_) {
    end_ = range.offset;
  } else {
    add_hole(range.offset, range.size);
  }
}

std::vector<Range> Heap::used() const {
  std::vector<Range> ranges;
  uint64_t start = 0;
  for (auto [offset, size] : holes_) {
    if (offset > start) ranges.push_back({start, offset - start});
    start = offset + size;
  }
  if (end_ > start) ranges.push_back({start, end_ - start});
  return ranges;
}

void Heap::add_hole(uint64_t offset, uint64_t size) {
  if (size == 0) return;
  holes_.emplace(offset, size);
  by_size_.emplace(size, offset);
}

Range Heap::remove_hole(Holes::iterator hole) {
  Range range{hole->first, hole->second};
  by_size_.erase({range.size, range.offset});
  holes_.erase(hole);
  return range;
}

}  // namespace feedline
