#include "cache/store.h"

#include <algorithm>
#include <cstring>

namespace feedline {
namespace {

constexpr size_t kAccounts = 256;
constexpr size_t kRanks = 1024;  // those of one machine differ by less
constexpr uint64_t kBranches = 4;
constexpr uint64_t kEntryAlignment = 16;
constexpr uint64_t kBytesPerRoot = 2 << 10, kMostRoots = 1 << 16;

static_assert(std::atomic<uint64_t>::is_always_lock_free, "atomics must work across processes");

}  // namespace

// The table of roots follows this, and the entries follow that.
struct Store::Header {
  std::atomic<uint64_t> used, allowance, entries, told;
  Account accounts[kAccounts];
  std::atomic<uint32_t> ranks[kRanks];
};

struct Store::Entry {
  Key key;
  uint64_t value, size;  // the value follows the entry, unless link() has made it
  Link branches[kBranches];
};

Store::Store(int fd, uint64_t capacity)
    : capacity_(capacity),
      roots_(std::min(capacity / kBytesPerRoot + 1, kMostRoots)),
      entries_start_(round_up(sizeof(Header) + roots_ * sizeof(Link), kAlignment)),
      pages_(fd, entries_start_ + capacity, entries_start_) {}

// Returns the link that leads to the key's entry or would do so, and what it held.
std::pair<Store::Link*, uint64_t> Store::descend(const Key& key) const {
  Link* link = &at<Link>(sizeof(Header) + key[0] % roots_ * sizeof(Link));
  for (uint64_t path = key[1];; path /= kBranches) {
    uint64_t offset = link->load(std::memory_order_acquire);
    if (!offset || at<Entry>(offset).key == key) return {link, offset};
    link = &at<Entry>(offset).branches[path % kBranches];
  }
}

std::optional<std::string_view> Store::find(const Key& key) const {
  uint64_t offset = descend(key).second;
  if (!offset) return std::nullopt;
  const Entry& entry = at<Entry>(offset);
  return std::string_view(&at<char>(entry.value), entry.size);
}

uint64_t Store::cost(uint64_t size) { return sizeof(Entry) + round_up(size, kEntryAlignment); }

// Returns the offset of an entry whose bytes are all zero, or 0.
uint64_t Store::allocate(uint64_t value_size) {
  uint64_t size = cost(value_size), start = used();
  do {
    if (start + size > allowance()) return 0;
  } while (!header().used.compare_exchange_weak(start, start + size));
  if (!pages_.reserve(entries_start_ + start, size)) {
    uint64_t end = start + size;
    header().used.compare_exchange_strong(end, start);  // unless another has taken room since
    throw_errno("fallocate");
  }
  return entries_start_ + start;
}

// Returns false if another writer has published the same key meanwhile.
bool Store::publish(uint64_t offset) {
  for (;;) {
    auto [link, found] = descend(at<Entry>(offset).key);
    if (found) return false;
    if (link->compare_exchange_strong(found, offset)) return true;
  }
}

bool Store::insert(const Key& key, const std::vector<std::string_view>& parts) {
  if (find(key)) return true;
  uint64_t size = 0;
  for (std::string_view part : parts) size += part.size();
  uint64_t offset = allocate(size);
  if (!offset) return false;
  Entry& entry = at<Entry>(offset);
  entry.key = key;
  entry.value = offset + sizeof(Entry);
  for (std::string_view part : parts) {
    if (!part.empty()) std::memcpy(&at<char>(entry.value + entry.size), part.data(), part.size());
    entry.size += part.size();
  }
  if (publish(offset) && size) ++header().entries;
  return true;
}

bool Store::link(const Key& key, const Key& existing) {
  uint64_t original = descend(existing).second;
  uint64_t offset = original ? allocate(0) : 0;
  if (!offset) return false;
  Entry& entry = at<Entry>(offset);
  entry.key = key;
  entry.value = at<Entry>(original).value;
  entry.size = at<Entry>(original).size;
  publish(offset);
  return true;
}

uint64_t Store::allowance() const { return header().allowance; }
uint64_t Store::used() const { return header().used; }
uint64_t Store::entries() const { return header().entries; }

void Store::allow(uint64_t bytes) {
  uint64_t wanted = std::min(bytes, capacity_), now = allowance();
  while (now < wanted && !header().allowance.compare_exchange_weak(now, wanted)) {
  }
}

size_t Store::open_account() {
  for (size_t number = 1; number < kAccounts; ++number) {
    Account& each = account(number);
    if (each.open.exchange(true)) continue;
    each.hits = each.misses = 0;
    return number;
  }
  return 0;
}

Account& Store::account(size_t number) const { return header().accounts[number % kAccounts]; }

bool Store::enrol(uint64_t rank, uint32_t pid) {
  uint32_t earlier = 0;
  return header().ranks[rank % kRanks].compare_exchange_strong(earlier, pid) || earlier == pid;
}

bool Store::is_first_to_tell(unsigned topic) {
  uint64_t bit = uint64_t{1} << topic % 64;
  return !(header().told.fetch_or(bit) & bit);
}

}  // namespace feedline
