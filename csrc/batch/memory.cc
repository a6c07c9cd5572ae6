#include "batch/memory.h"

#include <algorithm>
#include <cstring>

namespace feedline {
namespace {

// A zeroed array above this size stays out of the lane. calloc() backs only the pages that get
// written, whereas a lane would reserve them all.
constexpr size_t kLazyZerosBytes = size_t{1} << 30;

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
  return data ? fill_with_zeros(data, size) : sources_of(context).blocks.allocate(size, true);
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

// The table of functions that numpy calls. Every array holds the capsule around it, so the sources
// outlive all arrays.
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
  if (PyObject* base = PyArray_BASE(array)) {  // a view will do if it covers all of its base
    if (Py_REFCNT(base) != 1 || !PyArray_CheckExact(base)) return false;
    owner = as_array(base);
  }
  return PyArray_CHKFLAGS(owner, NPY_ARRAY_OWNDATA) && PyArray_HANDLER(owner) == handler_.ptr() &&
         PyArray_DATA(owner) == PyArray_DATA(array) &&
         PyArray_NBYTES(owner) == PyArray_NBYTES(array);
}

std::shared_ptr<void> Memory::share(py::handle owner) {
  PyObject* capsule = PyArray_Check(owner.ptr()) ? PyArray_HANDLER(as_array(owner)) : nullptr;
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

}  // namespace feedline
