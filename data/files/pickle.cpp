// A pickle is a program for a stack machine. Its opcodes are named here as in Python's pickletools.
#include "data/files/pickle.h"

#include <map>

#include "core/base/check.h"

namespace halftone::detail {

class PickledDict::Reader {
 public:
  Reader(PickledDict& owner, std::span<const std::uint8_t> bytes)
      : path_(owner.path_), values_(owner.values_), bytes_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}

  /// Returns the result's index in `values_`.
  std::size_t run() {
    constexpr int kMostOpcodes = 1 << 22;
    for (int count = 0; count < kMostOpcodes; ++count) {
      opcode_at_ = position_;
      const auto opcode = static_cast<int>(number(1));
      if (opcode == '.') return top();
      execute(opcode);
    }
    refuse(fmt::format("the limit is {} opcodes", kMostOpcodes));
  }

 private:
  void execute(int opcode) {
    switch (opcode) {
      case 'K':  // BININT1
      case 'M':  // BININT2
        return push({Kind::Integer, number(opcode == 'K' ? 1 : 2)});
      case 'J':  // BININT
        return push({Kind::Integer, static_cast<std::int32_t>(number(4))});
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        return push({Kind::Integer, opcode == 0x88 ? 1 : 0});
      case 'N':  // NONE
        return push({});
      case 'U':   // SHORT_BINSTRING
      case 'C':   // SHORT_BINBYTES
      case 0x8C:  // SHORT_BINUNICODE
        return push({Kind::Text, 0, take(number(1))});
      case 'T':  // BINSTRING
      case 'B':  // BINBYTES
      case 'X':  // BINUNICODE
        return push({Kind::Text, 0, take(number(4))});
      case 'c':  // GLOBAL
        skip_line();
        skip_line();
        return push({});
      case '}':  // EMPTY_DICT
        return push({Kind::Dict});
      case ']':  // EMPTY_LIST
      case ')':  // EMPTY_TUPLE
        return push({Kind::Sequence});
      case 't':  // TUPLE
        return push({Kind::Sequence, 0, {}, pop_to_mark()});
      case 0x85:  // TUPLE1
      case 0x86:  // TUPLE2
      case 0x87:  // TUPLE3
        return push({Kind::Sequence, 0, {}, pop(opcode - 0x84)});
      case 'R':  // REDUCE
        return push({Kind::Object, 0, {}, pop(2)});
      case 0x93:  // STACK_GLOBAL
        return push({Kind::Other, 0, {}, pop(2)});
      case 'a':  // APPEND
      case 'b':  // BUILD
      case 's':  // SETITEM
        return extend_top(pop(opcode == 's' ? 2 : 1));
      case 'e':  // APPENDS
      case 'u':  // SETITEMS
        return extend_top(pop_to_mark());
      case 0x80:  // PROTO
      case 0x95:  // FRAME
        take(opcode == 0x80 ? 1 : 8);
        return;
      case '(':  // MARK
        return marks_.push_back(stack_.size());
      case 'q':   // BINPUT
      case 'r':   // LONG_BINPUT
      case 0x94:  // MEMOIZE
        memo_[opcode == 0x94 ? std::ssize(memo_) : number(opcode == 'q' ? 1 : 4)] = top();
        return;
      case 'h':  // BINGET
      case 'j':  // LONG_BINGET
        if (const auto known = memo_.find(number(opcode == 'h' ? 1 : 4)); known != memo_.end())
          return stack_.push_back(known->second);
        refuse("it recalls a value that was never stored");
      default: refuse(fmt::format("the opcode {:#04x} is not among those of plain data in protocols 2 to 4", opcode));
    }
  }

  [[noreturn]] void refuse(const std::string& reason) const {
    fail(path_, "cannot be read as a pickle at byte {}: {}", opcode_at_, reason);
  }

  std::string_view take(std::size_t count) {
    if (count > bytes_.size() - position_) refuse("it is cut short");
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }
  /// Unsigned and little-endian.
  std::int64_t number(int size) {
    const std::string_view digits = take(size);
    std::int64_t value = 0;
    for (int i = size - 1; i >= 0; --i) value = value << 8 | static_cast<std::uint8_t>(digits[i]);
    return value;
  }
  void skip_line() { take(std::min(bytes_.find('\n', position_), bytes_.size()) + 1 - position_); }

  void push(Value value) {
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
  }
  std::size_t top() const {
    if (stack_.empty()) refuse("a value is missing");
    return stack_.back();
  }
  std::vector<std::size_t> pop(std::size_t count) {
    if (count > stack_.size()) refuse("a value is missing");
    std::vector<std::size_t> popped(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }
  std::vector<std::size_t> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse("a mark is missing");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }
  void extend_top(const std::vector<std::size_t>& more) {
    std::vector<std::size_t>& items = values_[top()].items;
    items.insert(items.end(), more.begin(), more.end());
  }

  const std::string& path_;
  std::vector<Value>& values_;
  std::string_view bytes_;
  std::size_t position_ = 0;
  std::size_t opcode_at_ = 0;
  std::vector<std::size_t> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::int64_t, std::size_t> memo_;
};

PickledDict::PickledDict(std::span<const std::uint8_t> bytes, std::string path) : path_(std::move(path)) {
  root_ = Reader(*this, bytes).run();
  if (values_[root_].kind != Kind::Dict) fail(path_, "is a pickle, but not of a dict");
}

const PickledDict::Value& PickledDict::item(const Value& owner, std::size_t index, Kind kind) const {
  static const Value none;
  return index < owner.items.size() && values_[owner.items[index]].kind == kind ? values_[owner.items[index]] : none;
}

const PickledDict::Value& PickledDict::entry(std::string_view key) const {
  const Value& dict = values_[root_];
  for (std::size_t index = 0; index + 1 < dict.items.size(); index += 2) {
    if (item(dict, index, Kind::Text).text == key) return values_[dict.items[index + 1]];
  }
  fail(path_, "has no entry \"{}\"", key);
}

std::vector<const PickledDict::Value*> PickledDict::list_of(std::string_view key, Kind kind,
                                                            std::string_view kind_name) const {
  const Value& list = entry(key);
  if (list.kind != Kind::Sequence) fail(path_, "\"{}\" is not a list", key);
  std::vector<const Value*> items;
  for (const std::size_t place : list.items) {
    if (values_[place].kind != kind) fail(path_, "item {} of \"{}\" is not {}", items.size(), key, kind_name);
    items.push_back(&values_[place]);
  }
  return items;
}

std::vector<std::int64_t> PickledDict::integers(std::string_view key) const {
  std::vector<std::int64_t> numbers;
  for (const Value* each : list_of(key, Kind::Integer, "an integer")) numbers.push_back(each->number);
  return numbers;
}

std::vector<std::string> PickledDict::strings(std::string_view key) const {
  // A list can repeat one long string at two bytes a time.
  constexpr std::size_t kMostTextBytes = 1 << 20;
  std::vector<std::string> texts;
  std::size_t total = 0;
  for (const Value* each : list_of(key, Kind::Text, "a string")) {
    total += each->text.size();
    if (total > kMostTextBytes) fail(path_, "\"{}\" is past the limit of {} bytes", key, kMostTextBytes);
    texts.emplace_back(each->text);
  }
  return texts;
}

std::string_view PickledDict::byte_rows(std::string_view key, std::int64_t columns) const {
  // An array's state is (version, shape, type, whether it is column-major, elements).
  const Value& state = item(entry(key), 2, Kind::Sequence);
  const Value& shape = item(state, 1, Kind::Sequence);
  const Value& type_arguments = item(item(state, 2, Kind::Object), 1, Kind::Sequence);
  const std::string_view elements = item(state, 4, Kind::Text).text;
  if (item(type_arguments, 0, Kind::Text).text != "u1" || item(state, 3, Kind::Integer).number != 0 ||
      shape.items.size() != 2 || item(shape, 1, Kind::Integer).number != columns ||
      item(shape, 0, Kind::Integer).number * columns != std::ssize(elements)) {
    fail(path_, "\"{}\" is not a row-major NumPy array of uint8 with {} columns", key, columns);
  }
  return elements;
}

}  // namespace halftone::detail
