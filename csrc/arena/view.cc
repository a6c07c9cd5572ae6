#include "arena/view.h"

#include <algorithm>
#include <cstring>

namespace feedline {
namespace {

uint64_t page_bytes() { return static_cast<uint64_t>(getpagesize()); }

// Maps a file, or anonymous memory if `fd` is negative, copy-on-write. Returns null on failure. Few
// of the pages will ever be written, so the kernel is asked to set none aside.
char* map_privately(int fd, uint64_t size) {
  int flags = MAP_PRIVATE | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<char*>(pages);
}

}  // namespace

View::Entry View::add(Range block) {
  if (empty()) Forks::instance().track(this);
  return blocks_.insert(blocks_.end(), block);
}

void View::remove(Entry entry) {
  if (state_ != State::kShared) drop_written_pages(*entry);
  blocks_.erase(entry);
  if (empty()) Forks::instance().untrack(this);
}

// Frees this process's copies of the pages that lie wholly inside the block, and returns their
// range. A page at either end may also hold part of another block.
Range View::drop_written_pages(Range block) {
  uint64_t start = round_up(block.offset, page_bytes()),
           end = round_down(block.end(), page_bytes());
  bool dropped = start < end && madvise(data() + start, end - start, MADV_DONTNEED) == 0;
  return dropped ? Range{start, end - start} : Range{block.offset, 0};
}

void View::refresh(Range block, const Mapping& file) {
  auto update = [&](uint64_t start, uint64_t end) {
    // Comparing first keeps a page that nobody has written to from being copied.
    if (std::memcmp(data() + start, file.data() + start, end - start) == 0) return;
    std::memcpy(data() + start, file.data() + start, end - start);
  };
  Range fresh = drop_written_pages(block);
  update(block.offset, fresh.offset);
  update(fresh.end(), block.end());
}

void View::forget_file() {
  if (!empty()) freeze();
  fd_ = -1;
}

void View::before_fork() {
  if (!freeze()) make_copy();
}

void View::in_parent() {
  if (copy_) munmap(std::exchange(copy_, nullptr), copied_.size);
}

void View::in_child() {
  if (frozen()) return;
  // With no memory for a copy, a child that uses the arrays must crash rather than read wrong
  // values or write to its parent's. One that only goes on to exec() is not affected.
  if (!adopt_copy()) mprotect(data(), size(), PROT_NONE);
}

bool View::detach() { return make_copy() && adopt_copy(); }

bool View::freeze() {
  if (state_ != State::kShared || fd_ < 0) return frozen();
  if (!replace({0, size()}, map_privately(fd_, size()))) return false;
  madvise(data(), size(), MADV_DONTDUMP);
  state_ = State::kFrozen;
  return true;
}

// Copies the blocks to one anonymous mapping that spans them all, because a process may have only
// so many mappings. The gaps between the blocks get no pages.
bool View::make_copy() {
  uint64_t start = size(), end = 0;
  for (Range block : blocks_) {
    start = std::min(start, round_down(block.offset, page_bytes()));
    end = std::max(end, round_up(block.end(), page_bytes()));
  }
  copied_ = {start, end - start};
  copy_ = map_privately(-1, copied_.size);
  if (!copy_) return false;
  for (Range block : blocks_) {
    std::memcpy(copy_ + (block.offset - start), data() + block.offset, block.size);
  }
  return true;
}

bool View::adopt_copy() {
  if (!replace(copied_, std::exchange(copy_, nullptr))) return false;
  state_ = State::kCopied;
  return true;
}

// Moves `pages` over a part of the view, in one step as other threads see it. Mapping them there
// directly would not do: on older kernels a failed mmap() can leave a hole in the view.
bool View::replace(Range range, void* pages) {
  if (!pages) return false;
  void* moved =
      mremap(pages, range.size, range.size, MREMAP_MAYMOVE | MREMAP_FIXED, data() + range.offset);
  if (moved == MAP_FAILED) munmap(pages, range.size);
  return moved != MAP_FAILED;
}

}  // namespace feedline
