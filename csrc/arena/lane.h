// The owner's side of a lane: the part of the arena that one worker at a time writes to.
//
// The owner keeps the true record of which blocks are held. A worker starts from a copy of that
// record, so nothing that it does or leaves half done outlives it.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "arena/lane_file.h"
#include "arena/returns.h"
#include "arena/view.h"
#include "os/forks.h"

namespace feedline {

// Knows which blocks are held, and recycles one only when no lease or forked child can see it.
class Lane {
 public:
  explicit Lane(int fd) : file_(fd), depth_(Forks::instance().depth()) {}

  // From now on freed blocks go to `returns`. The result is what the new worker must leave alone.
  std::vector<Range> lend(std::shared_ptr<Returns> returns);

  // The worker has ended, and nothing more will be leased from its messages.
  void take_back();

  // Frees what ended children had pinned and all unused pages. A lent lane's worker does the
  // latter when it next looks.
  void shrink();

  // The lane will not be lent again. Leases stay valid, and free their pages as they end.
  void close();

  int fd() const { return file_.fd(); }
  uint64_t reserved_bytes() const { return file_.reserved_bytes(); }
  uint64_t held_bytes() const;

 private:
  friend class Lease;
  struct Pinned {
    Range range;
    uint64_t from, until;  // the fork clock over the lease's life
  };

  bool inherited() const { return depth_ != Forks::instance().depth(); }
  std::shared_ptr<View> view_for(Range block);
  void release(Pinned block);
  void recycle(Range range);
  void unpin();

  LaneFile file_;
  uint64_t depth_;
  std::shared_ptr<View> view_;  // for new leases
  std::vector<std::weak_ptr<View>> older_views_;
  std::shared_ptr<Returns> returns_;
  uint64_t held_bytes_ = 0, warm_bytes_ = 0;
  std::vector<Pinned> pinned_;
  uint64_t ended_children_ = 0;
  std::chrono::steady_clock::time_point next_unpin_;
};

// Keeps one block, which a worker has filled, from being reused.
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
