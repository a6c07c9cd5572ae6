#include "ipc/signals.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <thread>

namespace feedline {
namespace {

constexpr int kFatalSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
constexpr size_t kSignalStackBytes = 256 << 10;
constexpr std::chrono::milliseconds kParentCheckInterval{200};

// All that the signal handler needs, allocated in advance because a handler must not allocate.
struct Reporter {
  std::shared_ptr<Channel> channel;
  std::shared_ptr<Status> status;
  int dump_fd;
  pid_t pid;
  struct sigaction previous[NSIG];
  char stack[kSignalStackBytes];
};
Reporter* reporter;  // never freed: a signal can come at any time

void copy_memory_map(int to) {
  int from = open("/proc/self/maps", O_RDONLY);
  char buffer[4096];
  for (ssize_t count; (count = read(from, buffer, sizeof buffer)) > 0;) {
    if (write(to, buffer, static_cast<size_t>(count)) != count) break;
  }
  close(from);
}

void on_fatal_signal(int number, siginfo_t* info, void*) {
  if (getpid() == reporter->pid) {  // a child of the worker inherits this handler
    bool from_kernel = info->si_code > 0;
    if (from_kernel) reporter->status->fault_address = reinterpret_cast<uintptr_t>(info->si_addr);
    if (from_kernel && number == SIGBUS) copy_memory_map(reporter->dump_fd);
    reporter->channel->kill(number);
  }
  sigaction(number, &reporter->previous[number], nullptr);
  raise(number);
}

std::atomic<bool> interrupted;
int deferrals = 0;
pid_t deferring_process = 0;
struct sigaction interrupt_action;

}  // namespace

void report_fatal_signals(std::shared_ptr<Channel> channel, int dump_fd) {
  auto* fresh = new Reporter;
  fresh->status = channel->status();
  fresh->channel = std::move(channel);
  fresh->dump_fd = dump_fd;
  fresh->pid = getpid();
  reporter = fresh;

  // The handler gets a stack of its own, because the usual one is full after a stack overflow.
  stack_t stack{};
  stack.ss_sp = reporter->stack;
  stack.ss_size = kSignalStackBytes;
  if (sigaltstack(&stack, nullptr) != 0) throw_errno("sigaltstack");

  struct sigaction action {};
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (int number : kFatalSignals) sigaction(number, &action, &reporter->previous[number]);
}

// A thread polls, because PR_SET_PDEATHSIG fires as soon as the thread that forked ends, and does
// not kill grandchildren.
void die_with_parent(pid_t parent) {
  sigset_t all, before;
  sigfillset(&all);
  // The new thread inherits this mask, so it cannot receive signals that are meant for others.
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([parent] {
    while (getppid() == parent) std::this_thread::sleep_for(kParentCheckInterval);
    kill(-getpid(), SIGKILL);
    kill(getpid(), SIGKILL);
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

DeferredInterrupt::DeferredInterrupt() {
  // A forked child inherits a count of instances that it will never destroy, so it starts afresh.
  if (std::exchange(deferring_process, getpid()) != getpid()) deferrals = 0, interrupted = false;
  if (deferrals++ > 0) return;
  struct sigaction note {};
  note.sa_handler = [](int) { interrupted = true; };
  sigaction(SIGINT, &note, &interrupt_action);
}

DeferredInterrupt::~DeferredInterrupt() {
  if (--deferrals > 0) return;
  sigaction(SIGINT, &interrupt_action, nullptr);
  if (interrupted.exchange(false)) raise(SIGINT);
}

bool DeferredInterrupt::pending() { return interrupted; }

}  // namespace feedline
