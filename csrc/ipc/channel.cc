#include "ipc/channel.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <cmath>
#include <functional>

namespace feedline {
namespace {

// Each message is preceded by its length.
using Length = uint64_t;

// Sleeping and being woken costs both sides more than a small batch does, so each spins first. The
// training process waits when its workers are slow, and spinning would take a core from them. A
// worker waits when the training process is slow, which would then lose more time by waking it. So
// a worker spins for longer, if that would have been enough for its last wait.
constexpr std::chrono::duration<double> kOwnerLookTime{15e-6}, kWorkerLookTime{150e-6},
    kIdleWorkerLookTime{50e-6};

// Drops the first `start` bytes once they are half of the buffer, which keeps the cost linear.
void compact(std::string& buffer, size_t& start) {
  if (start * 2 < buffer.size()) return;
  buffer.erase(0, std::exchange(start, 0));
  if (buffer.empty() && buffer.capacity() > 8 * Queue::kCapacityBytes) buffer.shrink_to_fit();
}

}  // namespace

Channel::Channel(Side side, int memory_fd, int socket_fd)
    : side_(static_cast<int>(side)), socket_(Descriptor::duplicate(socket_fd)) {
  if (side == Side::kOwner && !reserve_pages(memory_fd, 0, sizeof(Shared))) {
    throw_errno("fallocate");
  }
  memory_ = std::make_shared<Mapping>(memory_fd, sizeof(Shared));
  shared_ = reinterpret_cast<Shared*>(memory_->data());
}

void Channel::send(std::string_view message) {
  Length length = message.size();
  outbox_.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
  flush();
}

bool Channel::flush() {
  if (outbox_.empty()) return false;
  size_t count = outgoing().write(std::string_view(outbox_).substr(outbox_start_));
  if (count == 0) return false;
  outbox_start_ += count;
  compact(outbox_, outbox_start_);
  wake_peer(kData);
  return true;
}

std::optional<std::string_view> Channel::peek() const {
  std::string_view unread = std::string_view(inbox_).substr(inbox_start_);
  Length length;
  if (unread.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, unread.data(), sizeof length);
  if (unread.size() - sizeof length < length) return std::nullopt;
  return unread.substr(sizeof length, length);
}

std::optional<std::string_view> Channel::receive() {
  if (!peek()) {
    compact(inbox_, inbox_start_);
    if (incoming().read(inbox_) > 0) wake_peer(kRoom);
  }
  auto message = peek();
  if (message) inbox_start_ += sizeof(Length) + message->size();
  return message;
}

void Channel::close() {
  outgoing().close();
  wake_peer(kEnd);
}

void Channel::kill(int cause) {
  outgoing().kill(cause);
  wake_peer(kEnd);
}

bool Channel::closed() const { return incoming().closed() && incoming().empty() && !peek(); }

bool Channel::any_broken(const std::vector<Channel*>& channels) {
  return std::any_of(channels.begin(), channels.end(), std::mem_fn(&Channel::broken));
}

void Channel::wake_peer(Wish granted) {
  std::atomic<unsigned>& wishes = shared_->sleepers[1 - side_].wishes;
  if ((wishes.load() & granted) && wishes.exchange(0)) {
    // A failed send is harmless: the peer is gone, or earlier unread bytes will wake it.
    ::send(socket_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }
}

bool Channel::has_news(unsigned wishes) const {
  return cause() != 0 || ((wishes & kRoom) && !outgoing().full()) ||
         ((wishes & kData) && (!incoming().empty() || incoming().closed() || peek()));
}

void Channel::wait(const std::vector<Channel*>& channels, const Channel* reading,
                   std::chrono::duration<double> timeout) {
  std::vector<std::pair<Channel*, unsigned>> wishes;
  for (Channel* channel : channels) {
    if (channel->flush()) timeout = {};
    unsigned data = !reading || reading == channel ? kData : 0u;
    wishes.emplace_back(channel, kEnd | data | (channel->all_sent() ? 0u : kRoom));
  }
  sleep(wishes, timeout);
}

void Channel::wait_for_room(std::chrono::duration<double> timeout) {
  sleep({{this, kEnd | kRoom}}, timeout);
  flush();
}

void Channel::sleep(const std::vector<std::pair<Channel*, unsigned>>& wishes,
                    std::chrono::duration<double> timeout) {
  Channel* worker = !wishes.empty() && wishes[0].first->is_worker() ? wishes[0].first : nullptr;
  auto look = kOwnerLookTime;
  if (worker) look = std::exchange(worker->idled_, false) ? kIdleWorkerLookTime : kWorkerLookTime;
  auto began = std::chrono::steady_clock::now();
  auto until = began + std::min(timeout, look);
  do {
    for (auto [channel, wish] : wishes) {
      if (channel->has_news(wish)) return;
    }
    sched_yield();
  } while (std::chrono::steady_clock::now() < until);

  std::vector<pollfd> bells;
  bool news = false;
  for (auto [channel, wish] : wishes) {
    // Announcing the sleep before the last look prevents a lost wake-up: a peer that acts after the
    // look sees the announcement, and rings the bell.
    channel->shared_->sleepers[channel->side_].wishes.store(wish);
    news = news || channel->has_news(wish);
    bells.push_back({channel->socket_.get(), POLLIN, 0});
  }
  if (!news) {
    poll(bells.data(), bells.size(), static_cast<int>(std::ceil(timeout.count() * 1000)));
  }
  if (worker) worker->idled_ = std::chrono::steady_clock::now() > began + kWorkerLookTime;
  for (size_t i = 0; i < bells.size(); ++i) {
    Channel& channel = *wishes[i].first;
    channel.shared_->sleepers[channel.side_].wishes.store(0);
    char rings[64];
    if (bells[i].revents & POLLIN) recv(bells[i].fd, rings, sizeof rings, MSG_DONTWAIT);
    if (bells[i].revents & (POLLHUP | POLLERR | POLLNVAL)) channel.hung_up_ = true;
  }
}

}  // namespace feedline
