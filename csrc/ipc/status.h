// What a worker is doing, kept where the training process can read it after a crash or in a hang.
#pragma once

#include <atomic>
#include <cstdint>

namespace feedline {

// The values must match those of feedline.base.location.Phase.
enum class Phase : int {
  kBoot,
  kLoad,
  kInit,
  kIdle,
  kSample,
  kOpen,
  kFetch,
  kCollate,
  kWrite,
  kFetchBatch,
  kFetchSeveral
};

// One worker's progress, and the requests made of it. Every field is a lock-free atomic, so it can
// lie in shared memory and be read whatever state the worker is in.
struct alignas(64) Status {
  std::atomic<Phase> phase;
  std::atomic<int64_t> position;        // of the current sample, in its batch or stream
  std::atomic<uint64_t> fault_address;  // set by the handler of a fatal signal
  // The pthread that a crash or a hang is known to be in, if not 0, and its sample. See claims.h.
  std::atomic<uint64_t> blamed_thread;
  std::atomic<int64_t> blamed_task, blamed_position;
  std::atomic<bool> cancelled;     // asks the worker to stop after the current sample
  std::atomic<bool> pause_wanted;  // asks it to wait between samples while another thread forks
  std::atomic<bool> terminated;    // another process has sent the worker SIGTERM
};

}  // namespace feedline
