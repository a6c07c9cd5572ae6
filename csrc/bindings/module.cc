#define FEEDLINE_DEFINES_NUMPY_API
#include <cstring>
#include <system_error>

#include "python.h"

PYBIND11_MODULE(_core, module) {
  using namespace feedline;
  if (_import_array() < 0) throw py::error_already_set();

  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::system_error& error) {
      errno = error.code().value();
      PyErr_SetFromErrno(PyExc_OSError);
    }
  });

  bind_memory(module);
  bind_channel(module);
  bind_dlpack(module);
  bind_fetch(module);
  bind_flatten(module);
  bind_pack(module);
  bind_search(module);
}
