// A map from keys to bytes in one memory file, which any number of processes read and add to.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "cache/pages.h"

namespace feedline {

using Key = std::array<uint64_t, 2>;  // a hash, which is trusted not to collide

// Counts the look-ups of one user of a store, in all of that user's processes.
struct alignas(64) Account {
  std::atomic<uint64_t> hits, misses;
  std::atomic<bool> open;
};

// Entries are never changed or removed, so there is no lock. A writer takes room by advancing a
// counter, fills it, and only then links it into the index with one atomic step. If it is killed
// before that, the room is lost and nothing else is: the key is simply still absent.
//
// The index is a table of trees, whose nodes are the entries themselves and which branch on further
// bits of the key. It therefore grows with the entries, be they many and small or few and large.
//
// A file of zeros is an empty store, so nobody has to set one up before others may use it.
class Store {
 public:
  // `capacity` bounds the entries with their overhead. All users of a file must give the same.
  Store(int fd, uint64_t capacity);

  std::optional<std::string_view> find(const Key& key) const;

  // Stores the parts, joined, unless the key is there already. Returns false if they would pass the
  // allowance. Throws if the system refuses the pages.
  bool insert(const Key& key, const std::vector<std::string_view>& parts);

  // Makes `key` one more name for the value of `existing`. Fails as insert() does.
  bool link(const Key& key, const Key& existing);

  // How much of the capacity a value of this size takes.
  static uint64_t cost(uint64_t size);

  // The allowance is how much of the capacity may be used for now. It starts at 0 and only rises.
  // Whoever raises it has seen that the machine can spare the memory.
  uint64_t allowance() const;
  void allow(uint64_t bytes);

  uint64_t capacity() const { return capacity_; }
  uint64_t used() const;
  uint64_t entries() const;  // not counting links and empty values
  int fd() const { return pages_.fd(); }

  // All values lie in here.
  std::string_view memory() const { return {pages_.data(), entries_start_ + capacity_}; }

  // Returns the number of an account that starts from zero. Once all are open, it is 0, which is
  // the account that such latecomers share.
  size_t open_account();
  Account& account(size_t number) const;

  // Notes which process is this rank. Returns false if another process has been that already.
  bool enrol(uint64_t rank, uint32_t pid);

  // True for only the first caller, in any process, with this topic from 0 to 63.
  bool is_first_to_tell(unsigned topic);

 private:
  struct Header;
  struct Entry;
  using Link = std::atomic<uint64_t>;  // an entry's offset, or 0

  template <class T>
  T& at(uint64_t offset) const {
    return *reinterpret_cast<T*>(pages_.data() + offset);
  }
  Header& header() const { return at<Header>(0); }
  std::pair<Link*, uint64_t> descend(const Key& key) const;
  uint64_t allocate(uint64_t value_size);
  bool publish(uint64_t offset);

  uint64_t capacity_, roots_, entries_start_;
  Pages pages_;
};

}  // namespace feedline
