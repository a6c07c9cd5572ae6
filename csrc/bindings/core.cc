// Declares feedline._core to Python. Code here only converts arguments and results and releases the
// GIL; the work belongs in the folders below. python/feedline/_core.pyi gives the types.
//
// Includes go one way: bindings > batch > ipc > arena > os. Only the first two know Python. The
// bindings share one file because each file that includes pybind11 takes seconds to compile.
#define FEEDLINE_DEFINES_NUMPY_API
#include <pybind11/stl.h>

#include "arena/lane.h"
#include "arena/lane_writer.h"
#include "batch/dlpack.h"
#include "batch/fetch.h"
#include "batch/flatten.h"
#include "batch/lender.h"
#include "batch/memory.h"
#include "batch/pack.h"
#include "batch/search.h"
#include "bindings/os_error.h"
#include "ipc/channel.h"
#include "ipc/claims.h"
#include "ipc/signals.h"
#include "os/files.h"
#include "os/forks.h"
#include "os/libraries.h"

namespace feedline {
namespace {

void bind_os(py::module_& module) {
  module.def("detach_inherited_blocks", [] { Forks::instance().detach(); });

  // A Python that was built on an old glibc, as conda-forge's is, cannot create or seal memory
  // files.
  module.def("memory_file", [](const char* name) {
    Descriptor file = memory_file(name);
    if (file.get() < 0) throw_errno("memfd_create");
    return file.release();
  });
  module.def("seal", [](int fd) {
    if (!seal(fd)) throw_errno("fcntl");
  });
}

void bind_arena(py::module_& module) {
  using Pairs = std::vector<std::pair<uint64_t, uint64_t>>;

  py::class_<Returns, std::shared_ptr<Returns>>(module, "Returns");

  py::class_<Lane, std::shared_ptr<Lane>>(module, "Lane")
      .def(py::init<int>())
      .def("lend",
           [](Lane& lane, std::shared_ptr<Returns> returns) {
             Pairs held;
             for (Range range : lane.lend(std::move(returns))) {
               held.emplace_back(range.offset, range.size);
             }
             return held;
           })
      .def("take_back", &Lane::take_back)
      .def("shrink", &Lane::shrink)
      .def("close", &Lane::close)
      .def("fileno", &Lane::fd)
      .def_property_readonly("reserved_bytes", &Lane::reserved_bytes)
      .def_property_readonly("held_bytes", &Lane::held_bytes);

  py::class_<LaneWriter, std::shared_ptr<LaneWriter>>(module, "LaneWriter")
      .def(py::init([](int fd, const Pairs& pairs, std::shared_ptr<Returns> returns,
                       uint64_t warm_batches, uint64_t warm_floor_bytes) {
        std::vector<Range> held;
        for (auto [offset, size] : pairs) held.push_back({offset, size});
        return std::make_shared<LaneWriter>(fd, held, std::move(returns), warm_batches,
                                            warm_floor_bytes);
      }))
      .def("end_batch", &LaneWriter::end_batch)
      .def("trim", &LaneWriter::trim, py::arg("everything"));
}

void bind_status(py::module_& module) {
  py::class_<Status, std::shared_ptr<Status>>(module, "Status")
      .def(py::init([] { return std::make_shared<Status>(); }))
      .def_property(
          "phase", [](const Status& status) { return static_cast<int>(status.phase.load()); },
          [](Status& status, int phase) { status.phase = static_cast<Phase>(phase); })
      .def_property(
          "position", [](const Status& status) { return status.position.load(); },
          [](Status& status, int64_t position) { status.position = position; })
      .def_property(
          "blamed_thread", [](const Status& status) { return status.blamed_thread.load(); },
          [](Status& status, uint64_t thread) { status.blamed_thread = thread; })
      .def_property_readonly("blamed_sample",
                             [](const Status& status) {
                               return std::pair(status.blamed_task.load(),
                                                status.blamed_position.load());
                             })
      .def("blame_this_thread", &blame_this_thread)
      .def_property_readonly("terminated",
                             [](const Status& status) { return status.terminated.load(); })
      .def_property_readonly("fault_address",
                             [](const Status& status) { return status.fault_address.load(); })
      .def_property(
          "cancelled", [](const Status& status) { return status.cancelled.load(); },
          [](Status& status, bool cancelled) { status.cancelled = cancelled; })
      .def_property(
          "pause_wanted", [](const Status& status) { return status.pause_wanted.load(); },
          [](Status& status, bool wanted) { status.pause_wanted = wanted; });
}

void bind_channel(py::module_& module) {
  using Seconds = std::chrono::duration<double>;

  module.attr("CHANNEL_BYTES") = Channel::memory_bytes();

  py::class_<Channel, std::shared_ptr<Channel>>(module, "Channel")
      .def(py::init([](bool owner, int memory_fd, int socket_fd) {
             auto side = owner ? Channel::Side::kOwner : Channel::Side::kWorker;
             return std::make_shared<Channel>(side, memory_fd, socket_fd);
           }),
           py::arg("owner"), py::arg("memory_fd"), py::arg("socket_fd"))
      .def("send",
           [](Channel& channel, const py::bytes& message) {
             channel.send(message);
             return channel.all_sent();
           })
      .def("receive",
           [](Channel& channel) -> py::object {
             auto message = channel.receive();
             return message ? py::object(py::bytes(message->data(), message->size())) : py::none();
           })
      .def("wait_for_room",
           [](Channel& channel, double seconds) {
             without_gil([&] { channel.wait_for_room(Seconds(seconds)); });
             return channel.all_sent();
           })
      .def("fileno", &Channel::socket)
      .def("close", &Channel::close)
      .def("kill", &Channel::kill)
      .def_property_readonly("closed", &Channel::closed)
      .def_property_readonly("cause", &Channel::cause)
      .def_property_readonly("broken", &Channel::broken)
      .def_property_readonly("status", &Channel::status)
      .def_property_readonly("returns", &Channel::returns);

  // Returns whether any of the channels is broken.
  module.def("wait",
             [](const std::vector<Channel*>& channels, const Channel* reading, double seconds) {
               without_gil([&] { Channel::wait(channels, reading, Seconds(seconds)); });
               run_signal_handlers();
               return Channel::any_broken(channels);
             });
}

void bind_signals(py::module_& module) {
  module.def("report_fatal_signals", &report_fatal_signals);
  module.attr("MOST_CLAIMS") = kMostClaims;
  module.def("claim", &claim);
  module.def("release_claim", &release_claim);
  module.def("answer_roll_calls", [](int signal, std::shared_ptr<Status> status) {
    answer_roll_calls(signal, std::move(status), PyGILState_Check);
  });
  module.def("die_with_parent", &die_with_parent);
  module.def("outlive_termination", &outlive_termination);
  module.def("unblock_all_signals", &unblock_all_signals);
  module.def("with_signals_blocked", [](py::handle function) {
    BlockedSignals blocked;
    return call(function);
  });
  module.def("library_changes", &library_changes);
  module.def("interrupt_pending", &DeferredInterrupt::pending);
  // Calls a function with Ctrl-C deferred. Further arguments are ignored, so that a
  // functools.partial of this can be a weak reference's callback.
  module.def("uninterrupted", [](py::handle function, const py::args&) {
    DeferredInterrupt deferred;
    return call(function);
  });
}

void bind_batch(py::module_& module) {
  py::class_<Memory>(module, "Memory")
      .def(py::init<std::shared_ptr<LaneWriter>, size_t>(), py::arg("writer") = py::none(),
           py::arg("spare_blocks") = 0)
      .def("zero_a_spare",
           [](Memory& memory) { without_gil([&] { memory.blocks().zero_a_spare(); }); })
      .def("stop_keeping", [](Memory& memory) { memory.blocks().stop_keeping(); })
      .def("activate", &Memory::activate)
      .def_static("restore", &Memory::restore);

  py::class_<Fetcher>(module, "Fetcher")
      .def(py::init<std::shared_ptr<Status>, py::object, py::handle, bool>())
      .def("fetch", &Fetcher::fetch)
      .def("take", &Fetcher::take)
      .def_readwrite("slow_seconds", &Fetcher::slow_seconds)
      .def_readwrite("on_pause", &Fetcher::on_pause)
      .def_readwrite("after_sample", &Fetcher::after_sample);

  module.def("empty_sample", &Collator::empty_sample);

  module.attr("MAX_DEPTH") = kMaxDepth;
  module.def("flatten", &flatten);
  module.def("restore", &restore);
  module.def("adopt", &adopt);
  module.def("pack", &pack);
  module.def("unpack", &unpack);

  module.def("view_dlpack", &view_dlpack);
  py::class_<Lender>(module, "Lender")
      .def(py::init<py::object, py::handle, py::dict>())
      .def("lend", &Lender::lend)
      .def_property_readonly("owns_storage", &Lender::owns_storage);

  py::class_<Search>(module, "Search")
      .def(py::init<py::tuple, bool>(), py::arg("wanted"), py::arg("through_modules"))
      .def("avoid", &Search::avoid)
      .def("visit", &Search::visit);
}

}  // namespace
}  // namespace feedline

PYBIND11_MODULE(_core, module) {
  using namespace feedline;
  if (_import_array() < 0) throw py::error_already_set();

  translate_system_errors();

  bind_os(module);
  bind_arena(module);
  bind_status(module);
  bind_channel(module);
  bind_signals(module);
  bind_batch(module);
}
