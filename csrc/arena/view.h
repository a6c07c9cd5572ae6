// Makes arrays in shared memory behave across fork() as arrays in private memory do.
#pragma once

#include <list>
#include <memory>

#include "arena/heap.h"
#include "os/forks.h"
#include "os/mapping.h"

namespace feedline {

// Takes the lock that guards every Lane, LaneWriter and View. It is the mutex that is held across
// fork(), so a child never finds one of them half changed.
inline std::unique_lock<std::mutex> lock_lanes() {
  return std::unique_lock(Forks::instance().mutex);
}

// A mapping of a lane's file, and the blocks that this process uses through it as arrays.
//
// No fork leaves those blocks writable by two processes. There are two ways to see to that:
//
// - A lane's owner freezes the view: it maps the file privately at the same address. That copies
//   nothing, and from then on the kernel copies a page for whichever process writes to it. The lane
//   must leave the blocks in the file unchanged while the child lives.
// - A worker's writes must go on reaching the file, and the file changes once a block is handed
//   over. So a worker copies its blocks before the fork, and the child keeps the copy.
//
// Callers hold Forks::mutex.
class View final : public ForkedMemory {
 public:
  using Entry = std::list<Range>::iterator;

  // `fd` is the mapped file, and must stay open until forget_file(). With none, forks copy.
  explicit View(std::shared_ptr<Mapping> mapping, int fd = -1)
      : mapping_(std::move(mapping)), fd_(fd) {}

  char* data() const { return mapping_->data(); }
  uint64_t size() const { return mapping_->size(); }
  bool empty() const { return blocks_.empty(); }

  Entry add(Range block);
  void remove(Entry entry);

  // Makes a frozen view show a new block as `file`, a shared mapping of the same file, does.
  void refresh(Range block, const Mapping& file);

  // Freezes the view now, because that takes the descriptor, which is about to be closed.
  void forget_file();

  void before_fork() override;
  void in_parent() override;
  void in_child() override;
  bool frozen() const override { return state_ == State::kFrozen; }
  bool detach() override;

 private:
  enum class State { kShared, kFrozen, kCopied };

  bool freeze();
  bool make_copy();
  bool adopt_copy();
  bool replace(Range range, void* pages);
  Range drop_written_pages(Range block);

  std::shared_ptr<Mapping> mapping_;
  int fd_;
  State state_ = State::kShared;
  std::list<Range> blocks_;
  char* copy_ = nullptr;  // holds the blocks' values between make_copy() and adopt_copy()
  Range copied_{};
};

}  // namespace feedline
