// How the training process hands freed blocks back to the worker that writes to their lane.
#pragma once

#include <atomic>
#include <cstdint>

namespace feedline {

// A lock-free stack in shared memory. Its nodes lie in the freed blocks themselves, so it is never
// full. The worker only ever takes the whole stack, which rules out the ABA problem.
struct alignas(64) Returns {
  struct Node {
    uint64_t next;
    uint64_t size;
  };

  std::atomic<uint64_t> top;         // the newest node's offset plus one; 0 when empty
  std::atomic<uint64_t> warm_bytes;  // how much unused memory the lane keeps for later batches
};

}  // namespace feedline
