// Aligned memory of this process alone, for batches that do not go through the arena.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <vector>

namespace feedline {

// Allocates blocks from malloc(), and keeps some large freed ones as spares, whose pages need not
// be faulted in again. Any thread may call it.
class PrivateBlocks {
 public:
  // At most `most_spare` freed blocks are kept.
  explicit PrivateBlocks(size_t most_spare) : most_spare_(most_spare) {}
  ~PrivateBlocks() { stop_keeping(); }

  // Returns a 64-byte aligned block, or null if there is no memory.
  void* allocate(size_t size, bool zeroed);
  void free(void* data);
  static void share(void* data);  // adds a holder; each holder must call free()
  static size_t size_of(void* data);

  // Zeroes one spare block ahead of its next use. A collate_fn that pads asks for zeros for every
  // batch, and a thread that is waiting anyway can take that work off it.
  void zero_a_spare();

  // Frees the spare blocks, and keeps no more.
  void stop_keeping();

 private:
  template <class Wanted>
  void* take_spare(Wanted wanted);

  // No caller waits for this mutex, because a fork can leave it locked for good. One that finds it
  // taken does without the spares.
  std::mutex mutex_;
  std::atomic<size_t> most_spare_;
  std::vector<void*> spare_;  // oldest first
};

}  // namespace feedline
