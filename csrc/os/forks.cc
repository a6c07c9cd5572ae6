#include "os/forks.h"

#include <pthread.h>

namespace feedline {

Forks& Forks::instance() {
  static Forks* forks = new Forks;  // never freed: batches can outlive static destructors
  return *forks;
}

Forks::Forks() {
  pthread_atfork([] { instance().before_fork(); }, [] { instance().in_parent(); },
                 [] { instance().in_child(); });
}

void Forks::untrack(ForkedMemory* memory) {
  tracked_.erase(memory);
  inherited_.erase(memory);
}

void Forks::before_fork() {
  mutex.lock();
  count_ended();
  bool any_frozen = false;
  for (ForkedMemory* memory : tracked_) {
    memory->before_fork();
    any_frozen |= memory->frozen();
  }
  if (!any_frozen) return;
  Descriptor token = memory_file("paddle_ext-fork");
  new_token_ = mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, token.get(), 0);
  // Without a token the child never seems to end, which wastes memory but is safe.
  children_.emplace(clock_++, new_token_ == MAP_FAILED ? Descriptor() : std::move(token));
}

void Forks::in_parent() {
  for (ForkedMemory* memory : tracked_) memory->in_parent();
  if (new_token_ != MAP_FAILED) munmap(std::exchange(new_token_, MAP_FAILED), kPageBytes);
  mutex.unlock();
}

void Forks::in_child() {
  ++depth_;
  for (ForkedMemory* memory : tracked_) {
    memory->in_child();
    if (memory->frozen()) inherited_.insert(memory);
  }
  tracked_.clear();
  for (auto& child : children_) close(child.second.release());
  children_.clear();
  if (new_token_ != MAP_FAILED) inherited_tokens_.push_back(std::exchange(new_token_, MAP_FAILED));
  mutex.unlock();
}

bool Forks::child_lives(uint64_t from, uint64_t until) const {
  auto child = children_.lower_bound(from);
  return child != children_.end() && child->first < until;
}

uint64_t Forks::count_ended() {
  for (auto child = children_.begin(); child != children_.end();) {
    bool ended = seal(child->second.get());
    ended_ += ended;
    child = ended ? children_.erase(child) : std::next(child);
  }
  return ended_;
}

void Forks::detach() {
  std::lock_guard lock(mutex);
  for (; !inherited_.empty(); inherited_.erase(inherited_.begin())) {
    if (!(*inherited_.begin())->detach()) return;
  }
  for (void* token : std::exchange(inherited_tokens_, {})) munmap(token, kPageBytes);
}

}  // namespace feedline
