// Stresses the cache's store under the sanitizers. The racing writers are threads that share one
// mapping, because ThreadSanitizer tracks memory by address.
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <thread>

#include "cache/stamp.h"
#include "cache/store.h"

using namespace feedline;

#define CHECK(condition) \
  ((condition) ? void()  \
               : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::abort()))

namespace {

struct Fresh {
  explicit Fresh(uint64_t capacity) : store(file.get(), capacity) { store.allow(capacity); }
  Descriptor file = memory_file("paddle_ext-stress");
  Store store;
};

// Only a few roots are used, so that the trees grow deep and writers meet in them.
Key key_of(uint64_t number) { return {number % 3, number * 0x9e3779b97f4a7c15}; }

std::string value_of(uint64_t number, uint64_t scale = 1) {
  return std::string(number * 37 % 500 * scale + 1, static_cast<char>(number % 255 + 1));
}

void racing_writers_lose_and_mix_nothing(uint64_t capacity, bool all_fit) {
  constexpr uint64_t kKeys = 20000;
  Fresh fresh(capacity);
  Store& store = fresh.store;
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&store, seed] {
      std::mt19937 random(seed);
      for (uint64_t next = 0; next < kKeys; ++next) {
        std::string value = value_of(next);
        std::string_view whole = value;
        if (store.insert(key_of(next), {whole.substr(0, 1), "", whole.substr(1)})) {
          CHECK(store.find(key_of(next)) == whole);
        }
        uint64_t other = random() % kKeys;
        if (auto found = store.find(key_of(other))) CHECK(*found == value_of(other));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  uint64_t found = 0;
  for (uint64_t number = 0; number < kKeys; ++number) found += bool(store.find(key_of(number)));
  CHECK(found == store.entries() && found > 0 && (found == kKeys) == all_fit);
  CHECK(store.used() <= capacity);
}

void a_killed_writer_leaves_whole_entries_and_free_keys() {
  constexpr uint64_t kScale = 32 << 10;
  for (unsigned kills_within_a_write = 0; kills_within_a_write < 10;) {
    Fresh fresh(1 << 30);
    Store& store = fresh.store;
    pid_t child = fork();
    for (uint64_t number = 0; child == 0; ++number) {
      if (!store.insert(key_of(number), {value_of(number, kScale)})) _exit(0);
    }
    while (store.entries() < 2) usleep(100);
    for (uint64_t before = store.used(); store.used() == before;) continue;  // room is taken first
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    uint64_t number = 0, whole_bytes = 0;
    for (; auto found = store.find(key_of(number)); ++number) {
      CHECK(*found == value_of(number, kScale));
      whole_bytes += Store::cost(found->size());
    }
    kills_within_a_write += store.used() > whole_bytes;
    CHECK(store.insert(key_of(number), {value_of(number, kScale)}));
    CHECK(store.find(key_of(number)) == value_of(number, kScale));
  }
}

void it_stays_within_its_allowance() {
  Descriptor file = memory_file("paddle_ext-stress");
  Store store(file.get(), 1000);
  CHECK(!store.insert(key_of(1), {"a"}));
  store.allow(Store::cost(1) + Store::cost(0));
  store.allow(1);
  CHECK(store.insert(key_of(1), {"a"}) && !store.insert(key_of(2), {"b"}));
  CHECK(!store.link(key_of(2), key_of(3)) && store.link(key_of(2), key_of(1)));
  CHECK(store.find(key_of(2)) == "a" && store.entries() == 1);
  store.allow(1 << 20);
  CHECK(store.allowance() == 1000);
}

void refused_pages_are_an_error_and_can_be_asked_for_again() {
  Fresh fresh(64 << 20);
  std::string large(9 << 20, 'x');
  rlimit before, small;
  getrlimit(RLIMIT_FSIZE, &before);
  small = {5 << 20, before.rlim_max};
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  try {
    fresh.store.insert(key_of(1), {large});
    CHECK(false);
  } catch (const std::system_error& error) {
    CHECK(error.code().value() == EFBIG && fresh.store.used() == 0);
  }
  setrlimit(RLIMIT_FSIZE, &before);
  CHECK(fresh.store.insert(key_of(1), {large}) && fresh.store.find(key_of(1)) == large);
}

void accounts_ranks_and_stamps() {
  Fresh fresh(1000);
  Store& store = fresh.store;
  size_t first = store.open_account();
  store.account(first).hits = 5;
  while (size_t other = store.open_account()) CHECK(other != first);
  store.account(first).open = false;
  CHECK(store.open_account() == first && store.account(first).hits == 0);
  CHECK(store.enrol(0, 10) && store.enrol(1, 11) && store.enrol(0, 10) && !store.enrol(0, 12));
  CHECK(store.is_first_to_tell(1) && store.is_first_to_tell(2) && !store.is_first_to_tell(1));
  CHECK(!stamp_of(AT_FDCWD, "/") && !stamp_of(store.fd(), "")->settled());
}

}  // namespace

int main() {
  alarm(300);
  a_killed_writer_leaves_whole_entries_and_free_keys();
  racing_writers_lose_and_mix_nothing(64 << 20, true);
  racing_writers_lose_and_mix_nothing((3 << 20) + 5, false);
  it_stays_within_its_allowance();
  refused_pages_are_an_error_and_can_be_asked_for_again();
  accounts_ranks_and_stamps();
  std::puts("native cache test passed");
}
