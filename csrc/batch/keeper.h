// Keeps an array's memory alive without the array, and so without the GIL.
#pragma once

#include <memory>

#include "batch/memory.h"

namespace feedline {

// A keeper is a share in the memory behind an array. It holds no Python object, so any thread may
// drop it.
using Keeper = std::shared_ptr<void>;
inline constexpr char kKeeperName[] = "feedline keeper";

// Makes `view` hold `keeper`, so that the view's memory lasts as long as the view does.
inline void attach(py::handle view, Keeper keeper) {
  py::capsule owner(new Keeper(std::move(keeper)), kKeeperName, [](PyObject* capsule) {
    delete static_cast<Keeper*>(PyCapsule_GetPointer(capsule, kKeeperName));
  });
  PyArray_SetBaseObject(as_array(view), owner.release().ptr());
}

// Returns a keeper for an array that had one attached, or that a Memory with no writer built.
// Raises ValueError for any other array.
inline Keeper keep_alive(py::handle array) {
  PyObject* owner = array.ptr();
  while (PyArray_Check(owner) && PyArray_BASE(as_array(owner)))
    owner = PyArray_BASE(as_array(owner));
  if (PyCapsule_IsValid(owner, kKeeperName)) {
    return *static_cast<Keeper*>(PyCapsule_GetPointer(owner, kKeeperName));
  }
  return Memory::share(owner);
}

}  // namespace feedline
