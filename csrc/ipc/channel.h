// The blocking, two-way message link between a loader and one worker.
//
// Messages of any size stream through two Queues. A socket pair carries no data: it is the bell
// that wakes a peer who has announced that it sleeps, and it hangs up when the peer dies.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "arena/returns.h"
#include "ipc/queue.h"
#include "ipc/status.h"
#include "os/mapping.h"

namespace feedline {

class Channel {
 public:
  enum class Side { kOwner, kWorker };

  // Both descriptors stay the caller's. The owner's side reserves the (empty) memory file.
  Channel(Side side, int memory_fd, int socket_fd);

  // Never blocks: what does not fit is kept, and goes out during later calls to wait().
  void send(std::string_view message);
  bool all_sent() const { return outbox_.empty(); }

  // The next whole message, valid until the next call.
  std::optional<std::string_view> receive();

  void close();
  void kill(int cause);  // async-signal-safe

  // The peer's end of the link. A closed link has been read to its last message.
  bool closed() const;
  int cause() const { return incoming().cause(); }
  bool broken() const { return cause() != 0 || hung_up_; }  // killed, or the peer is gone
  static bool any_broken(const std::vector<Channel*>& channels);

  // Sleeps until a channel has news, a signal arrives, or the time is up. News is progress in
  // sending, a peer's end and, on `reading` (or on all, if that is null), something to read.
  static void wait(const std::vector<Channel*>& channels, const Channel* reading,
                   std::chrono::duration<double> timeout);

  // Sleeps until more can be sent, whatever there is to read.
  void wait_for_room(std::chrono::duration<double> timeout);

  static constexpr size_t memory_bytes() { return sizeof(Shared); }
  int socket() const { return socket_.get(); }
  std::shared_ptr<Status> status() const { return {memory_, &shared_->status}; }
  std::shared_ptr<Returns> returns() const { return {memory_, &shared_->returns}; }

 private:
  enum Wish : unsigned { kData = 1, kRoom = 2, kEnd = 4 };
  struct alignas(64) Sleeper {
    std::atomic<unsigned> wishes;
  };
  struct Shared {
    Status status;
    Returns returns;
    Sleeper sleepers[2];
    Queue queues[2];  // indexed by the side that writes
  };

  Queue& outgoing() const { return shared_->queues[side_]; }
  Queue& incoming() const { return shared_->queues[1 - side_]; }
  bool flush();
  std::optional<std::string_view> peek() const;
  bool has_news(unsigned wishes) const;
  void wake_peer(Wish granted);
  static void sleep(const std::vector<std::pair<Channel*, unsigned>>& wishes,
                    std::chrono::duration<double> timeout);

  int side_;
  Descriptor socket_;
  std::shared_ptr<Mapping> memory_;
  Shared* shared_;
  std::string outbox_, inbox_;
  size_t outbox_start_ = 0, inbox_start_ = 0;
  bool hung_up_ = false;
};

}  // namespace feedline
