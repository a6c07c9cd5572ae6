// Turns a batch's arrays into Paddle tensors without copying them.
#pragma once

#include "batch/keeper.h"

namespace feedline {

// Makes Paddle's DenseTensors over a batch's arrays, and keeps each array's memory until the last
// tensor that shares it has gone, on whichever thread that happens.
//
// A plain DLPack import is not enough. Paddle files each import's deleter in one table, by data
// address, and calls it under a mutex that is not recursive. If the user calls from_dlpack on a
// batch, the new tensor has the same address, so it overwrites our entry and the batch leaks. If
// that tensor outlives the batch, its deleter runs ours and deadlocks. Paddle's only other
// zero-copy import takes the GIL to free its memory.
//
// So right after each import the lender takes the entry out of that table, and puts the tensor's
// storage under a shared_ptr that also owns the memory. For that it must know where a DenseTensor
// holds its storage, and how the storage is laid out. The constructor finds and checks both on a
// probe tensor. If the check fails, tensors stay plain DLPack imports.
class Lender {
 public:
  // `clear` makes a DenseTensor let go of its storage. `type_codes` maps dtypes to DLPack's codes.
  Lender(py::object from_dlpack, py::handle clear, py::dict type_codes);

  // Returns a DenseTensor for each array. If any item is not an array whose dtype has a code, it
  // lends nothing and returns None.
  py::object lend(const py::list& arrays) const;

  // Whether the probe succeeded, so that lent tensors are taken out of Paddle's table.
  bool owns_storage() const { return holder_word_ != 0; }

 private:
  py::object lend_one(py::handle array, uint8_t type_code) const;
  py::object import(py::handle array, uint8_t type_code, Keeper keeper) const;

  py::object from_dlpack_;
  py::dict type_codes_;
  size_t holder_word_ = 0;  // where in a DenseTensor its storage's shared_ptr lies; 0 if unknown
};

}  // namespace feedline
