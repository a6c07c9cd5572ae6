// The blocking, two-way message link between the training process and one worker.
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

// One end of the link. Messages of any size stream through two Queues, and arrive whole and in
// order. The socket pair carries no data: it is a bell that wakes a peer who has announced that it
// sleeps, and it hangs up when the peer dies.
class Channel {
 public:
  enum class Side { kOwner, kWorker };  // the owner is the training process

  // The caller keeps both descriptors. The memory file starts empty, and the owner's side reserves
  // its pages.
  Channel(Side side, int memory_fd, int socket_fd);

  // Sends without blocking. What does not fit is kept, and goes out during later sends and waits.
  void send(std::string_view message);
  bool all_sent() const { return outbox_.empty(); }

  // Returns the next message if all of it has arrived. It is valid until the next call.
  std::optional<std::string_view> receive();

  // These end the outgoing direction, as Queue's methods do. A signal handler may call kill().
  void close();
  void kill(int cause);

  // These tell how the peer ended the link. closed() is true only once its last message is read.
  bool closed() const;
  int cause() const { return incoming().cause(); }
  bool broken() const { return cause() != 0 || hung_up_; }  // killed, or the peer is gone
  static bool any_broken(const std::vector<Channel*>& channels);

  // Sleeps until a channel has news, a signal arrives, or the time is up. News is that more could
  // be sent, that a peer died or killed its link, or that `reading` has something to read. If
  // `reading` is null, every channel is watched for that.
  static void wait(const std::vector<Channel*>& channels, const Channel* reading,
                   std::chrono::duration<double> timeout);

  // Sleeps until more can be sent. Unlike wait(), it does not wake for incoming messages.
  void wait_for_room(std::chrono::duration<double> timeout);

  static constexpr size_t memory_bytes() { return sizeof(Shared); }
  int socket() const { return socket_.get(); }
  std::shared_ptr<Status> status() const { return {memory_, &shared_->status}; }
  std::shared_ptr<Returns> returns() const { return {memory_, &shared_->returns}; }

 private:
  // What a sleeping side wants to be woken for. Its Sleeper holds these bits, or 0 while it is
  // awake.
  enum Wish : unsigned { kData = 1, kRoom = 2, kEnd = 4 };
  struct alignas(64) Sleeper {
    std::atomic<unsigned> wishes;
  };
  // The layout of the memory file. Zeroed memory is a valid initial state.
  struct Shared {
    Status status;
    Returns returns;
    Sleeper sleepers[2];
    Queue queues[2];  // indexed by the side that writes
  };

  Queue& outgoing() const { return shared_->queues[side_]; }
  Queue& incoming() const { return shared_->queues[1 - side_]; }
  bool is_worker() const { return side_ == static_cast<int>(Side::kWorker); }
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
  bool idled_ = false;  // whether a worker's last wait was too long to spin through
};

}  // namespace feedline
