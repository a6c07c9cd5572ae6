// Declares feedline._cache to Python. Code here only converts arguments and results and releases
// the GIL; the work belongs in csrc/cache. python/feedline/_cache.pyi gives the types.
#include <pybind11/stl.h>

#include <cstring>
#include <deque>

#include "batch/python.h"
#include "bindings/diversion.h"
#include "bindings/os_error.h"
#include "cache/stamp.h"
#include "cache/store.h"

namespace feedline {
namespace {

// Below this, a copy is quicker than getting the GIL back from another thread.
constexpr size_t kCopiedWithGilBytes = 64 << 10;

Key key_of(const py::bytes& digest) {
  std::string_view bytes = digest;
  Key key;
  if (bytes.size() != sizeof key) throw py::value_error("a key has 16 bytes");
  std::memcpy(key.data(), bytes.data(), sizeof key);
  return key;
}

// Holds the contiguous buffer of a Python object.
class Bytes {
 public:
  explicit Bytes(py::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) < 0) throw py::error_already_set();
  }
  Bytes(const Bytes&) = delete;
  ~Bytes() { PyBuffer_Release(&view_); }

  std::string_view view() const {
    return {static_cast<const char*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_;
};

py::object find(const Store& store, const py::bytes& key) {
  std::optional<std::string_view> value = store.find(key_of(key));
  if (!value) return py::none();
  Py_ssize_t start = value->data() - store.memory().data();
  py::int_ first(start), last(start + static_cast<Py_ssize_t>(value->size()));
  return checked([&] { return PySlice_New(first.ptr(), last.ptr(), nullptr); });
}

bool insert(Store& store, const py::bytes& digest, const py::sequence& objects) {
  Key key = key_of(digest);
  std::deque<Bytes> held;
  std::vector<std::string_view> parts;
  size_t size = 0;
  for (py::handle object : objects) {
    size += parts.emplace_back(held.emplace_back(object).view()).size();
  }
  if (size < kCopiedWithGilBytes) return store.insert(key, parts);
  bool stored = false;
  without_gil([&] { stored = store.insert(key, parts); });
  return stored;
}

py::object stamp(py::handle file) {
  bool is_open = PyLong_Check(file.ptr());
  int fd = is_open ? file.cast<int>() : AT_FDCWD;
  py::object encoded;
  if (!is_open && !PyUnicode_FSConverter(file.ptr(), &encoded.ptr())) throw py::error_already_set();
  const char* path = is_open ? "" : PyBytes_AS_STRING(encoded.ptr());
  std::optional<Stamp> found;
  without_gil([&] { found = stamp_of(fd, path); });
  if (!found) return py::none();
  return py::make_tuple(py::bytes(reinterpret_cast<const char*>(&*found), sizeof(Stamp)),
                        found->settled());
}

}  // namespace
}  // namespace feedline

PYBIND11_MODULE(_cache, module) {
  using namespace feedline;

  translate_system_errors();

  module.def("stamp", stamp);
  module.def("divert", Diversions::add);

  py::class_<Store>(module, "Store", py::buffer_protocol())
      .def(py::init<int, uint64_t>())
      .def_buffer([](const Store& store) {
        std::string_view memory = store.memory();
        return py::buffer_info(reinterpret_cast<const uint8_t*>(memory.data()),
                               static_cast<py::ssize_t>(memory.size()));
      })
      .def("find", find)
      .def("insert", insert)
      .def("link",
           [](Store& store, const py::bytes& key, const py::bytes& existing) {
             return store.link(key_of(key), key_of(existing));
           })
      .def_static("cost", Store::cost)
      .def("allow", &Store::allow)
      .def("enrol", &Store::enrol)
      .def("is_first_to_tell", &Store::is_first_to_tell)
      .def("open_account", &Store::open_account)
      .def("close_account", [](Store& store, size_t number) { store.account(number).open = false; })
      .def("count",
           [](Store& store, size_t number, bool hit) {
             Account& account = store.account(number);
             (hit ? account.hits : account.misses).fetch_add(1, std::memory_order_relaxed);
           })
      .def("counts",
           [](Store& store, size_t number) {
             Account& account = store.account(number);
             return std::pair<uint64_t, uint64_t>(account.hits, account.misses);
           })
      .def_property_readonly("allowance", &Store::allowance)
      .def_property_readonly("capacity", &Store::capacity)
      .def_property_readonly("used", &Store::used)
      .def_property_readonly("entries", &Store::entries)
      .def_property_readonly("fd", &Store::fd);
}
