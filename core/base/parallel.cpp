#include "core/base/parallel.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <vector>

namespace halftone::detail {

int thread_count() { return omp_get_max_threads(); }

void parallel_for(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& body) {
  if (count <= 0) return;
  const std::int64_t parts = std::min<std::int64_t>(thread_count(), count / std::max<std::int64_t>(grain, 1));
  if (parts <= 1 || omp_in_parallel() != 0) {
    body(0, count);
    return;
  }
  std::vector<std::exception_ptr> errors(parts);
#pragma omp parallel for schedule(static, 1)
  for (std::int64_t part = 0; part < parts; ++part) {
    try {
      body(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
      errors[part] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace halftone::detail
