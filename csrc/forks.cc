#include "forks.h"

#include <poll.h>
#include <pthread.h>

#include <cstring>

namespace feedline {
namespace {

// Each detached block costs a mapping, and the kernel allows 65,530 by default.
constexpr size_t kMostDetachedBlocks = 10000;

}  // namespace

Forks& Forks::instance() {
  static Forks* forks = new Forks;  // leases may outlive static destructors
  return *forks;
}

Forks::Forks() {
  pthread_atfork([] { instance().before_fork(); }, [] { instance().in_parent(); },
                 [] { instance().in_child(); });
}

void Forks::before_fork() {
  mutex.lock();
  count_ended();
  if (held.empty()) return;
  // Without a pipe the child never seems to end, which wastes memory but is safe.
  int ends[2] = {-1, -1};
  if (pipe2(ends, O_CLOEXEC) == 0) for_child_ = Descriptor(ends[1]);
  children_.emplace(clock_++, Descriptor(ends[0]));
}

void Forks::in_parent() {
  for_child_ = Descriptor();
  mutex.unlock();
}

void Forks::in_child() {
  ++depth_;
  children_.clear();
  to_parent_ = new Descriptor(std::move(for_child_));
  inherited_.clear();
  inherited_.splice(inherited_.end(), held);
  mutex.unlock();
}

bool Forks::child_lives(uint64_t from, uint64_t until) const {
  auto child = children_.lower_bound(from);
  return child != children_.end() && child->first < until;
}

uint64_t Forks::count_ended() {
  for (auto child = children_.begin(); child != children_.end();) {
    pollfd end{child->second.get(), POLLIN, 0};
    bool ended = poll(&end, 1, 0) > 0;
    ended_ += ended;
    child = ended ? children_.erase(child) : std::next(child);
  }
  return ended_;
}

void Forks::detach() {
  std::lock_guard lock(mutex);
  if (!to_parent_ || inherited_.size() > kMostDetachedBlocks) return;
  auto page = static_cast<uint64_t>(getpagesize());
  for (; !inherited_.empty(); inherited_.pop_front()) {
    auto address = reinterpret_cast<uintptr_t>(inherited_.front().data());
    auto* start = reinterpret_cast<void*>(round_down(address, page));
    size_t size = round_up(address + inherited_.front().size(), page) - round_down(address, page);
    void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) return;
    std::memcpy(copy, start, size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
      munmap(copy, size);
      return;
    }
  }
  *to_parent_ = Descriptor();
}

}  // namespace feedline
