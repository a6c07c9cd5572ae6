#include "ipc/claims.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace feedline {
namespace {

constexpr size_t kSignalStackBytes = 256 << 10;

struct Claim {
  std::atomic<long> thread;  // the kernel's id; 0 while the claim is free
  std::atomic<int64_t> task, position;
};
Claim claims[kMostClaims];

std::atomic<Status*> roll_call_status;
std::atomic<int (*)()> roll_call_test;

// A thread's own stack is full after an overflow, so the handler of that fault needs another.
class SignalStack {
 public:
  SignalStack() : memory_(new char[kSignalStackBytes]) { use(0); }
  ~SignalStack() { use(SS_DISABLE); }

 private:
  void use(int flags) {
    stack_t stack{};
    stack.ss_sp = memory_.get();
    stack.ss_size = kSignalStackBytes;
    stack.ss_flags = flags;
    sigaltstack(&stack, nullptr);
  }

  std::unique_ptr<char[]> memory_;
};

void on_roll_call(int number, siginfo_t* info, void*) {
  int errno_before = errno;
  if (info->si_pid != getpid()) {
    for (Claim& each : claims) {
      if (long thread = each.thread) syscall(SYS_tgkill, getpid(), thread, number);
    }
  } else if (roll_call_test.load()()) {
    blame_this_thread(*roll_call_status);
  }
  errno = errno_before;
}

}  // namespace

int claim(int64_t task, int64_t position) {
  thread_local SignalStack signal_stack;
  long me = syscall(SYS_gettid);
  for (int number = 0; number < kMostClaims; ++number) {
    Claim& each = claims[number];
    long nobody = 0;
    if (!each.thread && each.thread.compare_exchange_strong(nobody, me)) {
      each.task = task;
      each.position = position;
      return number;
    }
  }
  return -1;
}

void release_claim(int number) {
  if (number >= 0) claims[number].thread = 0;
}

void blame_this_thread(Status& status) {
  long me = syscall(SYS_gettid);
  for (Claim& each : claims) {
    if (each.thread != me) continue;
    status.blamed_task = each.task.load();
    status.blamed_position = each.position.load();
    status.blamed_thread = pthread_self();
  }
}

void answer_roll_calls(int signal, std::shared_ptr<Status> status, int (*holds_gil)()) {
  // The reference is never dropped, because a signal can come at any time.
  roll_call_status = (new std::shared_ptr<Status>(std::move(status)))->get();
  roll_call_test = holds_gil;
  struct sigaction action {};
  action.sa_sigaction = on_roll_call;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(signal, &action, nullptr);
}

}  // namespace feedline
