// In the generated code, instruction n's values are the array vn, indexed by [row u][pass p][element e]. A value that
// is the same along the columns has one entry for each row. Rows and columns past the end are replaced by the first,
// so loads need no guard, and only stores and reductions test has_row and has_column.
#include "core/fusion/cuda_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/check.h"
#include "core/fusion/device_text.h"

namespace halftone::detail::fusion {
namespace {

std::string_view expression_of(Function function) {
#define HT_TEXT(name, ...) #__VA_ARGS__,
  static constexpr const char* kArithmetic[] = {HT_ARITHMETIC_FUNCTIONS(HT_TEXT)};
  static constexpr const char* kTranscendental[] = {HT_TRANSCENDENTAL_FUNCTIONS(HT_TEXT)};
#undef HT_TEXT
  const auto* arithmetic = std::get_if<Arithmetic>(&function);
  return arithmetic != nullptr ? kArithmetic[static_cast<int>(*arithmetic)]
                               : kTranscendental[static_cast<int>(std::get<Transcendental>(function))];
}

const char* stored_type(DType dtype) {
  switch (dtype) {
    case DType::Float32: return "float";
    case DType::Float16: return "Float16";
    case DType::BFloat16: return "BFloat16";
    case DType::Int64: return "int64_t";
    case DType::Int32: return "int";
    case DType::UInt8:
    case DType::Bool: break;
  }
  return "unsigned char";
}

const char* held_type(const Instruction& each) { return each.is_integer() ? "int64_t" : "float"; }

/// Small whole numbers are compiled in, since expressions such as Pow's choose a formula by them.
bool is_literal(const Instruction& constant) {
  const double value = constant.is_integer() ? static_cast<double>(constant.bits) : constant.number();
  return std::abs(value) <= 8 && value == std::trunc(value) && !(value == 0 && std::signbit(value));
}

struct Body {
  std::string text;
  int64_t shared_bytes = 0;
};

class BodyWriter {
 public:
  BodyWriter(const Program& program, const Schedule& schedule)
      : program_(program), schedule_(schedule), variation_(program.variation()), operands_(program.operands()) {}

  /// Appends the constants that the body takes as arguments, after its pointers.
  Body write(std::vector<int64_t>& constants) {
    begin(constants);
    // All large loads come first, to be in flight together. Only those can be of memory that the program stores to.
    const auto is_large_load = [&](const Instruction& each) {
      return each.opcode == Opcode::Load && each.view.dims() == program_.all_dims();
    };
    for (int number = 0; number < std::ssize(program_.instructions); ++number) {
      if (is_large_load(program_.instructions[number])) evaluate(number);
    }
    for (int number = 0; number < std::ssize(program_.instructions); ++number) {
      if (!is_large_load(program_.instructions[number])) evaluate(number);
      for (const Store& store : program_.stores) {
        if (store.value == number && !schedule_.splits(program_.instructions[number])) write_store(store);
      }
    }
    line("}}");
    for (const Store& store : program_.stores) {
      if (schedule_.splits(program_.instructions[store.value])) store_partials(store);
    }
    return std::move(body_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(body_.text), format, std::forward<Args>(args)...);
    body_.text += '\n';
  }

  int held() const { return schedule_.passes * schedule_.width; }
  int64_t rows_per_round() const { return schedule_.parts * schedule_.teams() * schedule_.depth; }
  bool loops() const { return rows_per_round() < program_.points(schedule_.rows); }
  bool varies_by_column(Dims dims) const { return (dims & schedule_.columns) != 0; }
  int values_per_row(int number) const { return varies_by_column(variation_[number]) ? held() : 1; }
  std::size_t operand_of(const View& view) const { return std::ranges::find(operands_, &view) - operands_.begin(); }

  /// For row u and the thread's column i.
  std::string value_of(int number) const {
    if (program_.instructions[number].opcode == Opcode::Constant) return fmt::format("v{}", number);
    return values_per_row(number) == 1 ? fmt::format("v{}[u]", number) : fmt::format("v{}[u * {} + i]", number, held());
  }

  /// The offset of the point that is `index`-th among those of `dims`.
  std::string offset(const Shape& strides, Dims dims, std::string_view index) const {
    std::string sum;
    const int64_t all = program_.points(dims);
    int64_t inner = 1;
    for (std::size_t dim = 0; dim < strides.size(); ++dim) {
      if (!has(dims, dim)) continue;
      const int64_t stride = strides[dim];
      int64_t size = program_.sizes[dim];
      while (has(dims, dim + 1) && strides[dim + 1] == stride * size) size *= program_.sizes[++dim];
      if (stride != 0) {
        sum += fmt::format(" + Index({}{}{}) * {}", index, inner > 1 ? fmt::format(" / {}", inner) : "",
                           inner * size < all ? fmt::format(" % {}", size) : "", stride);
      }
      inner *= size;
    }
    return sum;
  }

  std::string offset(const Shape& strides, std::string_view row, std::string_view column) const {
    return "Index(0)" + offset(strides, schedule_.batch, "batch") + offset(strides, schedule_.rows, row) +
           offset(strides, schedule_.columns, column);
  }

  void begin(std::vector<int64_t>& constants) {
    const auto extent = [](const View* view) { return (view->region.end - view->region.begin) / size_of(view->dtype); };
    const bool is_large = program_.points() > INT32_MAX ||
                          std::ranges::any_of(operands_, [&](const View* view) { return extent(view) > INT32_MAX; });
    line("using Index = {};", is_large ? "std::uint64_t" : "unsigned");
    for (std::size_t index = 0; index < operands_.size(); ++index) {
      line("auto* const p{0} = static_cast<{1}*>(arguments[{0}]);", index, stored_type(operands_[index]->dtype));
    }
    for (int number = 0; number < std::ssize(program_.instructions); ++number) {
      const Instruction& each = program_.instructions[number];
      if (schedule_.splits(each)) {
        const int count = varies_by_column(each.reduced) ? 1 : held();
        line("{} total{}[{}];", total_type(each), number, count);
        line("EACH(i, {}) total{}[i] = {};", count, number, identity(each));
      } else if (each.opcode == Opcode::Constant && is_literal(each)) {
        line("const {} v{} = {};", held_type(each), number, each.is_integer() ? each.bits : std::lround(each.number()));
      } else if (each.opcode == Opcode::Constant) {
        line("const {} v{} = {}(reinterpret_cast<int64_t>(arguments[{}]));", held_type(each), number,
             each.is_integer() ? "" : "__uint_as_float", operands_.size() + constants.size());
        constants.push_back(each.bits);
      }
    }
    const Schedule& s = schedule_;
    const int64_t columns = program_.points(s.columns);
    const int64_t rows = program_.points(s.rows);
    const int64_t rows_per_block = int64_t{s.teams()} * s.depth;
    line("const Index lane = threadIdx.x % {0}, team = threadIdx.x / {0};", s.lanes);
    line("const Index tile = block % {0}, part = block / {0} % {1}, batch = block / {2};", s.tiles, s.parts,
         s.tiles * s.parts);
    line("Index column[{0}]; bool has_column[{0}];", s.passes);
    line("EACH(p, {0}) {{ column[p] = ((tile * {0} + p) * {1} + lane) * {2};", s.passes, s.lanes, s.width);
    line("  has_column[p] = {}; if (!has_column[p]) column[p] = 0; }}",
         columns == s.tiles * s.lanes * held() ? "true" : fmt::format("column[p] < {}", columns));
    if (!loops()) {
      line("{{ const Index first = part * {};", rows_per_block);
    } else {
      line("#pragma unroll 1\nfor (Index first = part * {}; first < {}; first += {}) {{", rows_per_block, rows,
           rows_per_round());
    }
    line("Index row[{0}]; bool has_row[{0}];", s.depth);
    line("EACH(u, {}) {{ row[u] = first + {};", s.depth,
         s.has_adjacent_rows ? fmt::format("team * {}", s.depth) : fmt::format("u * {} + team", s.teams()));
    line("  has_row[u] = {} && {}; if (!has_row[u]) row[u] = 0;{} }}",
         rows % rows_per_block == 0 ? "true" : fmt::format("row[u] < {}", rows),
         kThreads % s.lanes == 0 ? "true" : fmt::format("team < {}", s.teams()),
         s.has_adjacent_rows ? " row[u] += u;" : "");
  }

  /// The most elements along `dim`, up to `limit`, that are adjacent and aligned wherever a thread starts.
  int vector_width(const View& view, std::size_t dim, int limit) const {
    if (limit == 1 || view.strides[dim] != 1) return 1;
    int64_t multiples = view.region.begin / size_of(view.dtype) | 16 / size_of(view.dtype) | limit;
    for (std::size_t other = 0; other < view.strides.size(); ++other)
      multiples |= other == dim ? 0 : view.strides[other];
    return static_cast<int>(multiples & -multiples);
  }

  /// Loops that reach each vector of a view once. In their body, u, p and e are the vector's first row, pass and
  /// element.
  struct Access {
    std::string loops;
    std::string offset;
    std::string position;  ///< In a thread's array.
    int width = 1;
    int step = 1;
  };

  Access access_to(const View& view) const {
    const Schedule& s = schedule_;
    const bool by_column = varies_by_column(view.dims());
    const int per_row = by_column ? held() : 1;
    const auto first_row_dim = static_cast<std::size_t>(std::countr_zero(s.rows));
    const int across = by_column ? vector_width(view, 0, s.width) : 1;
    const int down = s.has_adjacent_rows && across == 1 ? vector_width(view, first_row_dim, s.depth) : 1;
    Access access{{},
                  offset(view.strides, s.has_adjacent_rows ? "row[0]" : "row[u]", "column[p]"),
                  {},
                  across * down,
                  down > 1 ? per_row : 1};
    access.loops = fmt::format("EACH_BY(u, {}, {}) EACH(p, {}) EACH_BY(e, {}, {})", s.depth, down,
                               by_column ? s.passes : 1, by_column ? s.width : 1, across);
    if (s.has_adjacent_rows) access.offset += fmt::format(" + Index(u) * {}", view.strides[first_row_dim]);
    if (s.width > 1) access.offset += fmt::format(" + Index(e) * {}", view.strides[0]);
    access.position = fmt::format("u * {} + p * {} + e", per_row, s.width);
    return access;
  }

  void evaluate(int number) {
    const Instruction& each = program_.instructions[number];
    const int count = schedule_.depth * values_per_row(number);
    const std::string loops = fmt::format("EACH(u, {}) EACH(i, {})", schedule_.depth, values_per_row(number));
    if (each.opcode != Opcode::Constant && !schedule_.splits(each)) line("{} v{}[{}];", held_type(each), number, count);
    switch (each.opcode) {
      case Opcode::Constant: return;
      case Opcode::Load: {
        const Access access = access_to(each.view);
        const bool is_stored =
            std::ranges::any_of(program_.stores, [&](auto& store) { return store.view == each.view; });
        return line("{} load<{}, {}, {}>(p{} + ({}), v{} + {});", access.loops, access.width, access.step,
                    is_stored ? "false" : "!kMayStartEarly", operand_of(each.view), access.offset, number,
                    access.position);
      }
      case Opcode::Random: {
        // A vector is aligned and at most 8 long, so one draw of 128 bits serves all of it.
        const Access access = access_to(each.view);
        line("{} {{ const Index at = {};", access.loops, access.offset);
        line("  const RandomBits bits = philox(v{}[0], v{}[0], at / 8);", each.inputs[0], each.inputs[1]);
        return line("  EACH(k, {0}) v{1}[{2} + k * {3}] = bits.half_word(at % 8 / {0} * {0} + k); }}", access.width,
                    number, access.position, access.step);
      }
      case Opcode::Convert:
        line("{} {} = {};", loops, value_of(number), converted(value_of(each.inputs[0]), each.dtype));
        if (is_half(each.dtype)) line("round_all<{}, {}>(v{});", stored_type(each.dtype), count, number);
        return;
      case Opcode::Apply: {
        const auto operand = [&](int which) { return value_of(each.inputs[each.inputs[which] < 0 ? 0 : which]); };
        return line("{} {{ const {} a = {}, b = {}, c = {}; {} = {}; }}", loops, held_type(each), operand(0),
                    operand(1), operand(2), value_of(number), expression_of(each.function));
      }
      case Opcode::Reduce: return schedule_.splits(each) ? accumulate(number) : reduce_rows(number);
    }
  }

  static std::string converted(const std::string& value, DType dtype) {
    if (dtype == DType::Bool) return value + " != 0";
    if (is_floating(dtype)) return fmt::format("static_cast<float>({})", value);
    return fmt::format("static_cast<{}>(static_cast<int64_t>({}))", stored_type(dtype), value);
  }

  const char* total_type(const Instruction& each) const {
    const bool is_exact = each.reducer == Reducer::Sum && program_.points() <= kMostExactPoints;
    return !each.is_integer() && is_exact ? "double" : held_type(each);
  }

  static const char* identity(const Instruction& each) {
    switch (each.reducer) {
      case Reducer::Sum: break;
      case Reducer::Max: return each.is_integer() ? "(-0x7FFFFFFFFFFFFFFF - 1)" : "-infinity()";
      case Reducer::Min: return each.is_integer() ? "0x7FFFFFFFFFFFFFFF" : "infinity()";
    }
    return "0";
  }

  std::string combiner(const Instruction& each) const {
    const char* result = "a + b";
    switch (each.reducer) {
      case Reducer::Sum: break;
      case Reducer::Max: result = "largest(a, b)"; break;
      case Reducer::Min: result = "smallest(a, b)"; break;
    }
    return fmt::format("[]({0} a, {0} b) {{ return {1}; }}", total_type(each), result);
  }

  void need_shared_words(int64_t count, const Instruction& each) {
    body_.shared_bytes = std::max(body_.shared_bytes, count * (std::string_view(total_type(each)) == "float" ? 4 : 8));
  }

  void reduce_rows(int number) {
    const Instruction& each = program_.instructions[number];
    line("EACH(u, {}) {{ const auto combine = {}; {} total = {};", schedule_.depth, combiner(each), total_type(each),
         identity(each));
    line("  EACH(i, {}) if (has_column[i / {}]) total = combine(total, {});", held(), schedule_.width,
         value_of(each.inputs[0]));
    line("  v{}[u] = reduce_team<{}>(total, shared, combine); }}", number, schedule_.lanes);
    if (schedule_.lanes > 32) need_shared_words(kThreads / 32, each);
  }

  void accumulate(int number) {
    const Instruction& each = program_.instructions[number];
    const bool is_scalar = varies_by_column(each.reduced);
    const std::string total = fmt::format("total{}[{}]", number, is_scalar ? "0" : "i");
    line("{{ const auto combine = {};", combiner(each));
    line("  EACH(u, {0}) EACH(i, {1}) if (has_row[u] && {2}) {3} = combine({3}, {4}); }}", schedule_.depth, held(),
         is_scalar ? fmt::format("has_column[i / {}]", schedule_.width) : "true", total, value_of(each.inputs[0]));
  }

  void store_partials(const Store& store) {
    const Instruction& each = program_.instructions[store.value];
    const Schedule& s = schedule_;
    const int64_t results = program_.points(~each.reduced);
    const std::size_t operand = operand_of(store.view);
    const std::string part = (each.reduced & s.batch) != 0 ? fmt::format("(batch * {} + part)", s.parts) : "part";
    if (varies_by_column(each.reduced)) {
      line("{{ const auto result = reduce_team<{}>(total{}[0], shared, {});", kThreads, store.value, combiner(each));
      line("  if (threadIdx.x == 0) p{}[({} * {} + tile) * {} + {}] = result; }}", operand, part, s.tiles, results,
           offset(store.view.strides, "0", "0"));
      return need_shared_words(kThreads / 32, each);
    }
    line("EACH(p, {}) reduce_teams<{}, {}, {}>(total{} + p * {}, shared, {}, [&](unsigned within, auto result) {{",
         s.passes, s.lanes, s.width, kThreads, store.value, s.width, combiner(each));
    line("  const Index at = (tile * {} + p) * {} + within;", s.passes, s.lanes * s.width);
    line("  if (at < {}) p{}[{} * {} + {}] = result; }});", program_.points(s.columns), operand, part, results,
         offset(store.view.strides, "0", "at"));
    need_shared_words(int64_t{kThreads} * s.width, each);
  }

  void write_store(const Store& store) {
    // Of the points that a broadcast maps to one element, the one at 0 in all those dimensions stores it.
    Shape repeats;
    for (const int64_t stride : store.view.strides) repeats.push_back(stride == 0 ? 1 : 0);
    const std::string is_first =
        store.view.dims() == program_.all_dims() ? "true" : offset(repeats, "row[u]", "(column[p] + e)") + " == 0";
    // The store does the rounding, so unless something else needs the rounded value, it is not computed.
    const Instruction& each = program_.instructions[store.value];
    const bool only_rounds = each.opcode == Opcode::Convert && is_half(each.dtype) && each.dtype == store.view.dtype;
    const int per_row = varies_by_column(store.view.dims()) ? held() : 1;
    const Access access = access_to(store.view);
    line("{{ {} stored[{}];", held_type(each), schedule_.depth * per_row);
    line("  EACH(u, {0}) EACH(i, {1}) stored[u * {1} + i] = {2};", schedule_.depth, per_row,
         value_of(only_rounds ? each.inputs[0] : store.value));
    line("  {} if (has_row[u] && has_column[p] && {}) store<{}, {}>(p{} + ({}), stored + {}); }}", access.loops,
         is_first, access.width, access.step, operand_of(store.view), access.offset, access.position);
  }

  const Program& program_;
  const Schedule& schedule_;
  std::vector<Dims> variation_;
  std::vector<const View*> operands_;
  Body body_;
};

}  // namespace

KernelSource cuda_source(std::span<const Scheduled> programs) {
  KernelSource source;
  std::vector<std::string> bodies;
  // For each program: its first block, its first argument and its body.
  std::vector<std::string> members;
  int64_t shared_bytes = 8;
  int64_t points = 0;
  for (const auto& [program, schedule] : programs) {
    points += program.points();
    std::vector<int64_t> constants;
    const Body body = BodyWriter(program, schedule).write(constants);
    const auto known = std::ranges::find(bodies, body.text);
    members.push_back(fmt::format("{{{}, {}, {}}}", source.blocks, source.arguments.size(), known - bodies.begin()));
    if (known == bodies.end()) bodies.push_back(body.text);
    shared_bytes = std::max(shared_bytes, body.shared_bytes);
    source.blocks += schedule.blocks(program);
    for (std::size_t count = program.operands().size(); count > 0; --count) {
      source.pointer_arguments.push_back(source.arguments.size());
      source.arguments.push_back(0);
    }
    source.arguments.insert(source.arguments.end(), constants.begin(), constants.end());
  }

  // Such a kernel must do without __ldg, which a long one needs more.
  constexpr int64_t kMostEarlyPoints = 1 << 22;
  source.may_start_early = points <= kMostEarlyPoints;

  const auto out = std::back_inserter(source.text);
  fmt::format_to(out, "using namespace halftone::detail;\nstruct Arguments {{ void* all[{}]; }};\n",
                 source.arguments.size());
  fmt::format_to(out, "constexpr bool kMayStartEarly = {};\n", source.may_start_early);
  for (std::size_t index = 0; index < bodies.size(); ++index) {
    fmt::format_to(out, "HT_PORTABLE void body{}(void* const* arguments, unsigned block, void* shared) {{\n{}}}\n",
                   index, bodies[index]);
  }
  if (members.size() > 1) {
    fmt::format_to(out, "__constant__ const unsigned kMembers[][3] = {{{}, {{{}}}}};\n", fmt::join(members, ", "),
                   source.blocks);
  }
  const int resident_blocks = programs.size() == 1 ? programs.front().schedule.resident_blocks : 1;
  // Without a second bound the compiler balances registers against occupancy by itself, which a bound of 1 would stop.
  fmt::format_to(
      out, "extern \"C\" __global__ void __launch_bounds__({}{}) {}(const HT_GRID_CONSTANT Arguments arguments) {{\n",
      kThreads, resident_blocks > 1 ? fmt::format(", {}", resident_blocks) : "", kKernelName);
  fmt::format_to(out, "__shared__ double shared[{}];\nawait_earlier_kernels();\n", shared_bytes / 8);
  if (members.size() == 1) {
    source.text += "body0(arguments.all, blockIdx.x, shared);\n}\n";
    return source;
  }
  source.text += "int own = 0;\nwhile (blockIdx.x >= kMembers[own + 1][0]) ++own;\nswitch (kMembers[own][2]) {\n";
  for (std::size_t index = 0; index < bodies.size(); ++index) {
    fmt::format_to(
        out, "case {0}: return body{0}(arguments.all + kMembers[own][1], blockIdx.x - kMembers[own][0], shared);\n",
        index);
  }
  source.text += "}\n}\n";
  return source;
}

std::string_view device_library() { return kDeviceText; }

}  // namespace halftone::detail::fusion
