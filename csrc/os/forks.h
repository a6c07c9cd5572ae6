// Keeps shared memory safe across every fork(), including those that the user's code makes.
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

// Calls each tracked memory at each fork, and knows which of the forked children still live.
//
// A child goes on reading frozen memory from its parent's file, so the parent must not reuse that
// part of the file until the child has ended. To learn when that is, such a fork gets a token: an
// empty memory file that only the child keeps mapped. The kernel refuses to seal a file against
// writing while a writable mapping of it exists. Sealing therefore succeeds once the child and its
// descendants have all exited or exec'ed, whatever descriptors they close.
class Forks {
 public:
  static Forks& instance();

  // Guards this object and all tracked memory. It is held across fork(), so that a child finds them
  // consistent. Callers hold it, except to call depth() or detach().
  std::mutex mutex;

  void track(ForkedMemory* memory) { tracked_.insert(memory); }
  void untrack(ForkedMemory* memory);

  // Counts the forks that led to this process. An object that notes the depth when it is made can
  // tell later that it is only a child's copy.
  uint64_t depth() const { return depth_; }

  // A logical clock, which advances at each fork that gets a token.
  uint64_t clock() const { return clock_; }

  // Whether a child that was forked between two readings of the clock may still be running.
  bool child_lives(uint64_t from, uint64_t until) const;

  // Forgets the children that have ended, and returns how many have ended so far in all.
  uint64_t count_ended();

  // In a child: copies all inherited frozen memory and gives up the tokens, so that the parent may
  // reuse its files. The tokens are kept if there is no room for the copies.
  void detach();

 private:
  Forks();
  void before_fork();
  void in_parent();
  void in_child();

  uint64_t depth_ = 0, clock_ = 0, ended_ = 0;
  std::set<ForkedMemory*> tracked_;          // this process's own memory
  std::set<ForkedMemory*> inherited_;        // frozen memory of its ancestors
  std::map<uint64_t, Descriptor> children_;  // clock at the fork -> token
  void* new_token_ = MAP_FAILED;             // the token's mapping, during a fork
  std::vector<void*> inherited_tokens_;
};

}  // namespace feedline
