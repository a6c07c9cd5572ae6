// Keeps shared blocks from being reused while a forked child can still see them.
//
// A child inherits its parent's batches, but not copy-on-write. So a fork that happens while blocks
// are held gets a pipe whose write end only the child keeps: end-of-file means that the child and
// its descendants have exited or exec'ed.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <string_view>

#include "os.h"

namespace feedline {

class Forks {
 public:
  using Held = std::list<std::string_view>;

  static Forks& instance();

  // Guards this object and every Lane. It is held across fork(), so children find them consistent.
  std::mutex mutex;
  Held held;  // every block that this process has on lease

  // Differs between a process and its descendants.
  uint64_t depth() const { return depth_; }

  // Advances at each watched fork.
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
  std::map<uint64_t, Descriptor> children_;  // clock at the fork -> read end
  Descriptor for_child_;
  Descriptor* to_parent_ = nullptr;  // never freed: it must stay open through later forks
  Held inherited_;
};

}  // namespace feedline
