// Fatal signals, the parent's death, and Ctrl-C.
#pragma once

#include <sys/types.h>

#include <memory>

#include "ipc/channel.h"

namespace feedline {

// On a fatal signal: records its address, kills the channel with the signal as the cause, and runs
// the handler that was there before. SIGBUS first copies the memory map to `dump_fd`.
void report_fatal_signals(std::shared_ptr<Channel> channel, int dump_fd);

// Kills this process's group once `parent` is gone, whatever the Python threads are stuck in.
void die_with_parent(pid_t parent);

// While one of these exists, SIGINT is noted instead of handled; the last to go raises it again.
// Callers take turns, under the GIL.
class DeferredInterrupt {
 public:
  DeferredInterrupt();
  DeferredInterrupt(const DeferredInterrupt&) = delete;
  DeferredInterrupt& operator=(const DeferredInterrupt&) = delete;
  ~DeferredInterrupt();

  static bool pending();
};

}  // namespace feedline
