// A chain as kernels see it (chain.h says what one is). Its tensors are [rows, channels], and a thread keeps
// to one pack of channels, whose coefficients stay in its registers.
#pragma once

#include "layers/activation/kernel.h"
#include "layers/chain/coding.h"
#include "layers/chain/predicated.h"

namespace halftone::detail {

/// The rows of a norm's FP32 coefficients, [kNormRows, channels]. It computes (x - centre) * scale + shift. The
/// centre is the mean for FP32 data, where folding a large mean into the shift would lose digits, and 0 for half.
enum NormRow : std::uint8_t { kScale, kShift, kCentre, kMean, kInverseDeviation, kNormRows };

/// PackedAccess numbers packs in 32 bits, which spares a GPU most of its address arithmetic.
constexpr int64_t kMostPacks = UINT32_MAX;

struct ChainView {
  int64_t rows = 0;
  int channels = 0;
  DType dtype = DType::Float32;
  InputRows source;
  Fp8Coding source_coding;
  Input bias;
  Activation before_norm;
  const float* norm = nullptr;
  Activation last;
  Input recentre;  ///< See Chain::recentre.

  HT_PORTABLE int packs() const { return ceil_div(channels, kPack); }
  HT_PORTABLE bool has_steps() const { return bias || before_norm || norm != nullptr || last || recentre; }
  bool has_whole_packs() const { return channels % kPack == 0 && rows * packs() <= kMostPacks; }
  bool is_smooth() const { return before_norm.is_smooth() || last.is_smooth(); }
  /// Whether the kernels compiled for PackedAccess can run this chain.
  bool is_packed() const { return has_whole_packs() && !is_smooth(); }
  /// The same for GatedAccess.
  bool suits_gated_access() const { return has_whole_packs() && dtype != DType::Float32; }
  /// Whether it can be a convolution's prologue or epilogue, which have those two kinds of access.
  bool is_fusable() const { return is_packed() || suits_gated_access(); }
};

/// An Access says how a kernel loads and stores. This is the fast one: one type, aligned packs, no smooth activation.
template <class T>
struct PackedAccess {
  using Element = T;
  using Raw = Pack<T>;
  static constexpr bool kGeneral = false;
  static constexpr bool kPredicated = false;
  static constexpr Curves kCurves = Curves::None;
  static constexpr bool kCentred = std::is_same_v<T, float>;
  static constexpr Codes kCodes = Codes::None;

  HT_PORTABLE static Raw load(const Input& input, int64_t index, int /*width*/) {
    return load_pack(input.as<T>() + index);
  }
  HT_PORTABLE static void store(const Output& output, int64_t index, int /*width*/, const float (&values)[kPack]) {
    store_pack(output.as<T>() + index, values);
  }
  HT_PORTABLE static void store(const Output& output, int64_t index, const Raw& raw) {
    store_pack(output.as<T>() + index, raw);
  }
  HT_PORTABLE static Raw rounded(const float (&values)[kPack]) { return pack_of<T>(values); }
  HT_PORTABLE static Raw sum(DType /*dtype*/, const Raw& a, const Raw& b) { return add_packs(a, b); }
};

/// The same for a half type, with the smooth activations.
template <class T>
struct GatedAccess : PackedAccess<T> {
  static constexpr Curves kCurves = Curves::Gated;
};

/// For an FP16 chain without a smooth activation, all of whose tensors are stored as FP8.
struct Fp8Access : PackedAccess<Float16> {
  using Raw = Fp8Pack;
  static constexpr Codes kCodes = Codes::All;

  HT_PORTABLE static Raw load(const Input& input, int64_t index, int /*width*/) {
    return load_codes(input.as<std::uint8_t>() + index);
  }
};

/// For any other FP16 chain that has a tensor in FP8.
struct MixedAccess : GatedAccess<Float16> {
  static constexpr Codes kCodes = Codes::Mixed;

  HT_PORTABLE static Raw load(const Input& input, int64_t index, int /*width*/) {
    if (input.dtype == DType::Float16) return load_pack(input.as<Float16>() + index);
    const Fp8Pack codes = load_codes(input.as<std::uint8_t>() + index);
    return {{codes.word[0], codes.word[1], 0, 0}};
  }
};

/// Any of those for a half type, in a kernel that also computes rows that do not exist: see ChainSteps::is_live.
template <class Access>
struct PredicatedAccess : Access {
  static constexpr bool kPredicated = true;
};

struct GeneralAccess {
  using Raw = Pack<float>;
  static constexpr bool kGeneral = true;
  static constexpr bool kPredicated = false;
  static constexpr Curves kCurves = Curves::All;
  static constexpr bool kCentred = true;
  static constexpr Codes kCodes = Codes::None;

  HT_PORTABLE static Raw load(const Input& input, int64_t index, int width) {
    Raw raw;
    input.get_pack(index, 1, width, raw.value);
    return raw;
  }
  HT_PORTABLE static void store(const Output& output, int64_t index, int width, const float (&values)[kPack]) {
    output.set_pack(index, 1, width, values);
  }
  HT_PORTABLE static Raw sum(DType dtype, const Raw& a, const Raw& b) {
    Raw total;
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) total.value[i] = rounded_to(dtype, a.value[i] + b.value[i]);
    return total;
  }
};

template <class Visit>
void visit_access(const ChainView& chain, const Visit& visit) {
  if (!chain.is_packed()) return visit(GeneralAccess{});
  visit_floating(chain.dtype, [&]<class T>(T* /*type*/) { visit(PackedAccess<T>{}); });
}

template <class Visit>
void visit_gated_access(const ChainView& chain, const Visit& visit) {
  visit_half(chain.dtype, [&]<class T>(T* /*type*/) { visit(GatedAccess<T>{}); });
}

template <class Visit>
void visit_fastest_access(const ChainView& chain, const Visit& visit) {
  !chain.is_packed() && chain.suits_gated_access() ? visit_gated_access(chain, visit) : visit_access(chain, visit);
}

/// One value for each channel of a pack.
struct PerChannel {
  float of[kPack] = {};

  PerChannel() = default;
  /// From row `row` of an FP32 table [rows, channels]; zeros if there is no table.
  template <class Access>
  HT_PORTABLE PerChannel(Access /*access*/, const float* table, int row, int channels, int first) {
    if (table == nullptr) return;
    const float* values = table + row * channels + first;
    if constexpr (Access::kGeneral) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) of[i] = first + i < channels ? values[i] : 0;
    } else {
      unpack(load_pack(values), of);
    }
  }
};

/// Forward, backward and recomputation all go through here, so they round alike and agree on every ReLU's sign.
template <class Access>
struct NormStep {
  PerChannel scale;
  PerChannel shift;
  PerChannel centre;

  HT_PORTABLE NormStep(const float* norm, int channels, int first)
      : scale(Access{}, norm, kScale, channels, first),
        shift(Access{}, norm, kShift, channels, first),
        centre(Access{}, Access::kCentred ? norm : nullptr, kCentre, channels, first) {}

  HT_PORTABLE float centred(int i, float value) const { return Access::kCentred ? value - centre.of[i] : value; }
  HT_PORTABLE void apply(float (&values)[kPack]) const {
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] = fmaf(centred(i, values[i]), scale.of[i], shift.of[i]);
  }
};

/// A chain's steps for the pack of channels that starts at `first`.
template <class Access>
struct ChainSteps {
  static constexpr bool kMayRecentre = !Access::kGeneral && Access::kCodes == Codes::None;

  const ChainView& chain;
  int first;
  int width;
  PerChannel bias;
  NormStep<Access> norm;
  Reader<Access::kCodes, true> source_reader;
  /// The norm comes straight after a source that may be codes, and takes them as they are. `norm` then includes their
  /// frame and scale, and norm_input() leaves those out.
  bool takes_codes = false;
  typename Access::Raw recentre{};
  bool is_live = true;  ///< Under PredicatedAccess, a row is stored and summed only while this is set.

  HT_PORTABLE ChainSteps(const ChainView& view, int pack)
      : chain(view),
        first(pack * kPack),
        width(Access::kGeneral ? lesser(kPack, view.channels - first) : kPack),
        norm(view.norm, view.channels, first),
        source_reader(view.source_coding, view.channels, first) {
    if (chain.bias) chain.bias.get_floats(first, width, bias.of);
    if constexpr (Access::kCodes != Codes::None) {
      takes_codes = chain.norm != nullptr && !chain.bias && !chain.before_norm &&
                    (Access::kCodes == Codes::All || chain.source_coding);
      if (takes_codes) source_reader.to_value.fold_into(norm.scale.of, norm.shift.of);
    }
    if constexpr (kMayRecentre) {
      if (chain.recentre) recentre = load_pack(chain.recentre.as<typename Access::Element>() + first);
    }
  }

  /// The index of this thread's pack of `row` in a dense tensor, which is also that of its byte in a ReLU mask.
  HT_PORTABLE auto pack_index(int64_t row) const {
    using Index = std::conditional_t<Access::kGeneral, std::uint64_t, std::uint32_t>;
    const Index packs = Access::kGeneral ? chain.packs() : static_cast<Index>(chain.channels) / kPack;
    return static_cast<Index>(row) * packs + static_cast<Index>(first) / kPack;
  }
  HT_PORTABLE int64_t offset(int64_t row) const {
    return Access::kGeneral ? row * chain.channels + first : static_cast<int64_t>(pack_index(row)) * kPack;
  }
  HT_PORTABLE typename Access::Raw load(const Input& input, int64_t row) const {
    return Access::load(input, offset(row), width);
  }
  HT_PORTABLE void store(const Output& output, int64_t row, const float (&values)[kPack]) const {
    store_at(output, offset(row), values);
  }
  HT_PORTABLE void store_mask(std::uint8_t* mask, int64_t row, std::uint8_t bits) const {
    if constexpr (Access::kPredicated) {
      store_byte_if(is_live, mask + pack_index(row), bits);
    } else {
      mask[pack_index(row)] = bits;
    }
  }

  HT_PORTABLE int64_t offset(int64_t row, int pitch) const {
    if constexpr (Access::kGeneral) return row * pitch + first;
    using Index = std::uint32_t;
    return int64_t{static_cast<Index>(row) * (static_cast<Index>(pitch) / kPack) + static_cast<Index>(first) / kPack} *
           kPack;
  }
  HT_PORTABLE typename Access::Raw load(const InputRows& input, int64_t row) const {
    return Access::load(input, offset(row, input.pitch), width);
  }
  HT_PORTABLE void store(const OutputRows& output, int64_t row, const float (&values)[kPack]) const {
    store_at(output, offset(row, output.pitch), values);
  }

  template <class Raw>
  HT_PORTABLE void biased(const Raw& source, float (&values)[kPack]) const {
    if constexpr (Access::kCodes != Codes::None) {
      if (takes_codes) return source_reader.decode(source, values);
    }
    source_reader.unpack(source, values);
    if (!chain.bias) return;
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] += bias.of[i];
  }
  template <class Raw>
  HT_PORTABLE void norm_input(const Raw& source, float (&values)[kPack]) const {
    biased(source, values);
    chain.before_norm.apply<Access::kCurves>(values);
  }
  template <class Raw>
  HT_PORTABLE void norm_output(const Raw& source, float (&values)[kPack]) const {
    norm_input(source, values);
    if (chain.norm != nullptr) norm.apply(values);
  }

  HT_PORTABLE void store_codes(std::uint8_t* target, const Fp8Pack& codes) const {
    Access::kPredicated ? store_codes_if(is_live, target, codes) : detail::store_codes(target, codes);
  }
  HT_PORTABLE void store_at(const Output& output, int64_t index, const float (&values)[kPack]) const {
    if constexpr (Access::kPredicated) {
      store_pack_if(is_live, output.as<typename Access::Element>() + index, Access::rounded(values));
    } else {
      Access::store(output, index, width, values);
    }
  }
};

}  // namespace halftone::detail
