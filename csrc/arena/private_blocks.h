// Aligned memory of this process alone, for batches that do not go through the arena.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <vector>

namespace feedline {

class PrivateBlocks {
 public:
  // Up to `most_spare` large blocks are kept for reuse, which saves faulting their pages in again.
  explicit PrivateBlocks(size_t most_spare) : most_spare_(most_spare) {}
  ~PrivateBlocks() { stop_keeping(); }

  // 64-byte aligned; null if there is no memory.
  void* allocate(size_t size, bool zeroed);
  void free(void* data);
  static void share(void* data);  // it then takes one more free()
  static size_t size_of(void* data);

  // Work for a thread that would only wait: padded batches start from zeros each time.
  void zero_a_spare();

  void stop_keeping();

 private:
  template <class Wanted>
  void* take_spare(Wanted wanted);

  std::mutex mutex_;  // only ever tried, so that a fork cannot leave anyone waiting for it
  std::atomic<size_t> most_spare_;
  std::vector<void*> spare_;  // oldest first
};

}  // namespace feedline
