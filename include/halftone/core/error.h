#pragma once

#include <stdexcept>

namespace halftone {

/// Everything that Halftone throws. The message starts with the op or the file at fault.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An allocation failed. The process stays usable: free something, or retry with a smaller batch.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace halftone
