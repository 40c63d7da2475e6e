// Reading and creating torch tensors without libtorch, whatever torch's version.
#pragma once

#include "dlpack.hpp"

namespace relive {

// torch's own table, or a stand-in with the same `borrow` and `import_managed` where it has none.
// A borrowed shape and strides last only until Python code runs or the next tensor is borrowed.
const dlpack::Exchange* find_exchange();

}  // namespace relive
