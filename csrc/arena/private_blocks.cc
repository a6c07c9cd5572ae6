#include "arena/private_blocks.h"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

#include "arena/copy.h"
#include "os/mapping.h"

namespace feedline {
namespace {

constexpr size_t kSpareBytes = 1 << 20;  // the smallest block that is kept as a spare
constexpr size_t kHugeBytes = 4 << 20;   // the smallest block that asks for huge pages
constexpr size_t kMostZeroedBytes = 128 << 20;

// Whether a block's last user asked for zeros. kPresent marks a spare that has been zeroed since.
enum class Zeros { kUnwanted, kWanted, kPresent };

// A block's bookkeeping, which lies just before its data.
struct Prefix {
  void* allocation;
  size_t size;
  Zeros zeros;
  std::atomic<size_t> sharers;  // holders other than the first
};

Prefix& prefix_of(void* data) { return static_cast<Prefix*>(data)[-1]; }

}  // namespace

// Takes the newest spare that `wanted` accepts, since that is the likeliest to be in the cache.
template <class Wanted>
void* PrivateBlocks::take_spare(Wanted wanted) {
  std::unique_lock lock(mutex_, std::try_to_lock);
  for (size_t i = lock ? spare_.size() : 0; i-- > 0;) {
    void* data = spare_[i];
    if (!wanted(prefix_of(data))) continue;
    spare_.erase(spare_.begin() + static_cast<ptrdiff_t>(i));
    return data;
  }
  return nullptr;
}

size_t PrivateBlocks::size_of(void* data) { return prefix_of(data).size; }

void* PrivateBlocks::allocate(size_t size, bool zeroed) {
  Zeros zeros = zeroed ? Zeros::kWanted : Zeros::kUnwanted;
  auto fits = [&](const Prefix& spare) { return size <= spare.size && spare.size <= 2 * size; };
  if (void* data = size < kSpareBytes ? nullptr : take_spare(fits)) {
    bool present = std::exchange(prefix_of(data).zeros, zeros) == Zeros::kPresent;
    return zeroed && !present ? fill_with_zeros(data, size) : data;
  }
  size_t padded = size + sizeof(Prefix) + kAlignment;
  void* allocation = zeroed ? std::calloc(1, padded) : std::malloc(padded);
  if (!allocation) return nullptr;
  auto address = round_up(reinterpret_cast<uintptr_t>(allocation) + sizeof(Prefix), kAlignment);
  if (size >= kHugeBytes) {
    uintptr_t start = round_up(address, kHugePageBytes);
    madvise(reinterpret_cast<void*>(start), address + size - start, MADV_HUGEPAGE);
  }
  void* data = reinterpret_cast<void*>(address);
  new (&prefix_of(data)) Prefix{allocation, size, zeros, 0};
  return data;
}

void PrivateBlocks::zero_a_spare() {
  void* data = take_spare([](const Prefix& spare) {
    return spare.zeros == Zeros::kWanted && spare.size <= kMostZeroedBytes;
  });
  if (!data) return;
  fill_with_zeros(data, size_of(data));
  prefix_of(data).zeros = Zeros::kPresent;
  free(data);
}

void PrivateBlocks::share(void* data) { ++prefix_of(data).sharers; }

void PrivateBlocks::free(void* data) {
  if (prefix_of(data).sharers-- > 0) return;
  prefix_of(data).sharers = 0;
  if (size_of(data) >= kSpareBytes && most_spare_ > 0) {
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
  most_spare_ = 0;
  while (void* data = take_spare([](const Prefix&) { return true; })) free(data);
}

}  // namespace feedline
