// What the data's caches may use of the host's memory, and names that are not UTF-8.
#include "core/base/memory_limit.h"
#include "data/files/utf8.h"
#include "tests/data/sample_files.h"

namespace halftone::test {
namespace {

TEST_CASE("R12: the tightest control group above a process limits its memory", "[data]") {
  const samples::Scratch root;
  root.write("job/memory.max", samples::text("1000\n"));
  root.write("job/memory.current", samples::text("700\n"));
  root.write("job/memory.stat", samples::text("anon 400\ninactive_file 100\nactive_file 200\n"));
  root.write("job/step/memory.max", samples::text("max\n"));
  const detail::MemoryAllowance unified = detail::cgroup_memory("0::/job/step\n", root.path());
  CHECK((unified.total == 1000 && unified.free == 600));

  root.write("memory/slurm/memory.limit_in_bytes", samples::text("500\n"));
  CHECK(detail::cgroup_memory("3:cpu,cpuacct:/other\n2:memory:/slurm\n", root.path()).total == 500);
  CHECK(detail::cgroup_memory("0::/elsewhere\n", root.path()).total == INT64_MAX);
}

TEST_CASE("R13: any bytes are stored as UTF-8, and come back", "[data]") {
  // Latin-1, an overlong form, a surrogate, a cut character, and a character from the range of the escapes.
  for (const std::string bytes : {"caf\xE9", "\xC0\xAF", "\xED\xA0\x80", "\xE2\x82", "\xEE\xBF\xA9"}) {
    CHECK(detail::is_utf8(bytes) == (bytes == "\xEE\xBF\xA9"));
    CHECK(detail::is_utf8(detail::escape_bytes(bytes)));
    CHECK(detail::unescape_bytes(detail::escape_bytes(bytes)) == bytes);
  }
  CHECK(detail::escape_bytes("caf\xC3\xA9 \xF0\x9F\x8C\xB9") == "caf\xC3\xA9 \xF0\x9F\x8C\xB9");
  CHECK(detail::as_utf8("caf\xE9!") == "caf\xEF\xBF\xBD!");
}

}  // namespace
}  // namespace halftone::test
