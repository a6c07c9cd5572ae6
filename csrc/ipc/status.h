// What a worker is doing, kept where its owner can read it after a crash or during a hang.
#pragma once

#include <atomic>
#include <cstdint>

namespace feedline {

// Mirrors feedline.phase.Phase.
enum class Phase : int { kBoot, kLoad, kInit, kIdle, kSample, kOpen, kFetch, kCollate, kWrite };

struct alignas(64) Status {
  std::atomic<Phase> phase;
  std::atomic<int64_t> position;  // of the current sample, in its batch or stream
  std::atomic<uint64_t> fault_address;
  std::atomic<bool> cancelled;     // set by the owner: stop after the current sample
  std::atomic<bool> pause_wanted;  // set by a thread that is about to fork
};

}  // namespace feedline
