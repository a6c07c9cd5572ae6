// Stresses the queue and the arena under the sanitizers. The two sides are threads, so that
// ThreadSanitizer sees both. It tracks memory by address, so they also share one mapping where a
// race would matter.
#include <sys/socket.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <random>
#include <thread>

#include "arena/copy.h"
#include "arena/lane.h"
#include "arena/lane_writer.h"
#include "arena/private_blocks.h"
#include "ipc/channel.h"

using namespace feedline;

#define CHECK(condition) \
  ((condition) ? void()  \
               : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::abort()))

namespace {

// Far longer than the whole test: a lost wake-up ends in the alarm.
constexpr std::chrono::seconds kForever{1000};

char byte_at(uint64_t position) { return static_cast<char>(position * 2654435761u >> 11); }

Descriptor memory_file() { return feedline::memory_file("paddle_ext-stress"); }

struct Link {
  Link() {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    Descriptor near(ends[0]), far(ends[1]), memory = memory_file();
    owner = std::make_unique<Channel>(Channel::Side::kOwner, memory.get(), near.get());
    worker = std::make_unique<Channel>(Channel::Side::kWorker, memory.get(), far.get());
  }
  std::unique_ptr<Channel> owner, worker;
};

void send(Channel& channel, std::string_view message) {
  channel.send(message);
  while (!channel.all_sent() && !channel.broken()) channel.wait_for_room(kForever);
}

std::optional<std::string> receive(Channel& channel) {
  while (!channel.closed() && !channel.broken()) {
    if (auto message = channel.receive()) return std::string(*message);
    Channel::wait({&channel}, nullptr, kForever);
  }
  return std::nullopt;
}

void queue_keeps_every_byte_in_order() {
  auto queue = std::make_unique<Queue>();
  constexpr uint64_t kTotal = 40 << 20;
  std::thread writer([&] {
    std::mt19937 random(1);
    std::string piece;
    for (uint64_t sent = 0; sent < kTotal;) {
      piece.resize(std::min<uint64_t>(kTotal - sent, random() % 9000));
      for (size_t i = 0; i < piece.size(); ++i) piece[i] = byte_at(sent + i);
      sent += queue->write(piece);
    }
    queue->close();
  });
  uint64_t received = 0;
  for (std::string bytes; !(queue->closed() && queue->empty()); bytes.clear()) {
    queue->read(bytes);
    for (char byte : bytes) CHECK(byte == byte_at(received++));
  }
  writer.join();
  CHECK(received == kTotal);
}

void channels_echo_and_lose_no_wake_up() {
  Link link;
  std::thread echo([&] {
    while (auto message = receive(*link.worker)) send(*link.worker, *message);
  });
  std::mt19937 random(2);
  std::deque<std::string> sent;
  for (int round = 0; round < 20000; ++round) {
    size_t size = random() % 100 ? random() % 200 : random() % (4 * Queue::kCapacityBytes);
    link.owner->send(sent.emplace_back(size, byte_at(round)));
    if (random() % 8 == 0) usleep(random() % 120);  // around the moment that the peer falls asleep
    for (size_t keep = random() % 4; sent.size() > keep; sent.pop_front()) {
      CHECK(receive(*link.owner) == sent.front());
    }
  }
  link.owner->kill(9);
  echo.join();
  CHECK(link.worker->cause() == 9);
}

void fill(char* data, Range range) {
  std::string source(range.size, byte_at(range.offset + range.size));
  copy_piece(data, source.data(), range.size, 1 << 30);
}

struct Held {
  Held(const std::shared_ptr<Lane>& lane, Range block) : lease(lane, block), range(block) {}
  ~Held() {
    char expected = byte_at(range.offset + range.size);
    for (uint64_t at = 0; at < range.size; at += 61) CHECK(lease.data()[at] == expected);
  }
  Lease lease;
  Range range;
};

// Workers come and go mid-write, while two threads free blocks in any order.
void held_blocks_are_never_reused() {
  auto lane = std::make_shared<Lane>(memory_file().get());
  std::vector<std::unique_ptr<Held>> held;
  std::mt19937 random(3);
  for (unsigned generation = 0; generation < 30; ++generation) {
    Link link;
    auto returns = std::make_shared<Returns>();
    std::thread worker([&, used = lane->lend(returns)] {
      LaneWriter writer(lane->fd(), used, returns, 4, 1 << 20);
      std::mt19937 sizes(generation);
      while (receive(*link.worker)) {
        uint64_t size = 64 + sizes() % (sizes() % 16 ? 40000 : 3000000);
        char *scratch = writer.allocate(64 + sizes() % 9000), *data = writer.allocate(size);
        CHECK(scratch && data && reinterpret_cast<uintptr_t>(data) % kAlignment == 0);
        Range range = writer.hand_over(data);
        fill(data, range);
        CHECK(writer.free(scratch) && writer.free(data) && !writer.free(&range));
        send(*link.worker, {reinterpret_cast<const char*>(&range), sizeof range});
        writer.end_batch();
      }
    });
    std::vector<std::unique_ptr<Held>> older = std::exchange(held, {});
    std::thread freer([&] {
      for (; !older.empty(); older.pop_back()) usleep(100);
    });
    for (int i = 0; i < 3; ++i) link.owner->send("");
    for (int i = 0; i < 300; ++i) {
      link.owner->send("");
      Range range;
      std::memcpy(&range, receive(*link.owner)->data(), sizeof range);
      held.push_back(std::make_unique<Held>(lane, range));
      if (random() % 10 == 0) continue;
      std::swap(held[random() % held.size()], held.back());
      held.pop_back();
    }
    link.owner->kill(9);
    worker.join();
    freer.join();
    lane->take_back();
    CHECK(lane->reserved_bytes() < lane->held_bytes() + (40 << 20));
  }
  held.clear();
  lane->shrink();
  CHECK(lane->held_bytes() == 0 && lane->reserved_bytes() == 0);
}

void a_forked_child_pins_what_it_can_see() {
  auto lane = std::make_shared<Lane>(memory_file().get());
  auto returns = std::make_shared<Returns>();
  LaneWriter writer(lane->fd(), lane->lend(returns), returns, 4, 1 << 20);
  auto next_block = [&] {
    char* data = writer.allocate(8192);
    Range range = writer.hand_over(data);
    writer.free(data);
    return range;
  };
  Range first = next_block();
  auto lease = std::make_unique<Lease>(lane, first);
  pid_t child = fork();
  if (child == 0) pause();
  lease.reset();
  CHECK(next_block().offset != first.offset);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  lane->shrink();
  CHECK(next_block().offset == first.offset);
}

// Neighbouring blocks share pages, and more forks keep a block than a lane has views for.
void writes_after_a_fork_stay_in_their_process() {
  auto lane = std::make_shared<Lane>(memory_file().get());
  auto returns = std::make_shared<Returns>();
  LaneWriter writer(lane->fd(), lane->lend(returns), returns, 4, 1 << 20);
  struct Kept {
    std::unique_ptr<Lease> lease;
    std::string values;
    bool intact() const { return std::string_view(lease->data(), values.size()) == values; }
    void overwrite(char value) {
      values.assign(values.size(), value);
      std::memset(lease->data(), value, values.size());
    }
  };
  std::vector<Kept> kept;
  std::mt19937 random(4);
  for (int round = 0; round < 200; ++round) {
    std::string values(64 + random() % 20000, byte_at(round));
    char* data = writer.allocate(values.size());
    values.copy(data, values.size());
    int go[2];
    CHECK(pipe(go) == 0);
    pid_t child = fork();
    if (child == 0) {
      char byte;
      bool right = read(go[0], &byte, 1) == 1 && std::string_view(data, values.size()) == values;
      std::memset(data, 0, values.size());
      for (Kept& each : kept) right &= each.intact(), each.overwrite(0);
      kept.clear();
      _exit(!right);
    }
    kept.push_back({std::make_unique<Lease>(lane, writer.hand_over(data)), values});
    writer.free(data);
    CHECK(kept.back().intact());
    kept[random() % kept.size()].overwrite(static_cast<char>(random()));
    if (random() % 3 == 0) kept.erase(kept.begin() + random() % kept.size());
    int status;
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    close(go[0]), close(go[1]);
    for (const Kept& each : kept) CHECK(each.intact());
  }
}

void private_blocks_are_aligned_and_zeroed() {
  PrivateBlocks blocks(2);
  auto churn = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 300; ++i) {
      size_t size = 1 + random() % (3 << 20);
      auto* data = static_cast<char*>(blocks.allocate(size, true));
      CHECK(reinterpret_cast<uintptr_t>(data) % kAlignment == 0 && !data[0] && !data[size - 1]);
      std::memset(data, 1, size);
      blocks.free(data);
      if (seed == 1) blocks.zero_a_spare();
    }
  };
  std::thread other(churn, 1);
  churn(2);
  other.join();
}

}  // namespace

int main() {
  alarm(300);
  a_forked_child_pins_what_it_can_see();
  writes_after_a_fork_stay_in_their_process();
  queue_keeps_every_byte_in_order();
  channels_echo_and_lose_no_wake_up();
  held_blocks_are_never_reused();
  private_blocks_are_aligned_and_zeroed();
  std::puts("native stress test passed");
}
