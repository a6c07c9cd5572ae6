// Channels, worker status and signals, for Python.
#include <pybind11/stl.h>

#include <functional>

#include "../signals.h"
#include "python.h"

namespace feedline {
namespace {

using Seconds = std::chrono::duration<double>;

void run_signal_handlers() {
  if (enter_python(PyErr_CheckSignals) < 0) throw py::error_already_set();
}

void bind_status(py::module_& module) {
  py::class_<Status, std::shared_ptr<Status>>(module, "Status")
      .def(py::init([] { return std::make_shared<Status>(); }))
      .def_property(
          "phase", [](const Status& status) { return static_cast<int>(status.phase.load()); },
          [](Status& status, int phase) { status.phase = static_cast<Phase>(phase); })
      .def_property_readonly("position",
                             [](const Status& status) { return status.position.load(); })
      .def_property_readonly("fault_address",
                             [](const Status& status) { return status.fault_address.load(); })
      .def_property(
          "cancelled", [](const Status& status) { return status.cancelled.load(); },
          [](Status& status, bool cancelled) { status.cancelled = cancelled; })
      .def_property(
          "pause_wanted", [](const Status& status) { return status.pause_wanted.load(); },
          [](Status& status, bool wanted) { status.pause_wanted = wanted; });
}

void bind_signals(py::module_& module) {
  module.def("report_fatal_signals", &report_fatal_signals);
  module.def("die_with_parent", &die_with_parent);
  module.def("interrupt_pending", &DeferredInterrupt::pending);
  // Further arguments are dropped, so that a partial of this can be a weak reference's callback.
  module.def("uninterrupted", [](py::handle function, const py::args&) {
    DeferredInterrupt deferred;
    return call(function);
  });
}

}  // namespace

void bind_channel(py::module_& module) {
  bind_status(module);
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

  // True if a channel is broken.
  module.def("wait",
             [](const std::vector<Channel*>& channels, const Channel* reading, double seconds) {
               without_gil([&] { Channel::wait(channels, reading, Seconds(seconds)); });
               run_signal_handlers();
               return std::any_of(channels.begin(), channels.end(), std::mem_fn(&Channel::broken));
             });

  bind_signals(module);
}

}  // namespace feedline
