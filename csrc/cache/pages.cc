#include "cache/pages.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "os/huge_pages.h"

namespace feedline {
namespace {

// How long to leave a chunk to another process, which may have been killed or stopped.
constexpr std::chrono::milliseconds kPatience{20};
constexpr std::chrono::microseconds kNap{50};

}  // namespace

Pages::Pages(int fd, uint64_t size, uint64_t fixed_size)
    : fd_(Descriptor::duplicate(fd)),
      states_size_(round_up(size / kHugePageBytes + 1, kPageBytes) + kPageBytes),
      mapping_(fd, states_size_ + size) {
  if (fstat(fd, &file_) < 0) throw_errno("fstat");
  if (!reserve_pages(fd, 0, states_size_ + fixed_size)) throw_errno("fallocate");
}

std::atomic<Pages::State>& Pages::state(uint64_t chunk) const {
  return reinterpret_cast<std::atomic<State>*>(mapping_.data())[chunk];
}

bool Pages::reserve(uint64_t offset, uint64_t size) {
  uint64_t first = (states_size_ + offset) / kHugePageBytes;
  uint64_t last = (states_size_ + offset + size - 1) / kHugePageBytes;
  // One chunk is made ready ahead of need, so that writers seldom wait for each other.
  bool ahead = last > 0 && (last + 1) * kHugePageBytes < mapping_.size();
  for (uint64_t chunk = first; chunk <= last + ahead; ++chunk) {
    State seen = state(chunk);
    if (seen != kAbsent || !state(chunk).compare_exchange_strong(seen, kUnderWay)) continue;
    if (!prepare(chunk) && chunk <= last) return false;
  }
  for (uint64_t chunk = first; chunk <= last; ++chunk) {
    if (!await(chunk) && !prepare(chunk)) return false;
  }
  return true;
}

bool Pages::await(uint64_t chunk) const {
  if (state(chunk) == kUnderWay) {
    auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (state(chunk) == kUnderWay && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(kNap);
    }
  }
  return state(chunk) == kReady;
}

bool Pages::prepare(uint64_t chunk) {
  uint64_t offset = chunk * kHugePageBytes;
  uint64_t size = std::min(kHugePageBytes, mapping_.size() - offset);
  // A forked child may have closed what it inherited, and opened a file under the same number.
  struct stat now {};
  bool ours = fstat(fd(), &now) == 0 && now.st_dev == file_.st_dev && now.st_ino == file_.st_ino;
  if (ours && size == kHugePageBytes && huge_pages_work_) {
    huge_pages_work_ = ask_for_huge_pages(fd(), mapping_.data(), offset, size);
  }
  if (ours && reserve_pages(fd(), offset, size)) {
    state(chunk) = kReady;
    return true;
  }
  if (!ours) errno = EBADF;
  State under_way = kUnderWay;
  state(chunk).compare_exchange_strong(under_way, kAbsent);
  return false;
}

}  // namespace feedline
