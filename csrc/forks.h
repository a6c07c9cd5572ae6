// What the arena does at each fork(), whoever calls it.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "os.h"
#include "view.h"

namespace feedline {

// Takes every view that has blocks in use through each fork, and knows which children still live.
//
// A child reads a frozen view from the lane's file, so lanes must know when it has gone. Such a
// fork gets an empty memory file, its token, which only the child keeps mapped. The kernel refuses
// to seal a file against writing while a writable mapping of it exists. Sealing therefore succeeds
// once the child and its descendants have all exited or exec'ed, whatever descriptors they close.
class Forks {
 public:
  static Forks& instance();

  // Guards this object and every Lane, LaneWriter and View. It is held across fork(), so children
  // find them consistent.
  std::mutex mutex;

  void track(View* view) { views_.insert(view); }
  void untrack(View* view);

  // Differs between a process and its descendants.
  uint64_t depth() const { return depth_; }

  // Advances at each fork that gets a token.
  uint64_t clock() const { return clock_; }

  // Whether a child that was forked between two readings of the clock may still be running.
  bool child_lives(uint64_t from, uint64_t until) const;

  // Forgets the children that have ended. Returns how many have, ever.
  uint64_t count_ended();

  // In a child: copies the inherited blocks to private memory, so that the parent may reuse them.
  void detach();

 private:
  Forks();
  void before_fork();
  void in_parent();
  void in_child();

  uint64_t depth_ = 0, clock_ = 0, ended_ = 0;
  std::set<View*> views_;                    // of this process's own lanes
  std::set<View*> inherited_;                // frozen views of its ancestors' lanes
  std::map<uint64_t, Descriptor> children_;  // clock at the fork -> token
  void* new_token_ = MAP_FAILED;             // the mapping for the fork that is under way
  std::vector<void*> inherited_tokens_;
};

inline std::unique_lock<std::mutex> lock_lanes() {
  return std::unique_lock(Forks::instance().mutex);
}

}  // namespace feedline
