#include "memory.h"

#include <pybind11/stl.h>

#include <cstring>

#include "../copy.h"
#include "../lane.h"

namespace feedline {
namespace {

constexpr size_t kCopyWithoutGilBytes = 128 << 10;

// Above this, zeros come from the kernel, which only backs the pages that get written.
constexpr size_t kLazyZerosBytes = size_t{1} << 30;

using Keeper = std::shared_ptr<void>;
constexpr char kKeeperName[] = "feedline keeper";

Sources& sources_of(void* context) { return *static_cast<Sources*>(context); }

void* allocate_shared(Sources& sources, size_t size) {
  return sources.writer && size >= kSharedArrayBytes ? sources.writer->allocate(size) : nullptr;
}

void* on_malloc(void* context, size_t size) {
  void* data = allocate_shared(sources_of(context), size);
  return data ? data : sources_of(context).blocks.allocate(size, false);
}

void* on_calloc(void* context, size_t count, size_t item_size) {
  size_t size = count * item_size;
  void* data = size > kLazyZerosBytes ? nullptr : allocate_shared(sources_of(context), size);
  return data ? std::memset(data, 0, size) : sources_of(context).blocks.allocate(size, true);
}

void on_free(void* context, void* data, size_t) {
  Sources& sources = sources_of(context);
  if (data && !(sources.writer && sources.writer->free(data))) sources.blocks.free(data);
}

void* on_realloc(void* context, void* old, size_t size) {
  void* data = on_malloc(context, size);
  if (!data || !old) return data;
  LaneWriter* writer = sources_of(context).writer.get();
  size_t shared_size = writer ? writer->size_of(old) : 0;
  std::memcpy(data, old, std::min(size, shared_size ? shared_size : PrivateBlocks::size_of(old)));
  on_free(context, old, 0);
  return data;
}

// Every array holds the capsule around this, so the sources outlive them all.
struct Handler : PyDataMem_Handler {
  std::shared_ptr<Sources> sources;
};

}  // namespace

Memory::Memory(std::shared_ptr<LaneWriter> writer, size_t spare_blocks)
    : sources_(new Sources{std::move(writer), PrivateBlocks(spare_blocks)}) {
  PyDataMem_Handler* handler = new Handler{
      {"feedline", 1, {sources_.get(), on_malloc, on_calloc, on_realloc, on_free}}, sources_};
  handler_ = py::capsule(handler, "mem_handler", [](PyObject* capsule) {
    void* pointer = PyCapsule_GetPointer(capsule, "mem_handler");
    delete static_cast<Handler*>(static_cast<PyDataMem_Handler*>(pointer));
  });
}

py::object Memory::activate() const {
  return checked([&] { return PyDataMem_SetHandler(handler_.ptr()); });
}

void Memory::restore(py::handle previous) {
  checked([&] { return PyDataMem_SetHandler(previous.ptr()); });
}

py::object Memory::empty(PyArray_Descr* dtype, int ndim, const npy_intp* shape) const {
  struct Active {
    py::object previous;
    ~Active() { Py_XDECREF(PyDataMem_SetHandler(previous.ptr())); }
  } active{activate()};
  PyArray_Descr* stolen = as_dtype(native(dtype).release());
  return checked([&] { return PyArray_Empty(ndim, shape, stolen, 0); });
}

bool Memory::is_exclusive(py::handle object) const {
  PyArrayObject* array = as_array(object);
  if (Py_REFCNT(array) != 1 || !PyArray_CheckExact(array) || !PyArray_ISCARRAY(array)) return false;
  PyArrayObject* owner = array;
  if (PyObject* base = PyArray_BASE(array)) {  // a reshaped array is as good as its base
    if (Py_REFCNT(base) != 1 || !PyArray_CheckExact(base)) return false;
    owner = as_array(base);
  }
  return PyArray_CHKFLAGS(owner, NPY_ARRAY_OWNDATA) && PyArray_HANDLER(owner) == handler_.ptr() &&
         PyArray_DATA(owner) == PyArray_DATA(array) &&
         PyArray_NBYTES(owner) == PyArray_NBYTES(array);
}

py::object native(PyArray_Descr* dtype) {
  if (PyArray_ISNBO(dtype->byteorder)) return borrow(reinterpret_cast<PyObject*>(dtype));
  return checked([&] { return PyArray_DescrNewByteorder(dtype, NPY_NATIVE); });
}

py::object view_of(char* data, PyArray_Descr* dtype, int ndim, const npy_intp* shape) {
  Py_INCREF(dtype);
  return checked([&] {
    return PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, nullptr, data, NPY_ARRAY_CARRAY,
                                nullptr);
  });
}

void attach(py::handle view, std::shared_ptr<void> keeper) {
  py::capsule owner(new Keeper(std::move(keeper)), kKeeperName, [](PyObject* capsule) {
    delete static_cast<Keeper*>(PyCapsule_GetPointer(capsule, kKeeperName));
  });
  PyArray_SetBaseObject(as_array(view), owner.release().ptr());
}

std::shared_ptr<void> keep_alive(py::handle array) {
  PyObject* owner = array.ptr();
  while (PyArray_Check(owner) && PyArray_BASE(as_array(owner)))
    owner = PyArray_BASE(as_array(owner));
  if (PyCapsule_IsValid(owner, kKeeperName)) {
    return *static_cast<Keeper*>(PyCapsule_GetPointer(owner, kKeeperName));
  }
  PyObject* capsule = PyArray_Check(owner) ? PyArray_HANDLER(as_array(owner)) : nullptr;
  auto* handler = static_cast<PyDataMem_Handler*>(
      capsule ? PyCapsule_GetPointer(capsule, "mem_handler") : nullptr);
  if (!handler || handler->allocator.free != on_free || sources_of(handler->allocator.ctx).writer) {
    throw py::value_error("the array is not from a batch");
  }
  void* data = PyArray_DATA(as_array(owner));
  PrivateBlocks::share(data);
  return {data, [sources = static_cast<Handler*>(handler)->sources](void* block) {
            sources->blocks.free(block);
          }};
}

void copy_values(char* to, PyArray_Descr* dtype, py::handle from, size_t whole_bytes) {
  PyArrayObject* source = as_array(from);
  auto bytes = static_cast<size_t>(PyArray_NBYTES(source));
  if (bytes == 0) return;
  if (!PyArray_IS_C_CONTIGUOUS(source) || PyArray_ISBYTESWAPPED(source)) {
    py::object target = view_of(to, dtype, PyArray_NDIM(source), PyArray_DIMS(source));
    if (enter_python([&] { return PyArray_CopyInto(as_array(target), source); }) < 0) {
      throw py::error_already_set();
    }
    return;
  }
  auto copy = [&, data = PyArray_BYTES(source)] { copy_piece(to, data, bytes, whole_bytes); };
  bytes < kCopyWithoutGilBytes ? copy() : without_gil(copy);
}

void bind_memory(py::module_& module) {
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

  py::class_<Memory>(module, "Memory")
      .def(py::init<std::shared_ptr<LaneWriter>, size_t>(), py::arg("writer") = py::none(),
           py::arg("spare_blocks") = 0)
      .def("zero_a_spare",
           [](Memory& memory) { without_gil([&] { memory.blocks().zero_a_spare(); }); })
      .def("stop_keeping", [](Memory& memory) { memory.blocks().stop_keeping(); })
      .def("activate", &Memory::activate)
      .def_static("restore", &Memory::restore);

  module.def("detach_inherited_blocks", [] { Forks::instance().detach(); });

  // A Python that was built on an old glibc, as conda-forge's is, has neither of these calls.
  module.def("memory_file", [](const char* name) {
    Descriptor file = memory_file(name);
    if (file.get() < 0) throw_errno("memfd_create");
    return file.release();
  });
  module.def("seal", [](int fd) {
    if (!seal(fd)) throw_errno("fcntl");
  });
}

}  // namespace feedline
