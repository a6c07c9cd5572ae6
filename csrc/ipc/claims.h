// Which sample each thread is loading, in a worker that has several under way. A signal handler can
// read this, and so blame a crash or a hang on the right one.
#pragma once

#include <memory>

#include "ipc/status.h"

namespace feedline {

// The most threads of one process that can hold a claim at once.
constexpr int kMostClaims = 4096;

// Says that the calling thread is loading this sample, until the result goes to release_claim().
int claim(int64_t task, int64_t position);
void release_claim(int number);

// Writes the calling thread's claim to `status`, if it has one. Safe in a signal handler.
void blame_this_thread(Status& status);

// On `signal` from another process, each thread with a claim asks `holds_gil`, and blames itself if
// so. Such a thread can stop all the others, so none of them could say which it is.
void answer_roll_calls(int signal, std::shared_ptr<Status> status, int (*holds_gil)());

}  // namespace feedline
