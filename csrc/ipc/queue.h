// The ring buffer that carries one direction of a Channel.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace feedline {

// A bounded byte queue in shared memory, with one writer and one reader.
//
// It has no lock, so either side may die at any instruction without blocking the other. Every
// atomic access is sequentially consistent, because Channel::sleep() announces that it sleeps and
// then looks at the queue, and no processor may swap those two steps.
class Queue {
 public:
  static constexpr uint64_t kCapacityBytes = 96 << 10;

  // Writes as many bytes as fit, and returns their number.
  size_t write(std::string_view bytes) {
    uint64_t written = written_.load();
    size_t count = std::min<uint64_t>(bytes.size(), kCapacityBytes - (written - read_.load()));
    size_t start = written % kCapacityBytes;
    size_t before_wrap = std::min<size_t>(count, kCapacityBytes - start);
    std::memcpy(ring_ + start, bytes.data(), before_wrap);
    std::memcpy(ring_, bytes.data() + before_wrap, count - before_wrap);
    written_.store(written + count);
    return count;
  }

  // Appends all waiting bytes, and returns their number.
  size_t read(std::string& into) {
    uint64_t read = read_.load();
    size_t count = written_.load() - read;
    if (count == 0) return 0;
    size_t start = read % kCapacityBytes;
    size_t before_wrap = std::min<size_t>(count, kCapacityBytes - start);
    into.append(ring_ + start, before_wrap).append(ring_, count - before_wrap);
    read_.store(read + count);
    return count;
  }

  bool empty() const { return written_.load() == read_.load(); }
  bool full() const { return written_.load() - read_.load() == kCapacityBytes; }

  // Ends the queue in good order. What was written can still be read.
  void close() { closed_.store(true); }
  bool closed() const { return closed_.load(); }

  // Ends the queue abruptly. `cause` is a positive number, such as a signal's, and only the first
  // one is kept. A signal handler may call this.
  void kill(int cause) {
    int none = 0;
    cause_.compare_exchange_strong(none, cause);
  }
  int cause() const { return cause_.load(); }

 private:
  static_assert(std::atomic<uint64_t>::is_always_lock_free);

  // Zeroed memory is an empty, open queue.
  alignas(64) std::atomic<uint64_t> written_;
  alignas(64) std::atomic<uint64_t> read_;
  alignas(64) std::atomic<bool> closed_;
  std::atomic<int> cause_;
  alignas(64) char ring_[kCapacityBytes];
};

}  // namespace feedline
