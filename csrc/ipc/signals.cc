#include "ipc/signals.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <thread>

#include "ipc/claims.h"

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
    blame_this_thread(*reporter->status);
    reporter->channel->kill(number);
  }
  sigaction(number, &reporter->previous[number], nullptr);
  raise(number);
}

std::atomic<Status*> terminated_status;
std::atomic<pid_t> surviving_process;

void on_termination(int number, siginfo_t* info, void*) {
  // A forked child inherits this handler, and a library may raise the signal to end its process.
  if (getpid() != surviving_process || info->si_pid == getpid()) {
    signal(number, SIG_DFL);
    raise(number);
  } else if (Status* status = terminated_status) {
    status->terminated = true;
  }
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
  BlockedSignals blocked;  // for the new thread, which must not take signals meant for others
  std::thread([parent] {
    while (getppid() == parent) std::this_thread::sleep_for(kParentCheckInterval);
    kill(-getpid(), SIGKILL);
    kill(getpid(), SIGKILL);
  }).detach();
}

BlockedSignals::BlockedSignals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before_);
}

BlockedSignals::~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

void unblock_all_signals() {
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

void outlive_termination(std::shared_ptr<Status> status) {
  // The reference is never dropped, because a signal can come at any time.
  terminated_status = (new std::shared_ptr<Status>(std::move(status)))->get();
  surviving_process = getpid();
  struct sigaction action {};
  action.sa_sigaction = on_termination;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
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
