// How a worker reports a fatal signal and follows its parent's death, and how Ctrl-C is deferred.
#pragma once

#include <signal.h>
#include <sys/types.h>

#include <memory>

#include "ipc/channel.h"

namespace feedline {

// Installs a handler for fatal signals. It records the faulting address, kills the channel with the
// signal as the cause, and runs the previous handler. For SIGBUS it first copies the memory map to
// `dump_fd`, so that the report can name the file that faulted.
void report_fatal_signals(std::shared_ptr<Channel> channel, int dump_fd);

// Kills this process's group once `parent` is gone, whatever the Python threads are stuck in.
void die_with_parent(pid_t parent);

// Blocks every signal in this thread for as long as it exists.
class BlockedSignals {
 public:
  BlockedSignals();
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals();

 private:
  sigset_t before_;
};

void unblock_all_signals();

// Makes this process outlive a SIGTERM from another, and note it in `status` if there is one. A
// scheduler signals the whole job, and the training process may want more batches before it saves.
// Ignoring the signal would not do, since the processes that a dataset starts would inherit that.
void outlive_termination(std::shared_ptr<Status> status);

// Keeps Ctrl-C from cutting a piece of work in half. While any instance exists, SIGINT is only
// noted, and the last instance to be destroyed raises it again. Callers must hold the GIL, since
// the count of instances has no lock.
class DeferredInterrupt {
 public:
  DeferredInterrupt();
  DeferredInterrupt(const DeferredInterrupt&) = delete;
  DeferredInterrupt& operator=(const DeferredInterrupt&) = delete;
  ~DeferredInterrupt();

  // Whether a SIGINT has been noted and not yet raised again.
  static bool pending();
};

}  // namespace feedline
