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

// A mapping of a lane's file, and the blocks that this process uses through it as arrays. It sees
// to it that no fork leaves a block writable by two processes, in one of two ways:
//
// - The training process freezes the view: it maps the file privately at the same address. That
//   copies nothing, and from then on the kernel copies a page for whichever process writes to it.
//   The lane must leave the blocks in the file unchanged while the child lives.
// - A worker cannot freeze, because its writes must go on reaching the file, and the file changes
//   once a block is handed over. So it copies its blocks before the fork, and the child keeps the
//   copy.
//
// Callers hold lock_lanes().
class View final : public ForkedMemory {
 public:
  using Entry = std::list<Range>::iterator;

  // `fd` is the mapped file, and must stay open until forget_file(). A view that has no descriptor
  // cannot freeze, so it copies its blocks at each fork.
  explicit View(std::shared_ptr<Mapping> mapping, int fd = -1)
      : mapping_(std::move(mapping)), fd_(fd) {}

  char* data() const { return mapping_->data(); }
  uint64_t size() const { return mapping_->size(); }
  bool empty() const { return blocks_.empty(); }

  // Notes that a block is in use as an array, until its entry is removed.
  Entry add(Range block);
  void remove(Entry entry);

  // Brings a new block up to date in a frozen view, whose private pages may hide what a worker
  // wrote. `file` is a shared mapping of the same file.
  void refresh(Range block, const Mapping& file);

  // Prepares for the descriptor to be closed. Freezing needs it, so a view in use freezes now.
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
