// The layers as C++17 types. It is generated from the same declarations as tenon_plugin.h, and
// takes its defaults and names from tenon_layers.h. Include tenon_plugin.hpp, which has this too.
//
// Each kind has a descriptor: a struct of its attributes, which `Layer::as<Conv2d>()` fills in.
// Handle or refuse every member. One that is newer than the plugin's level keeps its default.
// `for_each` passes the name and the value of each attribute to a function.
//
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef TENON_LAYERS_HPP
#define TENON_LAYERS_HPP

#include <algorithm>
#include <array>
#include <string_view>

#include "tenon_layers.h"

namespace tenon::plugin {

// A list that the host has lent. It lasts only for the call that it came with.
template <class T>
class Span {
 public:
  constexpr Span() = default;
  constexpr Span(T *data, size_t size) : data_(data), size_(size) {}
  template <size_t N>
  constexpr Span(T (&array)[N]) : Span(array, N) {}

  constexpr T *data() const { return data_; }
  constexpr size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr T *begin() const { return data_; }
  constexpr T *end() const { return data_ + size_; }
  constexpr T &operator[](size_t index) const { return data_[index]; }

  friend bool operator==(Span a, Span b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
  friend bool operator!=(Span a, Span b) { return !(a == b); }

 private:
  T *data_ = nullptr;
  size_t size_ = 0;
};

using Bounds = TenonBounds;

template <class T, size_t N>
std::array<T, N> from_c(const T (&values)[N]) {
  std::array<T, N> array;
  std::copy_n(values, N, array.begin());
  return array;
}
inline Span<const int64_t> from_c(TenonInts list) { return {list.values, list.count}; }
inline Span<const uint8_t> from_c(TenonBytes bytes) { return {bytes.values, bytes.count}; }
inline std::string_view text_from_c(TenonBytes bytes) {
  return {reinterpret_cast<const char *>(bytes.values), bytes.count};
}

// Everything below is generated: `TENON_BLESS=1 cargo test -p tenon-plugin --test contract`.

// ==== Enumerations ====

enum class Kind : uint32_t {
  Conv2d = TENON_LAYER_CONV2D,
  DepthwiseConv2d = TENON_LAYER_DEPTHWISE_CONV2D,
  TransposeConv2d = TENON_LAYER_TRANSPOSE_CONV2D,
  Conv3d = TENON_LAYER_CONV3D,
  Pool2d = TENON_LAYER_POOL2D,
  Pool3d = TENON_LAYER_POOL3D,
  Resize = TENON_LAYER_RESIZE,
  FullyConnected = TENON_LAYER_FULLY_CONNECTED,
  MatMul = TENON_LAYER_MAT_MUL,
  Unary = TENON_LAYER_UNARY,
  Clamp = TENON_LAYER_CLAMP,
  Binary = TENON_LAYER_BINARY,
  Compare = TENON_LAYER_COMPARE,
  Select = TENON_LAYER_SELECT,
  Cast = TENON_LAYER_CAST,
  Quantize = TENON_LAYER_QUANTIZE,
  Dequantize = TENON_LAYER_DEQUANTIZE,
  Reduce = TENON_LAYER_REDUCE,
  ArgReduce = TENON_LAYER_ARG_REDUCE,
  CumSum = TENON_LAYER_CUM_SUM,
  TopK = TENON_LAYER_TOP_K,
  Softmax = TENON_LAYER_SOFTMAX,
  BatchNorm = TENON_LAYER_BATCH_NORM,
  LayerNorm = TENON_LAYER_LAYER_NORM,
  Reshape = TENON_LAYER_RESHAPE,
  Transpose = TENON_LAYER_TRANSPOSE,
  Concat = TENON_LAYER_CONCAT,
  Split = TENON_LAYER_SPLIT,
  Slice = TENON_LAYER_SLICE,
  Pad = TENON_LAYER_PAD,
  Broadcast = TENON_LAYER_BROADCAST,
  Gather = TENON_LAYER_GATHER,
  GatherElements = TENON_LAYER_GATHER_ELEMENTS,
  GatherNd = TENON_LAYER_GATHER_ND,
  ScatterElements = TENON_LAYER_SCATTER_ELEMENTS,
  ScatterNd = TENON_LAYER_SCATTER_ND,
  DetectionPostProcess = TENON_LAYER_DETECTION_POST_PROCESS,
  Custom = TENON_LAYER_CUSTOM,
  Lstm = TENON_LAYER_LSTM,
  Attention = TENON_LAYER_ATTENTION,
  DynamicQuantize = TENON_LAYER_DYNAMIC_QUANTIZE,
  IntegerMatMul = TENON_LAYER_INTEGER_MAT_MUL,
  NonMaxSuppression = TENON_LAYER_NON_MAX_SUPPRESSION,
  NonZero = TENON_LAYER_NON_ZERO,
  LocalResponseNorm = TENON_LAYER_LOCAL_RESPONSE_NORM,
  Gru = TENON_LAYER_GRU,
  Fft = TENON_LAYER_FFT,
  RoiAlign = TENON_LAYER_ROI_ALIGN,
  IntegerConv2d = TENON_LAYER_INTEGER_CONV2D,
  UpdateSlice = TENON_LAYER_UPDATE_SLICE,
  Rotary = TENON_LAYER_ROTARY,
};
inline const char *name(Kind it) { return tenon_name_of_kind(uint32_t(it)); }

enum class DataType : uint32_t {
  Float32 = TENON_DATA_TYPE_FLOAT32,
  Float16 = TENON_DATA_TYPE_FLOAT16,
  BFloat16 = TENON_DATA_TYPE_BFLOAT16,
  Float64 = TENON_DATA_TYPE_FLOAT64,
  Bool = TENON_DATA_TYPE_BOOL,
  Int4 = TENON_DATA_TYPE_INT4,
  Uint4 = TENON_DATA_TYPE_UINT4,
  Int8 = TENON_DATA_TYPE_INT8,
  Uint8 = TENON_DATA_TYPE_UINT8,
  Int16 = TENON_DATA_TYPE_INT16,
  Uint16 = TENON_DATA_TYPE_UINT16,
  Int32 = TENON_DATA_TYPE_INT32,
  Uint32 = TENON_DATA_TYPE_UINT32,
  Int64 = TENON_DATA_TYPE_INT64,
  Uint64 = TENON_DATA_TYPE_UINT64,
  Int2 = TENON_DATA_TYPE_INT2,
  Uint2 = TENON_DATA_TYPE_UINT2,
};
inline const char *name(DataType it) { return tenon_name_of_data_type(uint32_t(it)); }

enum class InputPrecision : uint32_t {
  Full = TENON_INPUT_PRECISION_FULL,
  Int8 = TENON_INPUT_PRECISION_INT8,
};
inline const char *name(InputPrecision it) { return tenon_name_of_input_precision(uint32_t(it)); }

enum class PoolFunction : uint32_t {
  Max = TENON_POOL_FUNCTION_MAX,
  Average = TENON_POOL_FUNCTION_AVERAGE,
  L2 = TENON_POOL_FUNCTION_L2,
};
inline const char *name(PoolFunction it) { return tenon_name_of_pool_function(uint32_t(it)); }

enum class Interpolation : uint32_t {
  Nearest = TENON_INTERPOLATION_NEAREST,
  Bilinear = TENON_INTERPOLATION_BILINEAR,
};
inline const char *name(Interpolation it) { return tenon_name_of_interpolation(uint32_t(it)); }

enum class Sampling : uint32_t {
  Asymmetric = TENON_SAMPLING_ASYMMETRIC,
  HalfPixel = TENON_SAMPLING_HALF_PIXEL,
  AlignCorners = TENON_SAMPLING_ALIGN_CORNERS,
};
inline const char *name(Sampling it) { return tenon_name_of_sampling(uint32_t(it)); }

enum class UnaryFunction : uint32_t {
  Abs = TENON_UNARY_FUNCTION_ABS,
  Neg = TENON_UNARY_FUNCTION_NEG,
  Sign = TENON_UNARY_FUNCTION_SIGN,
  Square = TENON_UNARY_FUNCTION_SQUARE,
  Ceil = TENON_UNARY_FUNCTION_CEIL,
  Floor = TENON_UNARY_FUNCTION_FLOOR,
  Round = TENON_UNARY_FUNCTION_ROUND,
  Sqrt = TENON_UNARY_FUNCTION_SQRT,
  Rsqrt = TENON_UNARY_FUNCTION_RSQRT,
  Reciprocal = TENON_UNARY_FUNCTION_RECIPROCAL,
  Exp = TENON_UNARY_FUNCTION_EXP,
  Log = TENON_UNARY_FUNCTION_LOG,
  Sin = TENON_UNARY_FUNCTION_SIN,
  Cos = TENON_UNARY_FUNCTION_COS,
  Tan = TENON_UNARY_FUNCTION_TAN,
  Asin = TENON_UNARY_FUNCTION_ASIN,
  Acos = TENON_UNARY_FUNCTION_ACOS,
  Atan = TENON_UNARY_FUNCTION_ATAN,
  Sinh = TENON_UNARY_FUNCTION_SINH,
  Cosh = TENON_UNARY_FUNCTION_COSH,
  Tanh = TENON_UNARY_FUNCTION_TANH,
  Asinh = TENON_UNARY_FUNCTION_ASINH,
  Acosh = TENON_UNARY_FUNCTION_ACOSH,
  Atanh = TENON_UNARY_FUNCTION_ATANH,
  Erf = TENON_UNARY_FUNCTION_ERF,
  Sigmoid = TENON_UNARY_FUNCTION_SIGMOID,
  HardSigmoid = TENON_UNARY_FUNCTION_HARD_SIGMOID,
  HardSwish = TENON_UNARY_FUNCTION_HARD_SWISH,
  LeakyRelu = TENON_UNARY_FUNCTION_LEAKY_RELU,
  Elu = TENON_UNARY_FUNCTION_ELU,
  Softplus = TENON_UNARY_FUNCTION_SOFTPLUS,
  Gelu = TENON_UNARY_FUNCTION_GELU,
  GeluTanh = TENON_UNARY_FUNCTION_GELU_TANH,
  Not = TENON_UNARY_FUNCTION_NOT,
  IsNan = TENON_UNARY_FUNCTION_IS_NAN,
};
inline const char *name(UnaryFunction it) { return tenon_name_of_unary_function(uint32_t(it)); }

enum class BinaryFunction : uint32_t {
  Add = TENON_BINARY_FUNCTION_ADD,
  Sub = TENON_BINARY_FUNCTION_SUB,
  Mul = TENON_BINARY_FUNCTION_MUL,
  Div = TENON_BINARY_FUNCTION_DIV,
  Min = TENON_BINARY_FUNCTION_MIN,
  Max = TENON_BINARY_FUNCTION_MAX,
  Pow = TENON_BINARY_FUNCTION_POW,
  SquaredDifference = TENON_BINARY_FUNCTION_SQUARED_DIFFERENCE,
  FloorDiv = TENON_BINARY_FUNCTION_FLOOR_DIV,
  FloorMod = TENON_BINARY_FUNCTION_FLOOR_MOD,
  Rem = TENON_BINARY_FUNCTION_REM,
  Prelu = TENON_BINARY_FUNCTION_PRELU,
  Atan2 = TENON_BINARY_FUNCTION_ATAN2,
  And = TENON_BINARY_FUNCTION_AND,
  Or = TENON_BINARY_FUNCTION_OR,
  Xor = TENON_BINARY_FUNCTION_XOR,
  ShiftLeft = TENON_BINARY_FUNCTION_SHIFT_LEFT,
  ShiftRight = TENON_BINARY_FUNCTION_SHIFT_RIGHT,
};
inline const char *name(BinaryFunction it) { return tenon_name_of_binary_function(uint32_t(it)); }

enum class Comparison : uint32_t {
  Equal = TENON_COMPARISON_EQUAL,
  NotEqual = TENON_COMPARISON_NOT_EQUAL,
  Less = TENON_COMPARISON_LESS,
  LessOrEqual = TENON_COMPARISON_LESS_OR_EQUAL,
  Greater = TENON_COMPARISON_GREATER,
  GreaterOrEqual = TENON_COMPARISON_GREATER_OR_EQUAL,
};
inline const char *name(Comparison it) { return tenon_name_of_comparison(uint32_t(it)); }

enum class Rounding : uint32_t {
  AwayFromZero = TENON_ROUNDING_AWAY_FROM_ZERO,
  ToEven = TENON_ROUNDING_TO_EVEN,
};
inline const char *name(Rounding it) { return tenon_name_of_rounding(uint32_t(it)); }

enum class ReduceFunction : uint32_t {
  Sum = TENON_REDUCE_FUNCTION_SUM,
  Mean = TENON_REDUCE_FUNCTION_MEAN,
  Max = TENON_REDUCE_FUNCTION_MAX,
  Min = TENON_REDUCE_FUNCTION_MIN,
  Product = TENON_REDUCE_FUNCTION_PRODUCT,
};
inline const char *name(ReduceFunction it) { return tenon_name_of_reduce_function(uint32_t(it)); }

enum class PadMode : uint32_t {
  Constant = TENON_PAD_MODE_CONSTANT,
  Reflect = TENON_PAD_MODE_REFLECT,
  Symmetric = TENON_PAD_MODE_SYMMETRIC,
  Edge = TENON_PAD_MODE_EDGE,
  Wrap = TENON_PAD_MODE_WRAP,
};
inline const char *name(PadMode it) { return tenon_name_of_pad_mode(uint32_t(it)); }

enum class ScatterFunction : uint32_t {
  Replace = TENON_SCATTER_FUNCTION_REPLACE,
  Add = TENON_SCATTER_FUNCTION_ADD,
  Mul = TENON_SCATTER_FUNCTION_MUL,
  Min = TENON_SCATTER_FUNCTION_MIN,
  Max = TENON_SCATTER_FUNCTION_MAX,
};
inline const char *name(ScatterFunction it) { return tenon_name_of_scatter_function(uint32_t(it)); }

enum class CellActivation : uint32_t {
  Tanh = TENON_CELL_ACTIVATION_TANH,
  Sigmoid = TENON_CELL_ACTIVATION_SIGMOID,
  Relu = TENON_CELL_ACTIVATION_RELU,
  Relu6 = TENON_CELL_ACTIVATION_RELU6,
  Identity = TENON_CELL_ACTIVATION_IDENTITY,
};
inline const char *name(CellActivation it) { return tenon_name_of_cell_activation(uint32_t(it)); }

// ==== Layers ====

// Input `[N, H, W, C]`, weights `[O, KH, KW, C / groups]`, optional bias `[O]`. Since level 2,
// a float input may meet quantized weights, which then stand for their real values, and a
// `Float32` input may meet weights of 16-bit floats.
struct Conv2d {
  static constexpr Kind KIND = Kind::Conv2d;
  // The distance between windows: height, width.
  std::array<int64_t, 2> strides;
  // The distance between taps.
  std::array<int64_t, 2> dilations;
  // Top, left.
  std::array<int64_t, 2> pads_before;
  // Bottom, right.
  std::array<int64_t, 2> pads_after;
  // The least and greatest result.
  Bounds activation;
  // Input and output channels are split into this many independent groups.
  int64_t groups;
  // How a float input may be rounded, if the weights are quantized.
  // Since level 2.
  InputPrecision input_precision;

  static Conv2d read(const TenonLayer &layer) {
    const TenonConv2d c = tenon_read_conv2d(&layer);
    return {from_c(c.strides), from_c(c.dilations), from_c(c.pads_before), from_c(c.pads_after), c.activation, c.groups, InputPrecision(c.input_precision)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads_before", pads_before);
    visit("pads_after", pads_after);
    visit("activation", activation);
    visit("groups", groups);
    visit("input_precision", input_precision);
  }
};

// Input `[N, H, W, C]`, weights `[1, KH, KW, C * M]`, optional bias `[C * M]`. Output channel
// `o` reads input channel `o / M`.
struct DepthwiseConv2d {
  static constexpr Kind KIND = Kind::DepthwiseConv2d;
  // The distance between windows: height, width.
  std::array<int64_t, 2> strides;
  // The distance between taps.
  std::array<int64_t, 2> dilations;
  // Top, left.
  std::array<int64_t, 2> pads_before;
  // Bottom, right.
  std::array<int64_t, 2> pads_after;
  // The least and greatest result.
  Bounds activation;

  static DepthwiseConv2d read(const TenonLayer &layer) {
    const TenonDepthwiseConv2d c = tenon_read_depthwise_conv2d(&layer);
    return {from_c(c.strides), from_c(c.dilations), from_c(c.pads_before), from_c(c.pads_after), c.activation};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads_before", pads_before);
    visit("pads_after", pads_after);
    visit("activation", activation);
  }
};

// Input `[N, H, W, C]`, weights `[O, KH, KW, C / groups]`, optional bias `[O]`. Input row `y`
// and tap `k` add to output row `y * stride + k * dilation - pad_before`, if that exists.
struct TransposeConv2d {
  static constexpr Kind KIND = Kind::TransposeConv2d;
  // The distance between the images of neighbouring inputs: height, width.
  std::array<int64_t, 2> strides;
  // The distance between taps.
  std::array<int64_t, 2> dilations;
  // What is cut off the top and the left.
  std::array<int64_t, 2> pads_before;
  // The output's height and width. Cells that no tap reaches hold the bias alone.
  std::array<int64_t, 2> output_size;
  // The least and greatest result.
  Bounds activation;
  // Input and output channels are split into this many independent groups.
  int64_t groups;

  static TransposeConv2d read(const TenonLayer &layer) {
    const TenonTransposeConv2d c = tenon_read_transpose_conv2d(&layer);
    return {from_c(c.strides), from_c(c.dilations), from_c(c.pads_before), from_c(c.output_size), c.activation, c.groups};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads_before", pads_before);
    visit("output_size", output_size);
    visit("activation", activation);
    visit("groups", groups);
  }
};

// Input `[N, D, H, W, C]`, weights `[O, KD, KH, KW, C / groups]`, optional bias `[O]`.
struct Conv3d {
  static constexpr Kind KIND = Kind::Conv3d;
  // The distance between windows: depth, height, width.
  std::array<int64_t, 3> strides;
  // The distance between taps.
  std::array<int64_t, 3> dilations;
  // Front, top, left.
  std::array<int64_t, 3> pads_before;
  // Back, bottom, right.
  std::array<int64_t, 3> pads_after;
  // The least and greatest result.
  Bounds activation;
  // Input and output channels are split into this many independent groups.
  int64_t groups;

  static Conv3d read(const TenonLayer &layer) {
    const TenonConv3d c = tenon_read_conv3d(&layer);
    return {from_c(c.strides), from_c(c.dilations), from_c(c.pads_before), from_c(c.pads_after), c.activation, c.groups};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads_before", pads_before);
    visit("pads_after", pads_after);
    visit("activation", activation);
    visit("groups", groups);
  }
};

// Pools each channel of an input `[N, H, W, C]`.
struct Pool2d {
  static constexpr Kind KIND = Kind::Pool2d;
  // The function that is applied to each window.
  PoolFunction function;
  // The window's height and width.
  std::array<int64_t, 2> window;
  // The distance between windows.
  std::array<int64_t, 2> strides;
  // The distance between taps.
  std::array<int64_t, 2> dilations;
  // Top, left.
  std::array<int64_t, 2> pads_before;
  // Bottom, right.
  std::array<int64_t, 2> pads_after;
  // Whether a mean counts padding, as zeros. Cells beyond the padding never count.
  bool count_padding;
  // Whether a last window may overhang the padding, if it starts before the input ends.
  bool ceil_mode;
  // The least and greatest result.
  Bounds activation;

  static Pool2d read(const TenonLayer &layer) {
    const TenonPool2d c = tenon_read_pool2d(&layer);
    return {PoolFunction(c.function), from_c(c.window), from_c(c.strides), from_c(c.dilations), from_c(c.pads_before), from_c(c.pads_after), c.count_padding, c.ceil_mode, c.activation};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("function", function);
    visit("window", window);
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads_before", pads_before);
    visit("pads_after", pads_after);
    visit("count_padding", count_padding);
    visit("ceil_mode", ceil_mode);
    visit("activation", activation);
  }
};

// Pools each channel of an input `[N, D, H, W, C]`.
struct Pool3d {
  static constexpr Kind KIND = Kind::Pool3d;
  // The function that is applied to each window.
  PoolFunction function;
  // The window's depth, height and width.
  std::array<int64_t, 3> window;
  // The distance between windows.
  std::array<int64_t, 3> strides;
  // The distance between taps.
  std::array<int64_t, 3> dilations;
  // Front, top, left.
  std::array<int64_t, 3> pads_before;
  // Back, bottom, right.
  std::array<int64_t, 3> pads_after;
  // Whether a mean counts padding, as zeros. Cells beyond the padding never count.
  bool count_padding;
  // Whether a last window may overhang the padding, if it starts before the input ends.
  bool ceil_mode;
  // The least and greatest result.
  Bounds activation;

  static Pool3d read(const TenonLayer &layer) {
    const TenonPool3d c = tenon_read_pool3d(&layer);
    return {PoolFunction(c.function), from_c(c.window), from_c(c.strides), from_c(c.dilations), from_c(c.pads_before), from_c(c.pads_after), c.count_padding, c.ceil_mode, c.activation};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("function", function);
    visit("window", window);
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads_before", pads_before);
    visit("pads_after", pads_after);
    visit("count_padding", count_padding);
    visit("ceil_mode", ceil_mode);
    visit("activation", activation);
  }
};

// Resizes an input `[N, H, W, C]`, keeping its quantization.
struct Resize {
  static constexpr Kind KIND = Kind::Resize;
  // The output's height and width.
  std::array<int64_t, 2> size;
  // How a value between samples is found.
  Interpolation interpolation;
  // Where an output lies in the input.
  Sampling sampling;

  static Resize read(const TenonLayer &layer) {
    const TenonResize c = tenon_read_resize(&layer);
    return {from_c(c.size), Interpolation(c.interpolation), Sampling(c.sampling)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("size", size);
    visit("interpolation", interpolation);
    visit("sampling", sampling);
  }
};

// Input `[.., K]`, weights `[O, K]` and optional bias `[O]` give `[.., O]`. Quantization is as
// for `Conv2d`. A float input may also meet weights that are quantized in any way, which then
// stand for their real values. Since level 2, a `Float32` input may meet weights of 16-bit floats.
struct FullyConnected {
  static constexpr Kind KIND = Kind::FullyConnected;
  // The least and greatest result.
  Bounds activation;
  // How a float input may be rounded, if the weights are quantized.
  // Since level 2.
  InputPrecision input_precision;
  // Whether the weights are stored as `[K, O]`. Such weights must be floats.
  // Since level 2.
  bool transposed_weights;

  static FullyConnected read(const TenonLayer &layer) {
    const TenonFullyConnected c = tenon_read_fully_connected(&layer);
    return {c.activation, InputPrecision(c.input_precision), c.transposed_weights};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("activation", activation);
    visit("input_precision", input_precision);
    visit("transposed_weights", transposed_weights);
  }
};

// `[.., M, K]` times `[.., K, N]` gives `[.., M, N]`. The leading axes broadcast.
struct MatMul {
  static constexpr Kind KIND = Kind::MatMul;
  // Whether the first operand is stored as `[.., K, M]`.
  bool transpose_a;
  // Whether the second operand is stored as `[.., N, K]`.
  bool transpose_b;

  static MatMul read(const TenonLayer &layer) {
    const TenonMatMul c = tenon_read_mat_mul(&layer);
    return {c.transpose_a, c.transpose_b};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("transpose_a", transpose_a);
    visit("transpose_b", transpose_b);
  }
};

// Applies a function to each element.
struct Unary {
  static constexpr Kind KIND = Kind::Unary;
  // The function.
  UnaryFunction function;
  // The function's first parameter, if it has one.
  float alpha;
  // The function's second parameter, if it has one.
  float beta;

  static Unary read(const TenonLayer &layer) {
    const TenonUnary c = tenon_read_unary(&layer);
    return {UnaryFunction(c.function), c.alpha, c.beta};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("function", function);
    visit("alpha", alpha);
    visit("beta", beta);
  }
};

// Limits each element to a range: the ReLU family.
struct Clamp {
  static constexpr Kind KIND = Kind::Clamp;
  // The least and greatest result.
  Bounds bounds;

  static Clamp read(const TenonLayer &layer) {
    const TenonClamp c = tenon_read_clamp(&layer);
    return {c.bounds};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("bounds", bounds);
  }
};

// Applies a function to each pair of elements of two inputs.
struct Binary {
  static constexpr Kind KIND = Kind::Binary;
  // The function.
  BinaryFunction function;
  // The least and greatest result.
  Bounds activation;

  static Binary read(const TenonLayer &layer) {
    const TenonBinary c = tenon_read_binary(&layer);
    return {BinaryFunction(c.function), c.activation};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("function", function);
    visit("activation", activation);
  }
};

// Compares each pair of elements of two inputs, giving `Bool`.
struct Compare {
  static constexpr Kind KIND = Kind::Compare;
  // The comparison.
  Comparison comparison;

  static Compare read(const TenonLayer &layer) {
    const TenonCompare c = tenon_read_compare(&layer);
    return {Comparison(c.comparison)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("comparison", comparison);
  }
};

// Takes its second input where its first, a `Bool`, is set, and its third elsewhere.
struct Select {
  static constexpr Kind KIND = Kind::Select;
  static Select read(const TenonLayer &) { return {}; }
  template <class Visit> void for_each(Visit &&) const {}
};

// Converts stored values to the output's data type, and ignores quantization on both sides, so
// it can also relabel a tensor. Floats become integers by rounding towards zero and
// saturating; integers wrap; whatever is not zero is true.
struct Cast {
  static constexpr Kind KIND = Kind::Cast;
  static Cast read(const TenonLayer &) { return {}; }
  template <class Visit> void for_each(Visit &&) const {}
};

// Stores floats, or quantized values, in the output's quantization, saturating.
struct Quantize {
  static constexpr Kind KIND = Kind::Quantize;
  // Where ties go.
  Rounding rounding;

  static Quantize read(const TenonLayer &layer) {
    const TenonQuantize c = tenon_read_quantize(&layer);
    return {Rounding(c.rounding)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("rounding", rounding);
  }
};

// Gives the real values of a quantized tensor, as floats.
struct Dequantize {
  static constexpr Kind KIND = Kind::Dequantize;
  static Dequantize read(const TenonLayer &) { return {}; }
  template <class Visit> void for_each(Visit &&) const {}
};

// Combines the elements along some axes.
struct Reduce {
  static constexpr Kind KIND = Kind::Reduce;
  // How they are combined.
  ReduceFunction function;
  // The axes, ascending.
  Span<const int64_t> axes;

  static Reduce read(const TenonLayer &layer) {
    const TenonReduce c = tenon_read_reduce(&layer);
    return {ReduceFunction(c.function), from_c(c.axes)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("function", function);
    visit("axes", axes);
  }
};

// The index of the greatest element along an axis, as `Int64` or `Int32`.
struct ArgReduce {
  static constexpr Kind KIND = Kind::ArgReduce;
  // The axis.
  int64_t axis;
  // Whether the least element is sought instead.
  bool smallest;
  // Whether the last of equal elements wins, rather than the first.
  bool last;

  static ArgReduce read(const TenonLayer &layer) {
    const TenonArgReduce c = tenon_read_arg_reduce(&layer);
    return {c.axis, c.smallest, c.last};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
    visit("smallest", smallest);
    visit("last", last);
  }
};

// Running sums along an axis.
struct CumSum {
  static constexpr Kind KIND = Kind::CumSum;
  // The axis.
  int64_t axis;
  // Whether a sum leaves out its own element.
  bool exclusive;
  // Whether the sums run from the end.
  bool reverse;

  static CumSum read(const TenonLayer &layer) {
    const TenonCumSum c = tenon_read_cum_sum(&layer);
    return {c.axis, c.exclusive, c.reverse};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
    visit("exclusive", exclusive);
    visit("reverse", reverse);
  }
};

// The `k` greatest elements along an axis, best first, and their indices as `Int64`. Of equal
// elements the earlier comes first.
struct TopK {
  static constexpr Kind KIND = Kind::TopK;
  // The axis.
  int64_t axis;
  // How many are kept.
  int64_t k;
  // Whether the least elements are sought instead.
  bool smallest;

  static TopK read(const TenonLayer &layer) {
    const TenonTopK c = tenon_read_top_k(&layer);
    return {c.axis, c.k, c.smallest};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
    visit("k", k);
    visit("smallest", smallest);
  }
};

// `exp(beta * x)` over its sum along an axis.
struct Softmax {
  static constexpr Kind KIND = Kind::Softmax;
  // The axis.
  int64_t axis;
  // The inverse temperature.
  float beta;
  // Whether the logarithm of the result is given.
  bool log;

  static Softmax read(const TenonLayer &layer) {
    const TenonSoftmax c = tenon_read_softmax(&layer);
    return {c.axis, c.beta, c.log};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
    visit("beta", beta);
    visit("log", log);
  }
};

// `(x - mean) / sqrt(variance + epsilon) * scale + bias` on floats. The inputs are `x`
// `[.., C]`, then `scale`, `bias`, `mean` and `variance`, each `[C]`.
struct BatchNorm {
  static constexpr Kind KIND = Kind::BatchNorm;
  // Keeps the divisor from zero.
  float epsilon;

  static BatchNorm read(const TenonLayer &layer) {
    const TenonBatchNorm c = tenon_read_batch_norm(&layer);
    return {c.epsilon};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("epsilon", epsilon);
  }
};

// Brings the last axis of floats `[.., C]` to mean 0 and variance 1, multiplies by a scale
// `[C]` and adds an optional bias `[C]`.
struct LayerNorm {
  static constexpr Kind KIND = Kind::LayerNorm;
  // Added to the variance.
  float epsilon;
  // Whether the mean is taken to be zero, which gives RMS normalisation.
  bool rms;

  static LayerNorm read(const TenonLayer &layer) {
    const TenonLayerNorm c = tenon_read_layer_norm(&layer);
    return {c.epsilon, c.rms};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("epsilon", epsilon);
    visit("rms", rms);
  }
};

// The same elements, in the same order, in another shape.
struct Reshape {
  static constexpr Kind KIND = Kind::Reshape;
  // The output's shape.
  Span<const int64_t> shape;

  static Reshape read(const TenonLayer &layer) {
    const TenonReshape c = tenon_read_reshape(&layer);
    return {from_c(c.shape)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("shape", shape);
  }
};

// Permutes the axes. Scales along an axis move with it.
struct Transpose {
  static constexpr Kind KIND = Kind::Transpose;
  // For each axis of the output, the axis of the input that it is.
  Span<const int64_t> axes;

  static Transpose read(const TenonLayer &layer) {
    const TenonTranspose c = tenon_read_transpose(&layer);
    return {from_c(c.axes)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axes", axes);
  }
};

// Joins one or more inputs of one quantization along an axis.
struct Concat {
  static constexpr Kind KIND = Kind::Concat;
  // The axis.
  int64_t axis;

  static Concat read(const TenonLayer &layer) {
    const TenonConcat c = tenon_read_concat(&layer);
    return {c.axis};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
  }
};

// Cuts its input into consecutive parts along an axis.
struct Split {
  static constexpr Kind KIND = Kind::Split;
  // The axis.
  int64_t axis;
  // The size of each part.
  Span<const int64_t> sizes;

  static Split read(const TenonLayer &layer) {
    const TenonSplit c = tenon_read_split(&layer);
    return {c.axis, from_c(c.sizes)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
    visit("sizes", sizes);
  }
};

// Along each axis, output index `i` reads input index `start + i * step`.
struct Slice {
  static constexpr Kind KIND = Kind::Slice;
  // The first index along each axis.
  Span<const int64_t> starts;
  // The step along each axis. A negative one reverses.
  Span<const int64_t> steps;
  // The output's shape.
  Span<const int64_t> sizes;

  static Slice read(const TenonLayer &layer) {
    const TenonSlice c = tenon_read_slice(&layer);
    return {from_c(c.starts), from_c(c.steps), from_c(c.sizes)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("starts", starts);
    visit("steps", steps);
    visit("sizes", sizes);
  }
};

// Pads each axis. An optional second input of one element is the value to pad with.
struct Pad {
  static constexpr Kind KIND = Kind::Pad;
  // The cells before each axis.
  Span<const int64_t> before;
  // The cells after each axis.
  Span<const int64_t> after;
  // What the cells hold.
  PadMode mode;

  static Pad read(const TenonLayer &layer) {
    const TenonPad c = tenon_read_pad(&layer);
    return {from_c(c.before), from_c(c.after), PadMode(c.mode)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("before", before);
    visit("after", after);
    visit("mode", mode);
  }
};

// Repeats its input along axes of size 1.
struct Broadcast {
  static constexpr Kind KIND = Kind::Broadcast;
  // The output's shape, of the input's rank.
  Span<const int64_t> shape;

  static Broadcast read(const TenonLayer &layer) {
    const TenonBroadcast c = tenon_read_broadcast(&layer);
    return {from_c(c.shape)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("shape", shape);
  }
};

// Picks slices of its first input along an axis, which the indices' axes replace. Since level 2,
// it can also pick rows of a matrix of 2, 4 or 8 bits that is quantized by row, or in blocks
// along its rows. The output is then the real values of those rows, as `Float32`.
struct Gather {
  static constexpr Kind KIND = Kind::Gather;
  // The axis.
  int64_t axis;
  // How many leading axes the data and the indices share.
  int64_t batch_axes;

  static Gather read(const TenonLayer &layer) {
    const TenonGather c = tenon_read_gather(&layer);
    return {c.axis, c.batch_axes};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
    visit("batch_axes", batch_axes);
  }
};

// For each index, the element of the first input that has the same coordinates as the index,
// except along `axis`, where the index's value is the coordinate.
struct GatherElements {
  static constexpr Kind KIND = Kind::GatherElements;
  // The axis.
  int64_t axis;

  static GatherElements read(const TenonLayer &layer) {
    const TenonGatherElements c = tenon_read_gather_elements(&layer);
    return {c.axis};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
  }
};

// Picks slices of its first input by the coordinates in the last axis of its second.
struct GatherNd {
  static constexpr Kind KIND = Kind::GatherNd;
  // How many leading axes the data and the indices share.
  int64_t batch_axes;

  static GatherNd read(const TenonLayer &layer) {
    const TenonGatherNd c = tenon_read_gather_nd(&layer);
    return {c.batch_axes};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("batch_axes", batch_axes);
  }
};

// A copy of the data with updates where `GatherElements` would read. The inputs are the data,
// the indices and the updates.
struct ScatterElements {
  static constexpr Kind KIND = Kind::ScatterElements;
  // The axis.
  int64_t axis;
  // How an update is applied.
  ScatterFunction function;

  static ScatterElements read(const TenonLayer &layer) {
    const TenonScatterElements c = tenon_read_scatter_elements(&layer);
    return {c.axis, ScatterFunction(c.function)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
    visit("function", function);
  }
};

// A copy of the data with updates where `GatherNd` would read. The inputs are the data, the
// indices and the updates.
struct ScatterNd {
  static constexpr Kind KIND = Kind::ScatterNd;
  // How an update is applied.
  ScatterFunction function;

  static ScatterNd read(const TenonLayer &layer) {
    const TenonScatterNd c = tenon_read_scatter_nd(&layer);
    return {ScatterFunction(c.function)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("function", function);
  }
};

// Decodes the boxes of an SSD detector and suppresses overlapping ones, as
// `TFLite_Detection_PostProcess` does. The inputs, each `Float32` or quantized, are encodings
// `[1, A, 4 or more]`, scores `[1, A, classes or classes + 1]` (a first extra one is the
// background) and anchors `[A, 4]` as centre y, centre x, height and width. The `Float32`
// outputs are boxes `[1, D, 4]` (top, left, bottom, right), classes `[1, D]`, scores `[1, D]`
// and the count `[1]`, with `D = max_detections * classes_per_detection`. Unused rows are zero.
struct DetectionPostProcess {
  static constexpr Kind KIND = Kind::DetectionPostProcess;
  // The number of classes, without the background.
  int64_t classes;
  // The most boxes that are kept.
  int64_t max_detections;
  // How many classes are reported for each box, unless `per_class` is set.
  int64_t classes_per_detection;
  // Whether each class is suppressed on its own, rather than each box by its best class.
  bool per_class;
  // With `per_class`, the most boxes that one class keeps.
  int64_t detections_per_class;
  // The least score that is kept.
  float score_threshold;
  // A box that overlaps a better one by more than this is dropped.
  float iou_threshold;
  // What the encodings of y, x, height and width are divided by.
  std::array<float, 4> scales;

  static DetectionPostProcess read(const TenonLayer &layer) {
    const TenonDetectionPostProcess c = tenon_read_detection_post_process(&layer);
    return {c.classes, c.max_detections, c.classes_per_detection, c.per_class, c.detections_per_class, c.score_threshold, c.iou_threshold, from_c(c.scales)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("classes", classes);
    visit("max_detections", max_detections);
    visit("classes_per_detection", classes_per_detection);
    visit("per_class", per_class);
    visit("detections_per_class", detections_per_class);
    visit("score_threshold", score_threshold);
    visit("iou_threshold", iou_threshold);
    visit("scales", scales);
  }
};

// An operator that Tenon has never heard of, with any inputs and outputs. It is never folded.
struct Custom {
  static constexpr Kind KIND = Kind::Custom;
  // The operator's name in the model.
  std::string_view operator_name;
  // Its options, as the model stores them.
  Span<const uint8_t> options;

  static Custom read(const TenonLayer &layer) {
    const TenonCustom c = tenon_read_custom(&layer);
    return {text_from_c(c.operator_name), from_c(c.options)};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("operator", operator_name);
    visit("options", options);
  }
};

// Long short-term memory with `C` cells, over `T` steps. The inputs are, in order:
//
// - the sequence `[T, B, I]`, the hidden state `[B, P]` and the cell state `[B, C]`;
// - with `lengths`, the lengths `[B]`;
// - input weights `[G * C, I]`, recurrent weights `[G * C, P]` and a bias `[G * C]`, whose `G`
//   gates are input (unless `coupled_gates` is set), forget, cell and output;
// - with `peephole`, weights `[(G - 1) * C]` for every gate but the cell gate;
// - with `layer_norm`, scales `[G * C]`;
// - with `projection`, weights `[P, C]` and a bias `[P]`. Without it, `P` is `C`.
//
// The outputs are each step's hidden state `[T, B, P]`, then the last hidden and cell states,
// quantized like the states that came in. A gate sums its two products and its peephole, is
// normalised, and then gets its bias. The output gate's peephole sees the new cell.
//
// In the integer form the sequence, the hidden state and the matrices have 8 bits, and the
// cell state, peepholes and normalisation scales have 16. Weights have one scale, or one for
// each row. The biases are `Int32`. That of the gates is in units of the sequence's scale
// times the input weights', or with `layer_norm` of the normalisation's scale over 1024. That
// of the projection is in units of `hidden_scale` times the projection weights' scale.
struct Lstm {
  static constexpr Kind KIND = Kind::Lstm;
  // Whether the input gate is one minus the forget gate (CIFG).
  bool coupled_gates;
  // Whether the gates also see the cell.
  bool peephole;
  // Whether each gate is brought to mean 0 and variance 1, with an epsilon of 1e-8.
  bool layer_norm;
  // Whether the gated cell passes through a matrix to become the hidden state.
  bool projection;
  // The greatest magnitude of the cell state.
  float cell_clip;
  // The greatest magnitude of the projection.
  float projection_clip;
  // Whether the steps run from last to first. Each result stays at its input's place.
  bool reverse;
  // The activation of the cell gate and of the cell. The other gates use the sigmoid.
  CellActivation activation;
  // In the integer form, the scales of the 16-bit sums of the input, forget, cell and output
  // gates, before any normalisation.
  std::array<float, 4> gate_scales;
  // In the integer form, the scale of the `Int8` values that the projection reads.
  float hidden_scale;
  // Their zero point.
  int64_t hidden_zero_point;
  // Whether each sample has a length of its own.
  // Since level 2.
  bool lengths;
  // In the float form, the greatest magnitude of each gate before its activation.
  // Since level 2.
  float gate_clip;

  static Lstm read(const TenonLayer &layer) {
    const TenonLstm c = tenon_read_lstm(&layer);
    return {c.coupled_gates, c.peephole, c.layer_norm, c.projection, c.cell_clip, c.projection_clip, c.reverse, CellActivation(c.activation), from_c(c.gate_scales), c.hidden_scale, c.hidden_zero_point, c.lengths, c.gate_clip};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("coupled_gates", coupled_gates);
    visit("peephole", peephole);
    visit("layer_norm", layer_norm);
    visit("projection", projection);
    visit("cell_clip", cell_clip);
    visit("projection_clip", projection_clip);
    visit("reverse", reverse);
    visit("activation", activation);
    visit("gate_scales", gate_scales);
    visit("hidden_scale", hidden_scale);
    visit("hidden_zero_point", hidden_zero_point);
    visit("lengths", lengths);
    visit("gate_clip", gate_clip);
  }
};

// `softmax(scale * q k' + mask) v` on floats. Queries `[B, H, L, D]`, keys `[B, G, S, D]` and
// values `[B, G, S, E]` give `[B, H, L, E]`. Head `h` reads group `h / (H / G)`. The optional
// mask broadcasts to `[B, H, L, S]`. A query whose every key is masked by minus infinity gives
// NaN, as `Softmax` does.
//
// `causal`, or a mask of -1e30 or less, hides a key. The mask then replaces the score, so NaN
// or infinity in a hidden key has no effect. Neither has NaN or infinity in a value whose
// weight is zero. A backend that keeps this rule declares the property `hidden_keys` as
// `ignored`. Other backends may just add the mask to the score.
struct Attention {
  static constexpr Kind KIND = Kind::Attention;
  // What the products of queries and keys are multiplied by, usually `1 / sqrt(D)`.
  float scale;
  // Whether query `i` sees only the keys up to `i + S - L`, so that the last sees them all.
  bool causal;
  // Whether there is a last input, `Int32` `[B]`, that says how many keys each row of the
  // batch has. It is clamped to `0..=S`, and stands for `S` in the other attributes. The
  // keys, values and mask terms beyond it have no effect, whatever they hold, and should
  // cost no time: they are the unused part of a cache. A query without keys gives NaN.
  // Since level 2.
  bool counted;
  // If it is not 0, query `i` sees only the keys after `i + S - L - window`. With `causal`
  // those are its own key and the `window - 1` before it.
  // Since level 2.
  int64_t window;
  // If it is not 0, each scaled product `x` becomes `soft_cap * tanh(x / soft_cap)` before
  // the mask is added.
  // Since level 2.
  float soft_cap;
  // Whether a query whose weights are NaN gives zeros, as in PyTorch's exports. It may still
  // give NaN in a column in which one of the row's values is NaN or infinite.
  // Since level 2.
  bool zeroes_nan_weights;

  static Attention read(const TenonLayer &layer) {
    const TenonAttention c = tenon_read_attention(&layer);
    return {c.scale, c.causal, c.counted, c.window, c.soft_cap, c.zeroes_nan_weights};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("scale", scale);
    visit("causal", causal);
    visit("counted", counted);
    visit("window", window);
    visit("soft_cap", soft_cap);
    visit("zeroes_nan_weights", zeroes_nan_weights);
  }
};

// Quantizes `Float32` values by their own range, widened to hold zero, with ties to even. The
// outputs are the plain `Uint8` values, then the `Float32` scale and the `Uint8` zero point,
// both of rank 0. If every value is zero, the scale is 1.
struct DynamicQuantize {
  static constexpr Kind KIND = Kind::DynamicQuantize;
  static DynamicQuantize read(const TenonLayer &) { return {}; }
  template <class Visit> void for_each(Visit &&) const {}
};

// `(a - a_zero)` times `(b - b_zero)` as `Int32`, for scales that are known only at run time.
// The inputs are plain 8-bit integers: `a` `[.., M, K]`, `b` `[.., K, N]`, `a_zero`
// `[.., M, 1]` and `b_zero` `[.., 1, N]`. A zero point has its operand's type and rank, and
// any of its axes may be 1. The leading axes of `a` and `b` broadcast.
struct IntegerMatMul {
  static constexpr Kind KIND = Kind::IntegerMatMul;
  static IntegerMatMul read(const TenonLayer &) { return {}; }
  template <class Visit> void for_each(Visit &&) const {}
};

// For each picture and class, keeps the best boxes that no better one overlaps. The inputs,
// floats or quantized, are boxes `[B, A, 4]`, as two opposite corners, and scores `[B, C, A]`.
// The `Int64` outputs are rows of picture, class and box `[B * C * min(max_per_class, A), 3]`,
// ordered by picture, class and falling score, and their count `[1]`. Unused rows are zero.
struct NonMaxSuppression {
  static constexpr Kind KIND = Kind::NonMaxSuppression;
  // The most boxes that one class of one picture keeps.
  int64_t max_per_class;
  // A box that overlaps a better one by more than this is dropped.
  float iou_threshold;
  // Only scores above this are kept.
  float score_threshold;

  static NonMaxSuppression read(const TenonLayer &layer) {
    const TenonNonMaxSuppression c = tenon_read_non_max_suppression(&layer);
    return {c.max_per_class, c.iou_threshold, c.score_threshold};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("max_per_class", max_per_class);
    visit("iou_threshold", iou_threshold);
    visit("score_threshold", score_threshold);
  }
};

// The coordinates of the elements that are not zero, in order. The `Int64` outputs are one row
// for each element of the input `[elements, rank]`, and the count `[1]` of those in use. The
// other rows are zero.
struct NonZero {
  static constexpr Kind KIND = Kind::NonZero;
  static NonZero read(const TenonLayer &) { return {}; }
  template <class Visit> void for_each(Visit &&) const {}
};

// `x / (bias + alpha * sum) ^ beta` on floats, with the sum of the squares of a window along
// the last axis. The window ends where the axis does.
struct LocalResponseNorm {
  static constexpr Kind KIND = Kind::LocalResponseNorm;
  // How many elements before `x` the window holds.
  int64_t before;
  // How many elements after `x` it holds.
  int64_t after;
  // Keeps the divisor from zero.
  float bias;
  // The weight of the sum, which is not divided by the window's size.
  float alpha;
  // The exponent.
  float beta;

  static LocalResponseNorm read(const TenonLayer &layer) {
    const TenonLocalResponseNorm c = tenon_read_local_response_norm(&layer);
    return {c.before, c.after, c.bias, c.alpha, c.beta};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("before", before);
    visit("after", after);
    visit("bias", bias);
    visit("alpha", alpha);
    visit("beta", beta);
  }
};

// A gated recurrent unit with `C` cells, over `T` steps of floats. The inputs are, in order:
//
// - the sequence `[T, B, I]` and the hidden state `[B, C]`;
// - with `lengths`, the lengths `[B]`;
// - input weights `[G * C, I]`, recurrent weights `[G * C, C]`, and a bias `[G * C]` for each
//   of them. The `G` parts are the update gate, the reset gate and the candidate.
//
// The outputs are each step's hidden state `[T, B, C]`, and the last hidden state.
//
// Each part sums its product with the input, its product with the hidden state and both
// biases. The gates apply the sigmoid. The candidate's product reads the hidden state times
// the reset gate. The new state is `candidate + update * (hidden - candidate)`.
// Since level 2.
struct Gru {
  static constexpr Kind KIND = Kind::Gru;
  // Whether the reset gate multiplies the candidate's recurrent product and its bias, rather
  // than the hidden state. ONNX calls this `linear_before_reset`.
  // Since level 2.
  bool reset_after;
  // Whether the steps run from last to first. Each result stays at its input's place.
  // Since level 2.
  bool reverse;
  // The greatest magnitude of each sum, before its activation.
  // Since level 2.
  float clip;
  // The activation of the candidate.
  // Since level 2.
  CellActivation activation;
  // Whether each sample has a length of its own.
  // Since level 2.
  bool lengths;
  // Whether there are no gates, as in a plain RNN. `G` is then 1, and the candidate is the
  // new state.
  // Since level 2.
  bool ungated;

  static Gru read(const TenonLayer &layer) {
    const TenonGru c = tenon_read_gru(&layer);
    return {c.reset_after, c.reverse, c.clip, CellActivation(c.activation), c.lengths, c.ungated};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("reset_after", reset_after);
    visit("reverse", reverse);
    visit("clip", clip);
    visit("activation", activation);
    visit("lengths", lengths);
    visit("ungated", ungated);
  }
};

// The discrete Fourier transform of floats `[.., S, P]` along the axis of `S`. The last axis
// holds a real number, or the real and the imaginary part of a complex number. With `N` for
// `length`, the input is cut or padded with zeros to `N` numbers, and the output `[.., N, 2]`
// is `y[k] = sum(x[n] * exp(-2 * pi * i * k * n / N))`.
//
// In the transform of finite real numbers, the imaginary parts of `y[0]` and, for an even `N`,
// of `y[N / 2]` are exactly +0.
// Since level 2.
struct Fft {
  static constexpr Kind KIND = Kind::Fft;
  // The number of points, from 1 to 2^24. It may have any factors.
  // Since level 2.
  int64_t length;
  // Whether the exponent is positive, and the sum is divided by `N`.
  // Since level 2.
  bool inverse;
  // Whether only the first `N / 2 + 1` numbers of the spectrum are stored. The forward
  // transform then gives `[.., N / 2 + 1, 2]`. The inverse reads that many, takes the rest
  // to be their conjugates, and gives the real parts `[.., N, 1]`.
  // Since level 2.
  bool one_sided;

  static Fft read(const TenonLayer &layer) {
    const TenonFft c = tenon_read_fft(&layer);
    return {c.length, c.inverse, c.one_sided};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("length", length);
    visit("inverse", inverse);
    visit("one_sided", one_sided);
  }
};

// Divides boxes into bins, and pools bilinear samples in each bin. Float images `[N, H, W, C]`,
// boxes `[R, 4]` and the index `[R]` of each box's image give `[R, height, width, C]`. A box
// is its left, top, right and bottom. The indices are treated as in `Gather`.
//
// Along each axis, in float32: a box's ends are multiplied by `spatial_scale`. With
// `half_pixel` both are then lowered by 0.5, and without it the box is at least 1 long. Of `n`
// samples in a bin, sample `i` lies at `start + bin * size + (i + 0.5) * size / n`, where
// `size` is the length of a bin. A sample below -1, or above the image's size, is zero. Any
// other is clamped to the image. A bin gives the mean of its samples, or zero if it has none.
//
// The results are unspecified for a box with an end that is NaN, or more than 2^24 from zero.
// Since level 2.
struct RoiAlign {
  static constexpr Kind KIND = Kind::RoiAlign;
  // The bins along the height and the width of a box.
  // Since level 2.
  std::array<int64_t, 2> output_size;
  // The samples along each side of a bin, up to 2^16. 0 means the bin's size, rounded up.
  // Since level 2.
  int64_t sampling_ratio;
  // The image's cells in one unit of a box's coordinates.
  // Since level 2.
  float spatial_scale;
  // Whether the centre of the first cell is at 0.5 rather than at 0.
  // Since level 2.
  bool half_pixel;
  // Whether a bin gives the greatest of the four weighted terms of any of its samples, as in
  // ONNX, rather than the mean.
  // Since level 2.
  bool maximum;

  static RoiAlign read(const TenonLayer &layer) {
    const TenonRoiAlign c = tenon_read_roi_align(&layer);
    return {from_c(c.output_size), c.sampling_ratio, c.spatial_scale, c.half_pixel, c.maximum};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("output_size", output_size);
    visit("sampling_ratio", sampling_ratio);
    visit("spatial_scale", spatial_scale);
    visit("half_pixel", half_pixel);
    visit("maximum", maximum);
  }
};

// The `Conv2d` of `input - input_zero` by `weights - weights_zero` as `Int32`, for scales that
// are known only at run time. The inputs are plain 8-bit integers: `input` `[N, H, W, C]`,
// `weights` `[O, KH, KW, C / groups]`, `input_zero` `[1]`, and `weights_zero` `[1]` or `[O]`.
// A zero point has its operand's type. Padding holds `input_zero`.
// Since level 2.
struct IntegerConv2d {
  static constexpr Kind KIND = Kind::IntegerConv2d;
  // The distance between windows: height, width.
  // Since level 2.
  std::array<int64_t, 2> strides;
  // The distance between taps.
  // Since level 2.
  std::array<int64_t, 2> dilations;
  // Top, left.
  // Since level 2.
  std::array<int64_t, 2> pads_before;
  // Bottom, right.
  // Since level 2.
  std::array<int64_t, 2> pads_after;
  // Input and output channels are split into this many independent groups.
  // Since level 2.
  int64_t groups;

  static IntegerConv2d read(const TenonLayer &layer) {
    const TenonIntegerConv2d c = tenon_read_integer_conv2d(&layer);
    return {from_c(c.strides), from_c(c.dilations), from_c(c.pads_before), from_c(c.pads_after), c.groups};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads_before", pads_before);
    visit("pads_after", pads_after);
    visit("groups", groups);
  }
};

// The data with consecutive rows along an axis replaced. The inputs are the data, the update,
// which has the data's shape except along that axis, and the `Int32` starts. There is one
// start, or one for each index along axis 0. Row `i` of the update goes to the index
// `start + i`. A negative index counts from the end, and one that is out of range fails the run.
// Since level 2.
struct UpdateSlice {
  static constexpr Kind KIND = Kind::UpdateSlice;
  // The axis.
  // Since level 2.
  int64_t axis;
  // Whether the output's buffer already holds the data when the run begins, so that only the
  // update is written. The data is then an input of the graph that nothing else reads, and
  // its buffer arrives empty. The output is an output of the graph. So state is updated where
  // it lies, and still no two buffers of a run overlap.
  // Since level 2.
  bool in_place;

  static UpdateSlice read(const TenonLayer &layer) {
    const TenonUpdateSlice c = tenon_read_update_slice(&layer);
    return {c.axis, c.in_place};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("axis", axis);
    visit("in_place", in_place);
  }
};

// Rotates `P` pairs of elements in each head of the floats `[B, H, L, D]`, by the cosines and
// the sines in its other two inputs, which are `[B or 1, L or 1, P]`. The pair `(x, y)` becomes
// `(x cos - y sin, y cos + x sin)`. The elements from `2 P` on are copied.
// Since level 2.
struct Rotary {
  static constexpr Kind KIND = Kind::Rotary;
  // Whether pair `p` is the elements `2 p` and `2 p + 1`, rather than `p` and `P + p`.
  // Since level 2.
  bool interleaved;

  static Rotary read(const TenonLayer &layer) {
    const TenonRotary c = tenon_read_rotary(&layer);
    return {c.interleaved};
  }
  template <class Visit> void for_each(Visit &&visit) const {
    visit("interleaved", interleaved);
  }
};

// Calls `visit` with the layer's descriptor, unless the kind is newer than this header.
template <class Visit> void with_descriptor(const TenonLayer &layer, Visit &&visit) {
  switch (Kind(layer.kind)) {
    case Kind::Conv2d: visit(Conv2d::read(layer)); break;
    case Kind::DepthwiseConv2d: visit(DepthwiseConv2d::read(layer)); break;
    case Kind::TransposeConv2d: visit(TransposeConv2d::read(layer)); break;
    case Kind::Conv3d: visit(Conv3d::read(layer)); break;
    case Kind::Pool2d: visit(Pool2d::read(layer)); break;
    case Kind::Pool3d: visit(Pool3d::read(layer)); break;
    case Kind::Resize: visit(Resize::read(layer)); break;
    case Kind::FullyConnected: visit(FullyConnected::read(layer)); break;
    case Kind::MatMul: visit(MatMul::read(layer)); break;
    case Kind::Unary: visit(Unary::read(layer)); break;
    case Kind::Clamp: visit(Clamp::read(layer)); break;
    case Kind::Binary: visit(Binary::read(layer)); break;
    case Kind::Compare: visit(Compare::read(layer)); break;
    case Kind::Select: visit(Select::read(layer)); break;
    case Kind::Cast: visit(Cast::read(layer)); break;
    case Kind::Quantize: visit(Quantize::read(layer)); break;
    case Kind::Dequantize: visit(Dequantize::read(layer)); break;
    case Kind::Reduce: visit(Reduce::read(layer)); break;
    case Kind::ArgReduce: visit(ArgReduce::read(layer)); break;
    case Kind::CumSum: visit(CumSum::read(layer)); break;
    case Kind::TopK: visit(TopK::read(layer)); break;
    case Kind::Softmax: visit(Softmax::read(layer)); break;
    case Kind::BatchNorm: visit(BatchNorm::read(layer)); break;
    case Kind::LayerNorm: visit(LayerNorm::read(layer)); break;
    case Kind::Reshape: visit(Reshape::read(layer)); break;
    case Kind::Transpose: visit(Transpose::read(layer)); break;
    case Kind::Concat: visit(Concat::read(layer)); break;
    case Kind::Split: visit(Split::read(layer)); break;
    case Kind::Slice: visit(Slice::read(layer)); break;
    case Kind::Pad: visit(Pad::read(layer)); break;
    case Kind::Broadcast: visit(Broadcast::read(layer)); break;
    case Kind::Gather: visit(Gather::read(layer)); break;
    case Kind::GatherElements: visit(GatherElements::read(layer)); break;
    case Kind::GatherNd: visit(GatherNd::read(layer)); break;
    case Kind::ScatterElements: visit(ScatterElements::read(layer)); break;
    case Kind::ScatterNd: visit(ScatterNd::read(layer)); break;
    case Kind::DetectionPostProcess: visit(DetectionPostProcess::read(layer)); break;
    case Kind::Custom: visit(Custom::read(layer)); break;
    case Kind::Lstm: visit(Lstm::read(layer)); break;
    case Kind::Attention: visit(Attention::read(layer)); break;
    case Kind::DynamicQuantize: visit(DynamicQuantize::read(layer)); break;
    case Kind::IntegerMatMul: visit(IntegerMatMul::read(layer)); break;
    case Kind::NonMaxSuppression: visit(NonMaxSuppression::read(layer)); break;
    case Kind::NonZero: visit(NonZero::read(layer)); break;
    case Kind::LocalResponseNorm: visit(LocalResponseNorm::read(layer)); break;
    case Kind::Gru: visit(Gru::read(layer)); break;
    case Kind::Fft: visit(Fft::read(layer)); break;
    case Kind::RoiAlign: visit(RoiAlign::read(layer)); break;
    case Kind::IntegerConv2d: visit(IntegerConv2d::read(layer)); break;
    case Kind::UpdateSlice: visit(UpdateSlice::read(layer)); break;
    case Kind::Rotary: visit(Rotary::read(layer)); break;
  }
}

}  // namespace tenon::plugin

#endif
