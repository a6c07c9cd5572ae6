#include "private_blocks.h"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

#include "os.h"

namespace feedline {
namespace {

constexpr size_t kSpareBytes = 1 << 20;
constexpr size_t kHugeBytes = 4 << 20;

// Stands just before each block.
struct Prefix {
  void* allocation;
  size_t size;
  std::atomic<size_t> sharers;
};

Prefix& prefix_of(void* data) { return static_cast<Prefix*>(data)[-1]; }

}  // namespace

size_t PrivateBlocks::size_of(void* data) { return prefix_of(data).size; }

void* PrivateBlocks::allocate(size_t size, bool zeroed) {
  if (void* data = reuse(size)) return zeroed ? std::memset(data, 0, size) : data;
  size_t padded = size + sizeof(Prefix) + kAlignment;
  void* allocation = zeroed ? std::calloc(1, padded) : std::malloc(padded);
  if (!allocation) return nullptr;
  auto address = round_up(reinterpret_cast<uintptr_t>(allocation) + sizeof(Prefix), kAlignment);
  if (size >= kHugeBytes) {
    uintptr_t start = round_up(address, kHugePageBytes);
    madvise(reinterpret_cast<void*>(start), address + size - start, MADV_HUGEPAGE);
  }
  void* data = reinterpret_cast<void*>(address);
  new (&prefix_of(data)) Prefix{allocation, size, 0};
  return data;
}

void* PrivateBlocks::reuse(size_t size) {
  if (size < kSpareBytes) return nullptr;
  std::unique_lock lock(mutex_, std::try_to_lock);
  for (size_t i = lock ? spare_.size() : 0; i-- > 0;) {
    void* data = spare_[i];
    if (size_of(data) < size || size_of(data) > 2 * size) continue;
    spare_.erase(spare_.begin() + static_cast<ptrdiff_t>(i));
    return data;
  }
  return nullptr;
}

void PrivateBlocks::share(void* data) { ++prefix_of(data).sharers; }

void PrivateBlocks::free(void* data) {
  if (prefix_of(data).sharers-- > 0) return;
  prefix_of(data).sharers = 0;
  if (size_of(data) >= kSpareBytes) {
    if (std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      spare_.push_back(data);
      if (spare_.size() <= most_spare_) return;
      data = spare_.front();
      spare_.erase(spare_.begin());
    }
  }
  std::free(prefix_of(data).allocation);
}

void PrivateBlocks::stop_keeping() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  most_spare_ = 0;
  for (void* data : std::exchange(spare_, {})) std::free(prefix_of(data).allocation);
}

}  // namespace feedline
