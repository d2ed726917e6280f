// Compiling generated kernels with NVRTC, and keeping them in memory and on disk.
#pragma once

#include <filesystem>
#include <string>

namespace halftone::detail::fusion {

/// The cubin of device_library() and `source`, for a compute capability such as 90. Needs no GPU, but a CUDA build.
/// Throws with the compiler's messages.
std::string compile(const std::string& source, int capability);
/// As "major.minor".
std::string compiler_version();

/// The same cubin, from a file in `folder` if an intact one is there, and otherwise compiled and then saved there. A
/// file holds a CRC-32, all that the cubin was made from, and the cubin. A file that is damaged, or that belongs to
/// another source with the same hash, is replaced. A folder that cannot be written only costs time. Of the
/// processes of a machine that want it at once, one compiles it.
std::string cached_cubin(const std::filesystem::path& folder, const std::string& source, int capability);

}  // namespace halftone::detail::fusion
