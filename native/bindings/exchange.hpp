// Reading and creating torch tensors without libtorch, whatever torch's version.
#pragma once

#include "bindings/array.hpp"

namespace relive {

// torch's own table, or a stand-in with the two functions that we call where it has none.
// A borrowed shape and strides last only until Python code runs or the next tensor is borrowed.
const DLPackExchangeAPI* find_exchange();

// Null if torch has none, or we do not know it.
nb::handle torch_dtype(Type type);

}  // namespace relive
