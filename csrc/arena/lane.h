// The training process's side of a lane. The arena is the shared memory that batches travel in, and
// a lane is one file of it, which one worker at a time writes to.
//
// The training process keeps the true record of which blocks are held. A worker starts from a copy
// of that record, so a worker that dies can neither leak a block nor corrupt the record.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "arena/lane_file.h"
#include "arena/returns.h"
#include "arena/view.h"
#include "os/forks.h"

namespace feedline {

// Knows which blocks are held, and recycles one only when no Lease or forked child can see it. A
// block whose lease has ended, but that a child may still read, is called pinned.
class Lane {
 public:
  explicit Lane(int fd) : file_(fd), depth_(Forks::instance().depth()) {}

  // Lends the lane to a new worker, which gets freed blocks through `returns` from now on. Returns
  // the ranges that are still in use, which the worker must leave alone.
  std::vector<Range> lend(std::shared_ptr<Returns> returns);

  // Ends the loan. Call it once the worker has ended and no more of its batches will be unpacked.
  void take_back();

  // Recycles the pinned blocks whose children have ended, and gives all unused pages back to the
  // system. While the lane is lent, its worker gives the pages back when it next trims.
  void shrink();

  // Retires the lane for good. Leases stay valid, and free their pages as they end.
  void close();

  int fd() const { return file_.fd(); }
  uint64_t reserved_bytes() const { return file_.reserved_bytes(); }
  uint64_t held_bytes() const;

 private:
  friend class Lease;
  // A block whose lease has ended. Children that were forked during the lease can still see it.
  struct Pinned {
    Range range;
    uint64_t from, until;  // Forks::clock() at the lease's start and end
  };

  bool inherited() const { return depth_ != Forks::instance().depth(); }
  std::shared_ptr<View> view_for(Range block);
  void release(Pinned block);
  void recycle(Range range);
  void unpin();

  LaneFile file_;
  uint64_t depth_;
  std::shared_ptr<View> view_;  // the view that new leases use
  std::vector<std::weak_ptr<View>> older_views_;
  std::shared_ptr<Returns> returns_;
  uint64_t held_bytes_ = 0, warm_bytes_ = 0;
  std::vector<Pinned> pinned_;
  uint64_t ended_children_ = 0;
  std::chrono::steady_clock::time_point next_unpin_;
};

// The training process's hold on one block that a worker has filled. While the lease lives, the
// block stays mapped at data() and is not reused.
class Lease {
 public:
  Lease(std::shared_ptr<Lane> lane, Range range);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  char* data() const { return view_->data() + range_.offset; }

 private:
  std::shared_ptr<Lane> lane_;
  Range range_;
  std::shared_ptr<View> view_;
  View::Entry entry_;
  uint64_t since_;
};

}  // namespace feedline
