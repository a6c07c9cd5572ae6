// What the arena does at each fork(), whoever calls it.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "os/mapping.h"

namespace feedline {

// Shared memory that must act at each fork, so that parent and child cannot write to each other's
// data. The arena's View implements it. Forks calls it with Forks::mutex held.
class ForkedMemory {
 public:
  virtual void before_fork() = 0;
  virtual void in_parent() = 0;
  virtual void in_child() = 0;

  // Whether a child would go on reading this memory from its parent's file.
  virtual bool frozen() const = 0;

  // Copies the contents to private memory, so that the file may change. False if memory ran out.
  virtual bool detach() = 0;

 protected:
  ~ForkedMemory() = default;
};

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

  void track(ForkedMemory* memory) { tracked_.insert(memory); }
  void untrack(ForkedMemory* memory);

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
  std::set<ForkedMemory*> tracked_;          // of this process's own lanes
  std::set<ForkedMemory*> inherited_;        // frozen views of its ancestors' lanes
  std::map<uint64_t, Descriptor> children_;  // clock at the fork -> token
  void* new_token_ = MAP_FAILED;             // the mapping for the fork that is under way
  std::vector<void*> inherited_tokens_;
};

}  // namespace feedline
