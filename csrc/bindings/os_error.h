// Lets an extension's failed system calls reach Python as OSError, with their errno.
#pragma once

#include <pybind11/pybind11.h>

#include <cerrno>
#include <system_error>

namespace feedline {

inline void translate_system_errors() {
  pybind11::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::system_error& error) {
      errno = error.code().value();
      PyErr_SetFromErrno(PyExc_OSError);
    }
  });
}

}  // namespace feedline
