// Sends the calls of another extension's function to a handler of ours.
#pragma once

#include <array>
#include <utility>

#include "batch/python.h"

namespace feedline {

// Replacing a module's attribute would miss every name that was bound earlier, as by
// `from cv2 import imread`. This changes the function object itself, which keeps its identity, name
// and pickle: it points the object to a copy of its definition that has another C function.
class Diversions {
 public:
  // From now on, a call of `function` gives `handler(original, args, kwargs)`. Returns false if it
  // is not a C function that takes keywords, or if too many have been diverted.
  static bool add(py::handle function, py::handle handler) {
    static const auto kEntries = entries(std::make_index_sequence<kMost>());
    if (!PyCFunction_CheckExact(function.ptr())) return false;
    auto* object = reinterpret_cast<PyCFunctionObject*>(function.ptr());
    if (object->m_ml->ml_flags != (METH_VARARGS | METH_KEYWORDS)) return false;
    for (size_t number = 0; number < kMost; ++number) {
      Diversion& each = all_[number];
      if (object->m_ml == &each.definition) return true;
      if (each.handler) continue;
      each.original = PyCFunction_NewEx(object->m_ml, object->m_self, object->m_module);
      if (!each.original) throw py::error_already_set();
      each.handler = handler.inc_ref().ptr();
      each.definition = *object->m_ml;
      each.definition.ml_meth =
          reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kEntries[number]));
      object->m_ml = &each.definition;
      return true;
    }
    return false;
  }

 private:
  static constexpr size_t kMost = 8;

  struct Diversion {
    PyMethodDef definition;
    PyObject *original, *handler;  // never released
  };

  // A C function is not told which object was called, so each diversion needs one of its own.
  template <size_t number>
  static PyObject* enter(PyObject*, PyObject* args, PyObject* kwargs) {
    const Diversion& each = all_[number];
    return PyObject_CallFunctionObjArgs(each.handler, each.original, args,
                                        kwargs ? kwargs : Py_None, nullptr);
  }

  template <size_t... numbers>
  static constexpr std::array<PyCFunctionWithKeywords, kMost> entries(
      std::index_sequence<numbers...>) {
    return {enter<numbers>...};
  }

  static inline Diversion all_[kMost];
};

}  // namespace feedline
