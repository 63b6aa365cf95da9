// Typed attributes and printable names, for a Tenon plugin in C99. It is generated from the same
// declarations as tenon_plugin.h, which says what each layer computes.
//
// Each kind that has attributes has a struct and a reader, which fills in the defaults:
//
//   if (layer->kind != TENON_LAYER_CONV2D) return refuse(tenon_name_of_kind(layer->kind));
//   TenonConv2d conv = tenon_read_conv2d(layer);
//   if (conv.dilations[0] != 1 || conv.dilations[1] != 1) return refuse("no dilation");
//
// Handle or refuse every member. One that is newer than the plugin's level keeps its default. A
// list points into the graph, and so lasts only for the call that the graph came with.
//
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef TENON_LAYERS_H
#define TENON_LAYERS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "tenon_plugin.h"

typedef struct TenonInts {
  const int64_t *values;
  size_t count;
} TenonInts;

// Text has no zero at its end.
typedef struct TenonBytes {
  const uint8_t *values;
  size_t count;
} TenonBytes;

// Limits on a real result, which is how the ReLU family is fused into a layer. NaN stays NaN.
typedef struct TenonBounds {
  float min, max;
} TenonBounds;

// ==== Attributes by key ====

// The attribute with this key, or null if it is at its default.
static inline const TenonAttribute *tenon_attribute_find(const TenonAttribute *attributes,
                                                         uint32_t count, uint32_t key) {
  for (uint32_t i = 0; i < count; i++) {
    if (attributes[i].key == key) return &attributes[i];
  }
  return NULL;
}

// Each of these leaves its result as it is if the layer lacks the attribute.

static inline void tenon_attribute_ints(const TenonLayer *layer, uint32_t key, int64_t *values,
                                        size_t count) {
  const TenonAttribute *it = tenon_attribute_find(layer->attributes, layer->attribute_count, key);
  if (!it || it->value_type != TENON_ATTRIBUTE_INTS || it->count != count) return;
  for (size_t i = 0; i < count; i++) values[i] = ((const int64_t *)it->values)[i];
}

static inline void tenon_attribute_floats(const TenonLayer *layer, uint32_t key, float *values,
                                          size_t count) {
  const TenonAttribute *it = tenon_attribute_find(layer->attributes, layer->attribute_count, key);
  if (!it || it->value_type != TENON_ATTRIBUTE_FLOATS || it->count != count) return;
  for (size_t i = 0; i < count; i++) values[i] = ((const float *)it->values)[i];
}

static inline void tenon_attribute_flag(const TenonLayer *layer, uint32_t key, bool *flag) {
  int64_t value = *flag;
  tenon_attribute_ints(layer, key, &value, 1);
  *flag = value != 0;
}

static inline void tenon_attribute_choice(const TenonLayer *layer, uint32_t key, uint32_t *choice) {
  int64_t value = *choice;
  tenon_attribute_ints(layer, key, &value, 1);
  *choice = (uint32_t)value;
}

static inline void tenon_attribute_bounds(const TenonLayer *layer, uint32_t key,
                                          TenonBounds *bounds) {
  float values[2] = {bounds->min, bounds->max};
  tenon_attribute_floats(layer, key, values, 2);
  bounds->min = values[0];
  bounds->max = values[1];
}

static inline void tenon_attribute_list(const TenonLayer *layer, uint32_t key, TenonInts *list) {
  const TenonAttribute *it = tenon_attribute_find(layer->attributes, layer->attribute_count, key);
  if (!it || it->value_type != TENON_ATTRIBUTE_INTS) return;
  list->values = (const int64_t *)it->values;
  list->count = (size_t)it->count;
}

static inline void tenon_attribute_bytes(const TenonLayer *layer, uint32_t key, TenonBytes *bytes) {
  const TenonAttribute *it = tenon_attribute_find(layer->attributes, layer->attribute_count, key);
  if (!it || it->value_type != TENON_ATTRIBUTE_BYTES) return;
  bytes->values = (const uint8_t *)it->values;
  bytes->count = (size_t)it->count;
}

// ==== Quantization ====

// Scales or zero points. They are a list or, since level 2, may be stored in a constant.
typedef struct TenonNumbers {
  uint32_t data_type;
  // How many there are, and how many along the last axis.
  size_t count, row_length;
  const void *data;
  // Null for a list.
  const TenonConstant *constant;
  void *loaded;
} TenonNumbers;

// A stored integer stands for `scale * (stored - zero_point)`.
typedef struct TenonQuantization {
  bool is_quantized;
  // The number of scales.
  size_t count;
  // The axis along which the scales vary, or -1 if the whole tensor has one scale.
  int64_t axis;
  // How many elements along that axis share a scale, or 0 if there are no blocks.
  int64_t block_size;
  // `tenon_scale_at` and `tenon_zero_point_at` read these in each of their forms.
  TenonNumbers scales, zero_points;
} TenonQuantization;

static inline TenonNumbers tenon_read_numbers(const TenonAttribute *attribute) {
  const size_t count = (size_t)attribute->count;
  TenonNumbers it = {TENON_DATA_TYPE_FLOAT32, count, count, attribute->values, NULL, NULL};
  if (attribute->value_type == TENON_ATTRIBUTE_INTS) it.data_type = TENON_DATA_TYPE_INT64;
  if (attribute->value_type != TENON_ATTRIBUTE_TENSOR) return it;
  const TenonTensor *tensor = (const TenonTensor *)attribute->values;
  for (uint32_t axis = 0; axis < tensor->rank; axis++) {
    it.row_length = (size_t)tensor->shape[axis];
    it.count *= it.row_length;
  }
  it.data_type = tensor->data_type;
  it.data = tensor->constant->data;
  it.constant = tensor->constant;
  return it;
}

static inline TenonQuantization tenon_read_quantization(const TenonTensor *tensor) {
  const TenonNumbers none = {TENON_DATA_TYPE_INT64, 0, 0, NULL, NULL, NULL};
  TenonQuantization it = {false, 0, -1, 0, none, none};
  for (uint32_t i = 0; i < tensor->attribute_count; i++) {
    const TenonAttribute *attribute = &tensor->attributes[i];
    const int64_t *ints = (const int64_t *)attribute->values;
    switch (attribute->key) {
      case TENON_TENSOR_SCALES:
        it.is_quantized = true;
        it.scales = tenon_read_numbers(attribute);
        it.count = it.scales.count;
        break;
      case TENON_TENSOR_ZERO_POINTS: it.zero_points = tenon_read_numbers(attribute); break;
      case TENON_TENSOR_QUANTIZED_AXIS: it.axis = *ints; break;
      case TENON_TENSOR_BLOCK_SIZE: it.block_size = *ints; break;
    }
  }
  return it;
}

// An element of float32, float16 or bfloat16 data.
static inline float tenon_float_at(const void *data, uint32_t data_type, size_t index) {
  if (data_type == TENON_DATA_TYPE_FLOAT32) return ((const float *)data)[index];
  const uint32_t bits = ((const uint16_t *)data)[index];
  float value;
  if (data_type == TENON_DATA_TYPE_BFLOAT16) {
    const uint32_t upper_half = bits << 16;
    memcpy(&value, &upper_half, sizeof value);
    return value;
  }
  const uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
  if (exponent == 31) {
    value = fraction ? NAN : INFINITY;
  } else if (exponent == 0) {
    value = (float)fraction / (float)(1 << 24);
  } else {
    value = (float)(1024 + fraction) * (float)(1 << exponent) / (float)(1 << 25);
  }
  return bits >> 15 ? -value : value;
}

// An element of integer data, which may be packed. A `Uint64` wraps.
static inline int64_t tenon_integer_at(const void *data, uint32_t data_type, size_t index) {
  const uint8_t *bytes = (const uint8_t *)data;
  switch (data_type) {
    case TENON_DATA_TYPE_INT2: return ((bytes[index / 4] >> index % 4 * 2 & 3) ^ 2) - 2;
    case TENON_DATA_TYPE_UINT2: return bytes[index / 4] >> index % 4 * 2 & 3;
    case TENON_DATA_TYPE_INT4: return ((bytes[index / 2] >> index % 2 * 4 & 15) ^ 8) - 8;
    case TENON_DATA_TYPE_UINT4: return bytes[index / 2] >> index % 2 * 4 & 15;
    case TENON_DATA_TYPE_INT8: return ((const int8_t *)data)[index];
    case TENON_DATA_TYPE_UINT8: return bytes[index];
    case TENON_DATA_TYPE_INT16: return ((const int16_t *)data)[index];
    case TENON_DATA_TYPE_UINT16: return ((const uint16_t *)data)[index];
    case TENON_DATA_TYPE_INT32: return ((const int32_t *)data)[index];
    case TENON_DATA_TYPE_UINT32: return ((const uint32_t *)data)[index];
    default: return ((const int64_t *)data)[index];
  }
}

// The scale of a channel or a block. A lone scale serves them all. `count` must not be 0.
static inline float tenon_scale_at(const TenonQuantization *it, size_t index) {
  return tenon_float_at(it->scales.data, it->scales.data_type, it->count == 1 ? 0 : index);
}

static inline int64_t tenon_zero_point_at(const TenonQuantization *it, size_t index) {
  const TenonNumbers *zeros = &it->zero_points;
  if (zeros->count == 0) return 0;
  // A row of stored zero points may be longer than a row of scales.
  const size_t row = index / it->scales.row_length, column = index % it->scales.row_length;
  const bool is_shared = it->count == 1 || zeros->count == 1;
  return tenon_integer_at(zeros->data, zeros->data_type,
                          is_shared ? 0 : row * zeros->row_length + column);
}

// Undoes `tenon_load_quantization`, during the call that the graph came with.
static inline void tenon_release_quantization(TenonQuantization *it) {
  TenonNumbers *both[2] = {&it->scales, &it->zero_points};
  for (int i = 0; i < 2; i++) {
    if (!both[i]->loaded) continue;
    both[i]->constant->release(both[i]->loaded);
    both[i]->data = both[i]->loaded = NULL;
  }
}

// A plugin of level 2 that declares `TENON_CAPABILITY_LOADS_CONSTANTS` must call this before it
// reads a scale or a zero point. It gives false if they cannot be loaded, or a scale is not finite.
static inline bool tenon_load_quantization(TenonQuantization *it) {
  TenonNumbers *both[2] = {&it->scales, &it->zero_points};
  bool is_valid = true;
  for (int i = 0; i < 2 && is_valid; i++) {
    const TenonConstant *constant = both[i]->constant;
    if (!constant || both[i]->data) continue;
    const uint8_t *data = NULL;
    both[i]->loaded = constant->load(constant->owner, &data);
    both[i]->data = data;
    is_valid = both[i]->loaded != NULL;
  }
  for (size_t i = 0; i < it->count && is_valid; i++) {
    const float scale = tenon_scale_at(it, i);
    is_valid = scale > -INFINITY && scale < INFINITY;
  }
  if (!is_valid) tenon_release_quantization(it);
  return is_valid;
}

// Everything below is generated: `TENON_BLESS=1 cargo test -p tenon-plugin --test contract`.

// ==== Names ====

static inline const char *tenon_name_of_kind(uint32_t value) {
  switch (value) {
    case TENON_LAYER_CONV2D: return "Conv2d";
    case TENON_LAYER_DEPTHWISE_CONV2D: return "DepthwiseConv2d";
    case TENON_LAYER_TRANSPOSE_CONV2D: return "TransposeConv2d";
    case TENON_LAYER_CONV3D: return "Conv3d";
    case TENON_LAYER_POOL2D: return "Pool2d";
    case TENON_LAYER_POOL3D: return "Pool3d";
    case TENON_LAYER_RESIZE: return "Resize";
    case TENON_LAYER_FULLY_CONNECTED: return "FullyConnected";
    case TENON_LAYER_MAT_MUL: return "MatMul";
    case TENON_LAYER_UNARY: return "Unary";
    case TENON_LAYER_CLAMP: return "Clamp";
    case TENON_LAYER_BINARY: return "Binary";
    case TENON_LAYER_COMPARE: return "Compare";
    case TENON_LAYER_SELECT: return "Select";
    case TENON_LAYER_CAST: return "Cast";
    case TENON_LAYER_QUANTIZE: return "Quantize";
    case TENON_LAYER_DEQUANTIZE: return "Dequantize";
    case TENON_LAYER_REDUCE: return "Reduce";
    case TENON_LAYER_ARG_REDUCE: return "ArgReduce";
    case TENON_LAYER_CUM_SUM: return "CumSum";
    case TENON_LAYER_TOP_K: return "TopK";
    case TENON_LAYER_SOFTMAX: return "Softmax";
    case TENON_LAYER_BATCH_NORM: return "BatchNorm";
    case TENON_LAYER_LAYER_NORM: return "LayerNorm";
    case TENON_LAYER_RESHAPE: return "Reshape";
    case TENON_LAYER_TRANSPOSE: return "Transpose";
    case TENON_LAYER_CONCAT: return "Concat";
    case TENON_LAYER_SPLIT: return "Split";
    case TENON_LAYER_SLICE: return "Slice";
    case TENON_LAYER_PAD: return "Pad";
    case TENON_LAYER_BROADCAST: return "Broadcast";
    case TENON_LAYER_GATHER: return "Gather";
    case TENON_LAYER_GATHER_ELEMENTS: return "GatherElements";
    case TENON_LAYER_GATHER_ND: return "GatherNd";
    case TENON_LAYER_SCATTER_ELEMENTS: return "ScatterElements";
    case TENON_LAYER_SCATTER_ND: return "ScatterNd";
    case TENON_LAYER_DETECTION_POST_PROCESS: return "DetectionPostProcess";
    case TENON_LAYER_CUSTOM: return "Custom";
    case TENON_LAYER_LSTM: return "Lstm";
    case TENON_LAYER_ATTENTION: return "Attention";
    case TENON_LAYER_DYNAMIC_QUANTIZE: return "DynamicQuantize";
    case TENON_LAYER_INTEGER_MAT_MUL: return "IntegerMatMul";
    case TENON_LAYER_NON_MAX_SUPPRESSION: return "NonMaxSuppression";
    case TENON_LAYER_NON_ZERO: return "NonZero";
    case TENON_LAYER_LOCAL_RESPONSE_NORM: return "LocalResponseNorm";
    case TENON_LAYER_GRU: return "Gru";
    case TENON_LAYER_FFT: return "Fft";
    case TENON_LAYER_ROI_ALIGN: return "RoiAlign";
    case TENON_LAYER_INTEGER_CONV2D: return "IntegerConv2d";
    case TENON_LAYER_UPDATE_SLICE: return "UpdateSlice";
    case TENON_LAYER_ROTARY: return "Rotary";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_data_type(uint32_t value) {
  switch (value) {
    case TENON_DATA_TYPE_FLOAT32: return "float32";
    case TENON_DATA_TYPE_FLOAT16: return "float16";
    case TENON_DATA_TYPE_BFLOAT16: return "bfloat16";
    case TENON_DATA_TYPE_FLOAT64: return "float64";
    case TENON_DATA_TYPE_BOOL: return "bool";
    case TENON_DATA_TYPE_INT4: return "int4";
    case TENON_DATA_TYPE_UINT4: return "uint4";
    case TENON_DATA_TYPE_INT8: return "int8";
    case TENON_DATA_TYPE_UINT8: return "uint8";
    case TENON_DATA_TYPE_INT16: return "int16";
    case TENON_DATA_TYPE_UINT16: return "uint16";
    case TENON_DATA_TYPE_INT32: return "int32";
    case TENON_DATA_TYPE_UINT32: return "uint32";
    case TENON_DATA_TYPE_INT64: return "int64";
    case TENON_DATA_TYPE_UINT64: return "uint64";
    case TENON_DATA_TYPE_INT2: return "int2";
    case TENON_DATA_TYPE_UINT2: return "uint2";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_input_precision(uint32_t value) {
  switch (value) {
    case TENON_INPUT_PRECISION_FULL: return "Full";
    case TENON_INPUT_PRECISION_INT8: return "Int8";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_pool_function(uint32_t value) {
  switch (value) {
    case TENON_POOL_FUNCTION_MAX: return "Max";
    case TENON_POOL_FUNCTION_AVERAGE: return "Average";
    case TENON_POOL_FUNCTION_L2: return "L2";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_interpolation(uint32_t value) {
  switch (value) {
    case TENON_INTERPOLATION_NEAREST: return "Nearest";
    case TENON_INTERPOLATION_BILINEAR: return "Bilinear";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_sampling(uint32_t value) {
  switch (value) {
    case TENON_SAMPLING_ASYMMETRIC: return "Asymmetric";
    case TENON_SAMPLING_HALF_PIXEL: return "HalfPixel";
    case TENON_SAMPLING_ALIGN_CORNERS: return "AlignCorners";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_unary_function(uint32_t value) {
  switch (value) {
    case TENON_UNARY_FUNCTION_ABS: return "Abs";
    case TENON_UNARY_FUNCTION_NEG: return "Neg";
    case TENON_UNARY_FUNCTION_SIGN: return "Sign";
    case TENON_UNARY_FUNCTION_SQUARE: return "Square";
    case TENON_UNARY_FUNCTION_CEIL: return "Ceil";
    case TENON_UNARY_FUNCTION_FLOOR: return "Floor";
    case TENON_UNARY_FUNCTION_ROUND: return "Round";
    case TENON_UNARY_FUNCTION_SQRT: return "Sqrt";
    case TENON_UNARY_FUNCTION_RSQRT: return "Rsqrt";
    case TENON_UNARY_FUNCTION_RECIPROCAL: return "Reciprocal";
    case TENON_UNARY_FUNCTION_EXP: return "Exp";
    case TENON_UNARY_FUNCTION_LOG: return "Log";
    case TENON_UNARY_FUNCTION_SIN: return "Sin";
    case TENON_UNARY_FUNCTION_COS: return "Cos";
    case TENON_UNARY_FUNCTION_TAN: return "Tan";
    case TENON_UNARY_FUNCTION_ASIN: return "Asin";
    case TENON_UNARY_FUNCTION_ACOS: return "Acos";
    case TENON_UNARY_FUNCTION_ATAN: return "Atan";
    case TENON_UNARY_FUNCTION_SINH: return "Sinh";
    case TENON_UNARY_FUNCTION_COSH: return "Cosh";
    case TENON_UNARY_FUNCTION_TANH: return "Tanh";
    case TENON_UNARY_FUNCTION_ASINH: return "Asinh";
    case TENON_UNARY_FUNCTION_ACOSH: return "Acosh";
    case TENON_UNARY_FUNCTION_ATANH: return "Atanh";
    case TENON_UNARY_FUNCTION_ERF: return "Erf";
    case TENON_UNARY_FUNCTION_SIGMOID: return "Sigmoid";
    case TENON_UNARY_FUNCTION_HARD_SIGMOID: return "HardSigmoid";
    case TENON_UNARY_FUNCTION_HARD_SWISH: return "HardSwish";
    case TENON_UNARY_FUNCTION_LEAKY_RELU: return "LeakyRelu";
    case TENON_UNARY_FUNCTION_ELU: return "Elu";
    case TENON_UNARY_FUNCTION_SOFTPLUS: return "Softplus";
    case TENON_UNARY_FUNCTION_GELU: return "Gelu";
    case TENON_UNARY_FUNCTION_GELU_TANH: return "GeluTanh";
    case TENON_UNARY_FUNCTION_NOT: return "Not";
    case TENON_UNARY_FUNCTION_IS_NAN: return "IsNan";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_binary_function(uint32_t value) {
  switch (value) {
    case TENON_BINARY_FUNCTION_ADD: return "Add";
    case TENON_BINARY_FUNCTION_SUB: return "Sub";
    case TENON_BINARY_FUNCTION_MUL: return "Mul";
    case TENON_BINARY_FUNCTION_DIV: return "Div";
    case TENON_BINARY_FUNCTION_MIN: return "Min";
    case TENON_BINARY_FUNCTION_MAX: return "Max";
    case TENON_BINARY_FUNCTION_POW: return "Pow";
    case TENON_BINARY_FUNCTION_SQUARED_DIFFERENCE: return "SquaredDifference";
    case TENON_BINARY_FUNCTION_FLOOR_DIV: return "FloorDiv";
    case TENON_BINARY_FUNCTION_FLOOR_MOD: return "FloorMod";
    case TENON_BINARY_FUNCTION_REM: return "Rem";
    case TENON_BINARY_FUNCTION_PRELU: return "Prelu";
    case TENON_BINARY_FUNCTION_ATAN2: return "Atan2";
    case TENON_BINARY_FUNCTION_AND: return "And";
    case TENON_BINARY_FUNCTION_OR: return "Or";
    case TENON_BINARY_FUNCTION_XOR: return "Xor";
    case TENON_BINARY_FUNCTION_SHIFT_LEFT: return "ShiftLeft";
    case TENON_BINARY_FUNCTION_SHIFT_RIGHT: return "ShiftRight";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_comparison(uint32_t value) {
  switch (value) {
    case TENON_COMPARISON_EQUAL: return "Equal";
    case TENON_COMPARISON_NOT_EQUAL: return "NotEqual";
    case TENON_COMPARISON_LESS: return "Less";
    case TENON_COMPARISON_LESS_OR_EQUAL: return "LessOrEqual";
    case TENON_COMPARISON_GREATER: return "Greater";
    case TENON_COMPARISON_GREATER_OR_EQUAL: return "GreaterOrEqual";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_rounding(uint32_t value) {
  switch (value) {
    case TENON_ROUNDING_AWAY_FROM_ZERO: return "AwayFromZero";
    case TENON_ROUNDING_TO_EVEN: return "ToEven";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_reduce_function(uint32_t value) {
  switch (value) {
    case TENON_REDUCE_FUNCTION_SUM: return "Sum";
    case TENON_REDUCE_FUNCTION_MEAN: return "Mean";
    case TENON_REDUCE_FUNCTION_MAX: return "Max";
    case TENON_REDUCE_FUNCTION_MIN: return "Min";
    case TENON_REDUCE_FUNCTION_PRODUCT: return "Product";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_pad_mode(uint32_t value) {
  switch (value) {
    case TENON_PAD_MODE_CONSTANT: return "Constant";
    case TENON_PAD_MODE_REFLECT: return "Reflect";
    case TENON_PAD_MODE_SYMMETRIC: return "Symmetric";
    case TENON_PAD_MODE_EDGE: return "Edge";
    case TENON_PAD_MODE_WRAP: return "Wrap";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_scatter_function(uint32_t value) {
  switch (value) {
    case TENON_SCATTER_FUNCTION_REPLACE: return "Replace";
    case TENON_SCATTER_FUNCTION_ADD: return "Add";
    case TENON_SCATTER_FUNCTION_MUL: return "Mul";
    case TENON_SCATTER_FUNCTION_MIN: return "Min";
    case TENON_SCATTER_FUNCTION_MAX: return "Max";
    default: return "unknown";
  }
}

static inline const char *tenon_name_of_cell_activation(uint32_t value) {
  switch (value) {
    case TENON_CELL_ACTIVATION_TANH: return "Tanh";
    case TENON_CELL_ACTIVATION_SIGMOID: return "Sigmoid";
    case TENON_CELL_ACTIVATION_RELU: return "Relu";
    case TENON_CELL_ACTIVATION_RELU6: return "Relu6";
    case TENON_CELL_ACTIVATION_IDENTITY: return "Identity";
    default: return "unknown";
  }
}

// ==== Layers ====

typedef struct TenonConv2d {
  // The distance between windows: height, width.
  int64_t strides[2];
  // The distance between taps.
  int64_t dilations[2];
  // Top, left.
  int64_t pads_before[2];
  // Bottom, right.
  int64_t pads_after[2];
  // The least and greatest result.
  TenonBounds activation;
  // Input and output channels are split into this many independent groups.
  int64_t groups;
  // How a float input may be rounded, if the weights are quantized.
  // Since level 2.
  uint32_t input_precision;  // TENON_INPUT_PRECISION_*
} TenonConv2d;

static inline TenonConv2d tenon_read_conv2d(const TenonLayer *layer) {
  TenonConv2d it = {{1, 1}, {1, 1}, {0, 0}, {0, 0}, {-INFINITY, INFINITY}, 1, TENON_INPUT_PRECISION_FULL};
  tenon_attribute_ints(layer, TENON_CONV2D_STRIDES, it.strides, 2);
  tenon_attribute_ints(layer, TENON_CONV2D_DILATIONS, it.dilations, 2);
  tenon_attribute_ints(layer, TENON_CONV2D_PADS_BEFORE, it.pads_before, 2);
  tenon_attribute_ints(layer, TENON_CONV2D_PADS_AFTER, it.pads_after, 2);
  tenon_attribute_bounds(layer, TENON_CONV2D_ACTIVATION, &it.activation);
  tenon_attribute_ints(layer, TENON_CONV2D_GROUPS, &it.groups, 1);
  tenon_attribute_choice(layer, TENON_CONV2D_INPUT_PRECISION, &it.input_precision);
  return it;
}

typedef struct TenonDepthwiseConv2d {
  // The distance between windows: height, width.
  int64_t strides[2];
  // The distance between taps.
  int64_t dilations[2];
  // Top, left.
  int64_t pads_before[2];
  // Bottom, right.
  int64_t pads_after[2];
  // The least and greatest result.
  TenonBounds activation;
} TenonDepthwiseConv2d;

static inline TenonDepthwiseConv2d tenon_read_depthwise_conv2d(const TenonLayer *layer) {
  TenonDepthwiseConv2d it = {{1, 1}, {1, 1}, {0, 0}, {0, 0}, {-INFINITY, INFINITY}};
  tenon_attribute_ints(layer, TENON_DEPTHWISE_CONV2D_STRIDES, it.strides, 2);
  tenon_attribute_ints(layer, TENON_DEPTHWISE_CONV2D_DILATIONS, it.dilations, 2);
  tenon_attribute_ints(layer, TENON_DEPTHWISE_CONV2D_PADS_BEFORE, it.pads_before, 2);
  tenon_attribute_ints(layer, TENON_DEPTHWISE_CONV2D_PADS_AFTER, it.pads_after, 2);
  tenon_attribute_bounds(layer, TENON_DEPTHWISE_CONV2D_ACTIVATION, &it.activation);
  return it;
}

typedef struct TenonTransposeConv2d {
  // The distance between the images of neighbouring inputs: height, width.
  int64_t strides[2];
  // The distance between taps.
  int64_t dilations[2];
  // What is cut off the top and the left.
  int64_t pads_before[2];
  // The output's height and width. Cells that no tap reaches hold the bias alone.
  int64_t output_size[2];
  // The least and greatest result.
  TenonBounds activation;
  // Input and output channels are split into this many independent groups.
  int64_t groups;
} TenonTransposeConv2d;

static inline TenonTransposeConv2d tenon_read_transpose_conv2d(const TenonLayer *layer) {
  TenonTransposeConv2d it = {{1, 1}, {1, 1}, {0, 0}, {1, 1}, {-INFINITY, INFINITY}, 1};
  tenon_attribute_ints(layer, TENON_TRANSPOSE_CONV2D_STRIDES, it.strides, 2);
  tenon_attribute_ints(layer, TENON_TRANSPOSE_CONV2D_DILATIONS, it.dilations, 2);
  tenon_attribute_ints(layer, TENON_TRANSPOSE_CONV2D_PADS_BEFORE, it.pads_before, 2);
  tenon_attribute_ints(layer, TENON_TRANSPOSE_CONV2D_OUTPUT_SIZE, it.output_size, 2);
  tenon_attribute_bounds(layer, TENON_TRANSPOSE_CONV2D_ACTIVATION, &it.activation);
  tenon_attribute_ints(layer, TENON_TRANSPOSE_CONV2D_GROUPS, &it.groups, 1);
  return it;
}

typedef struct TenonConv3d {
  // The distance between windows: depth, height, width.
  int64_t strides[3];
  // The distance between taps.
  int64_t dilations[3];
  // Front, top, left.
  int64_t pads_before[3];
  // Back, bottom, right.
  int64_t pads_after[3];
  // The least and greatest result.
  TenonBounds activation;
  // Input and output channels are split into this many independent groups.
  int64_t groups;
} TenonConv3d;

static inline TenonConv3d tenon_read_conv3d(const TenonLayer *layer) {
  TenonConv3d it = {{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}, {-INFINITY, INFINITY}, 1};
  tenon_attribute_ints(layer, TENON_CONV3D_STRIDES, it.strides, 3);
  tenon_attribute_ints(layer, TENON_CONV3D_DILATIONS, it.dilations, 3);
  tenon_attribute_ints(layer, TENON_CONV3D_PADS_BEFORE, it.pads_before, 3);
  tenon_attribute_ints(layer, TENON_CONV3D_PADS_AFTER, it.pads_after, 3);
  tenon_attribute_bounds(layer, TENON_CONV3D_ACTIVATION, &it.activation);
  tenon_attribute_ints(layer, TENON_CONV3D_GROUPS, &it.groups, 1);
  return it;
}

typedef struct TenonPool2d {
  // The function that is applied to each window.
  uint32_t function;  // TENON_POOL_FUNCTION_*
  // The window's height and width.
  int64_t window[2];
  // The distance between windows.
  int64_t strides[2];
  // The distance between taps.
  int64_t dilations[2];
  // Top, left.
  int64_t pads_before[2];
  // Bottom, right.
  int64_t pads_after[2];
  // Whether a mean counts padding, as zeros. Cells beyond the padding never count.
  bool count_padding;
  // Whether a last window may overhang the padding, if it starts before the input ends.
  bool ceil_mode;
  // The least and greatest result.
  TenonBounds activation;
} TenonPool2d;

static inline TenonPool2d tenon_read_pool2d(const TenonLayer *layer) {
  TenonPool2d it = {TENON_POOL_FUNCTION_MAX, {1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}, false, false, {-INFINITY, INFINITY}};
  tenon_attribute_choice(layer, TENON_POOL2D_FUNCTION, &it.function);
  tenon_attribute_ints(layer, TENON_POOL2D_WINDOW, it.window, 2);
  tenon_attribute_ints(layer, TENON_POOL2D_STRIDES, it.strides, 2);
  tenon_attribute_ints(layer, TENON_POOL2D_DILATIONS, it.dilations, 2);
  tenon_attribute_ints(layer, TENON_POOL2D_PADS_BEFORE, it.pads_before, 2);
  tenon_attribute_ints(layer, TENON_POOL2D_PADS_AFTER, it.pads_after, 2);
  tenon_attribute_flag(layer, TENON_POOL2D_COUNT_PADDING, &it.count_padding);
  tenon_attribute_flag(layer, TENON_POOL2D_CEIL_MODE, &it.ceil_mode);
  tenon_attribute_bounds(layer, TENON_POOL2D_ACTIVATION, &it.activation);
  return it;
}

typedef struct TenonPool3d {
  // The function that is applied to each window.
  uint32_t function;  // TENON_POOL_FUNCTION_*
  // The window's depth, height and width.
  int64_t window[3];
  // The distance between windows.
  int64_t strides[3];
  // The distance between taps.
  int64_t dilations[3];
  // Front, top, left.
  int64_t pads_before[3];
  // Back, bottom, right.
  int64_t pads_after[3];
  // Whether a mean counts padding, as zeros. Cells beyond the padding never count.
  bool count_padding;
  // Whether a last window may overhang the padding, if it starts before the input ends.
  bool ceil_mode;
  // The least and greatest result.
  TenonBounds activation;
} TenonPool3d;

static inline TenonPool3d tenon_read_pool3d(const TenonLayer *layer) {
  TenonPool3d it = {TENON_POOL_FUNCTION_MAX, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}, false, false, {-INFINITY, INFINITY}};
  tenon_attribute_choice(layer, TENON_POOL3D_FUNCTION, &it.function);
  tenon_attribute_ints(layer, TENON_POOL3D_WINDOW, it.window, 3);
  tenon_attribute_ints(layer, TENON_POOL3D_STRIDES, it.strides, 3);
  tenon_attribute_ints(layer, TENON_POOL3D_DILATIONS, it.dilations, 3);
  tenon_attribute_ints(layer, TENON_POOL3D_PADS_BEFORE, it.pads_before, 3);
  tenon_attribute_ints(layer, TENON_POOL3D_PADS_AFTER, it.pads_after, 3);
  tenon_attribute_flag(layer, TENON_POOL3D_COUNT_PADDING, &it.count_padding);
  tenon_attribute_flag(layer, TENON_POOL3D_CEIL_MODE, &it.ceil_mode);
  tenon_attribute_bounds(layer, TENON_POOL3D_ACTIVATION, &it.activation);
  return it;
}

typedef struct TenonResize {
  // The output's height and width.
  int64_t size[2];
  // How a value between samples is found.
  uint32_t interpolation;  // TENON_INTERPOLATION_*
  // Where an output lies in the input.
  uint32_t sampling;  // TENON_SAMPLING_*
} TenonResize;

static inline TenonResize tenon_read_resize(const TenonLayer *layer) {
  TenonResize it = {{1, 1}, TENON_INTERPOLATION_NEAREST, TENON_SAMPLING_ASYMMETRIC};
  tenon_attribute_ints(layer, TENON_RESIZE_SIZE, it.size, 2);
  tenon_attribute_choice(layer, TENON_RESIZE_INTERPOLATION, &it.interpolation);
  tenon_attribute_choice(layer, TENON_RESIZE_SAMPLING, &it.sampling);
  return it;
}

typedef struct TenonFullyConnected {
  // The least and greatest result.
  TenonBounds activation;
  // How a float input may be rounded, if the weights are quantized.
  // Since level 2.
  uint32_t input_precision;  // TENON_INPUT_PRECISION_*
  // Whether the weights are stored as `[K, O]`. Such weights must be floats.
  // Since level 2.
  bool transposed_weights;
} TenonFullyConnected;

static inline TenonFullyConnected tenon_read_fully_connected(const TenonLayer *layer) {
  TenonFullyConnected it = {{-INFINITY, INFINITY}, TENON_INPUT_PRECISION_FULL, false};
  tenon_attribute_bounds(layer, TENON_FULLY_CONNECTED_ACTIVATION, &it.activation);
  tenon_attribute_choice(layer, TENON_FULLY_CONNECTED_INPUT_PRECISION, &it.input_precision);
  tenon_attribute_flag(layer, TENON_FULLY_CONNECTED_TRANSPOSED_WEIGHTS, &it.transposed_weights);
  return it;
}

typedef struct TenonMatMul {
  // Whether the first operand is stored as `[.., K, M]`.
  bool transpose_a;
  // Whether the second operand is stored as `[.., N, K]`.
  bool transpose_b;
} TenonMatMul;

static inline TenonMatMul tenon_read_mat_mul(const TenonLayer *layer) {
  TenonMatMul it = {false, false};
  tenon_attribute_flag(layer, TENON_MAT_MUL_TRANSPOSE_A, &it.transpose_a);
  tenon_attribute_flag(layer, TENON_MAT_MUL_TRANSPOSE_B, &it.transpose_b);
  return it;
}

typedef struct TenonUnary {
  // The function.
  uint32_t function;  // TENON_UNARY_FUNCTION_*
  // The function's first parameter, if it has one.
  float alpha;
  // The function's second parameter, if it has one.
  float beta;
} TenonUnary;

static inline TenonUnary tenon_read_unary(const TenonLayer *layer) {
  TenonUnary it = {TENON_UNARY_FUNCTION_ABS, 0.0f, 0.0f};
  tenon_attribute_choice(layer, TENON_UNARY_FUNCTION, &it.function);
  tenon_attribute_floats(layer, TENON_UNARY_ALPHA, &it.alpha, 1);
  tenon_attribute_floats(layer, TENON_UNARY_BETA, &it.beta, 1);
  return it;
}

typedef struct TenonClamp {
  // The least and greatest result.
  TenonBounds bounds;
} TenonClamp;

static inline TenonClamp tenon_read_clamp(const TenonLayer *layer) {
  TenonClamp it = {{-INFINITY, INFINITY}};
  tenon_attribute_bounds(layer, TENON_CLAMP_BOUNDS, &it.bounds);
  return it;
}

typedef struct TenonBinary {
  // The function.
  uint32_t function;  // TENON_BINARY_FUNCTION_*
  // The least and greatest result.
  TenonBounds activation;
} TenonBinary;

static inline TenonBinary tenon_read_binary(const TenonLayer *layer) {
  TenonBinary it = {TENON_BINARY_FUNCTION_ADD, {-INFINITY, INFINITY}};
  tenon_attribute_choice(layer, TENON_BINARY_FUNCTION, &it.function);
  tenon_attribute_bounds(layer, TENON_BINARY_ACTIVATION, &it.activation);
  return it;
}

typedef struct TenonCompare {
  // The comparison.
  uint32_t comparison;  // TENON_COMPARISON_*
} TenonCompare;

static inline TenonCompare tenon_read_compare(const TenonLayer *layer) {
  TenonCompare it = {TENON_COMPARISON_EQUAL};
  tenon_attribute_choice(layer, TENON_COMPARE_COMPARISON, &it.comparison);
  return it;
}

typedef struct TenonQuantize {
  // Where ties go.
  uint32_t rounding;  // TENON_ROUNDING_*
} TenonQuantize;

static inline TenonQuantize tenon_read_quantize(const TenonLayer *layer) {
  TenonQuantize it = {TENON_ROUNDING_AWAY_FROM_ZERO};
  tenon_attribute_choice(layer, TENON_QUANTIZE_ROUNDING, &it.rounding);
  return it;
}

typedef struct TenonReduce {
  // How they are combined.
  uint32_t function;  // TENON_REDUCE_FUNCTION_*
  // The axes, ascending.
  TenonInts axes;
} TenonReduce;

static inline TenonReduce tenon_read_reduce(const TenonLayer *layer) {
  TenonReduce it = {TENON_REDUCE_FUNCTION_SUM, {NULL, 0}};
  tenon_attribute_choice(layer, TENON_REDUCE_FUNCTION, &it.function);
  tenon_attribute_list(layer, TENON_REDUCE_AXES, &it.axes);
  return it;
}

typedef struct TenonArgReduce {
  // The axis.
  int64_t axis;
  // Whether the least element is sought instead.
  bool smallest;
  // Whether the last of equal elements wins, rather than the first.
  bool last;
} TenonArgReduce;

static inline TenonArgReduce tenon_read_arg_reduce(const TenonLayer *layer) {
  TenonArgReduce it = {0, false, false};
  tenon_attribute_ints(layer, TENON_ARG_REDUCE_AXIS, &it.axis, 1);
  tenon_attribute_flag(layer, TENON_ARG_REDUCE_SMALLEST, &it.smallest);
  tenon_attribute_flag(layer, TENON_ARG_REDUCE_LAST, &it.last);
  return it;
}

typedef struct TenonCumSum {
  // The axis.
  int64_t axis;
  // Whether a sum leaves out its own element.
  bool exclusive;
  // Whether the sums run from the end.
  bool reverse;
} TenonCumSum;

static inline TenonCumSum tenon_read_cum_sum(const TenonLayer *layer) {
  TenonCumSum it = {0, false, false};
  tenon_attribute_ints(layer, TENON_CUM_SUM_AXIS, &it.axis, 1);
  tenon_attribute_flag(layer, TENON_CUM_SUM_EXCLUSIVE, &it.exclusive);
  tenon_attribute_flag(layer, TENON_CUM_SUM_REVERSE, &it.reverse);
  return it;
}

typedef struct TenonTopK {
  // The axis.
  int64_t axis;
  // How many are kept.
  int64_t k;
  // Whether the least elements are sought instead.
  bool smallest;
} TenonTopK;

static inline TenonTopK tenon_read_top_k(const TenonLayer *layer) {
  TenonTopK it = {0, 1, false};
  tenon_attribute_ints(layer, TENON_TOP_K_AXIS, &it.axis, 1);
  tenon_attribute_ints(layer, TENON_TOP_K_K, &it.k, 1);
  tenon_attribute_flag(layer, TENON_TOP_K_SMALLEST, &it.smallest);
  return it;
}

typedef struct TenonSoftmax {
  // The axis.
  int64_t axis;
  // The inverse temperature.
  float beta;
  // Whether the logarithm of the result is given.
  bool log;
} TenonSoftmax;

static inline TenonSoftmax tenon_read_softmax(const TenonLayer *layer) {
  TenonSoftmax it = {0, 1.0f, false};
  tenon_attribute_ints(layer, TENON_SOFTMAX_AXIS, &it.axis, 1);
  tenon_attribute_floats(layer, TENON_SOFTMAX_BETA, &it.beta, 1);
  tenon_attribute_flag(layer, TENON_SOFTMAX_LOG, &it.log);
  return it;
}

typedef struct TenonBatchNorm {
  // Keeps the divisor from zero.
  float epsilon;
} TenonBatchNorm;

static inline TenonBatchNorm tenon_read_batch_norm(const TenonLayer *layer) {
  TenonBatchNorm it = {1e-5f};
  tenon_attribute_floats(layer, TENON_BATCH_NORM_EPSILON, &it.epsilon, 1);
  return it;
}

typedef struct TenonLayerNorm {
  // Added to the variance.
  float epsilon;
  // Whether the mean is taken to be zero, which gives RMS normalisation.
  bool rms;
} TenonLayerNorm;

static inline TenonLayerNorm tenon_read_layer_norm(const TenonLayer *layer) {
  TenonLayerNorm it = {1e-5f, false};
  tenon_attribute_floats(layer, TENON_LAYER_NORM_EPSILON, &it.epsilon, 1);
  tenon_attribute_flag(layer, TENON_LAYER_NORM_RMS, &it.rms);
  return it;
}

typedef struct TenonReshape {
  // The output's shape.
  TenonInts shape;
} TenonReshape;

static inline TenonReshape tenon_read_reshape(const TenonLayer *layer) {
  TenonReshape it = {{NULL, 0}};
  tenon_attribute_list(layer, TENON_RESHAPE_SHAPE, &it.shape);
  return it;
}

typedef struct TenonTranspose {
  // For each axis of the output, the axis of the input that it is.
  TenonInts axes;
} TenonTranspose;

static inline TenonTranspose tenon_read_transpose(const TenonLayer *layer) {
  TenonTranspose it = {{NULL, 0}};
  tenon_attribute_list(layer, TENON_TRANSPOSE_AXES, &it.axes);
  return it;
}

typedef struct TenonConcat {
  // The axis.
  int64_t axis;
} TenonConcat;

static inline TenonConcat tenon_read_concat(const TenonLayer *layer) {
  TenonConcat it = {0};
  tenon_attribute_ints(layer, TENON_CONCAT_AXIS, &it.axis, 1);
  return it;
}

typedef struct TenonSplit {
  // The axis.
  int64_t axis;
  // The size of each part.
  TenonInts sizes;
} TenonSplit;

static inline TenonSplit tenon_read_split(const TenonLayer *layer) {
  TenonSplit it = {0, {NULL, 0}};
  tenon_attribute_ints(layer, TENON_SPLIT_AXIS, &it.axis, 1);
  tenon_attribute_list(layer, TENON_SPLIT_SIZES, &it.sizes);
  return it;
}

typedef struct TenonSlice {
  // The first index along each axis.
  TenonInts starts;
  // The step along each axis. A negative one reverses.
  TenonInts steps;
  // The output's shape.
  TenonInts sizes;
} TenonSlice;

static inline TenonSlice tenon_read_slice(const TenonLayer *layer) {
  TenonSlice it = {{NULL, 0}, {NULL, 0}, {NULL, 0}};
  tenon_attribute_list(layer, TENON_SLICE_STARTS, &it.starts);
  tenon_attribute_list(layer, TENON_SLICE_STEPS, &it.steps);
  tenon_attribute_list(layer, TENON_SLICE_SIZES, &it.sizes);
  return it;
}

typedef struct TenonPad {
  // The cells before each axis.
  TenonInts before;
  // The cells after each axis.
  TenonInts after;
  // What the cells hold.
  uint32_t mode;  // TENON_PAD_MODE_*
} TenonPad;

static inline TenonPad tenon_read_pad(const TenonLayer *layer) {
  TenonPad it = {{NULL, 0}, {NULL, 0}, TENON_PAD_MODE_CONSTANT};
  tenon_attribute_list(layer, TENON_PAD_BEFORE, &it.before);
  tenon_attribute_list(layer, TENON_PAD_AFTER, &it.after);
  tenon_attribute_choice(layer, TENON_PAD_MODE, &it.mode);
  return it;
}

typedef struct TenonBroadcast {
  // The output's shape, of the input's rank.
  TenonInts shape;
} TenonBroadcast;

static inline TenonBroadcast tenon_read_broadcast(const TenonLayer *layer) {
  TenonBroadcast it = {{NULL, 0}};
  tenon_attribute_list(layer, TENON_BROADCAST_SHAPE, &it.shape);
  return it;
}

typedef struct TenonGather {
  // The axis.
  int64_t axis;
  // How many leading axes the data and the indices share.
  int64_t batch_axes;
} TenonGather;

static inline TenonGather tenon_read_gather(const TenonLayer *layer) {
  TenonGather it = {0, 0};
  tenon_attribute_ints(layer, TENON_GATHER_AXIS, &it.axis, 1);
  tenon_attribute_ints(layer, TENON_GATHER_BATCH_AXES, &it.batch_axes, 1);
  return it;
}

typedef struct TenonGatherElements {
  // The axis.
  int64_t axis;
} TenonGatherElements;

static inline TenonGatherElements tenon_read_gather_elements(const TenonLayer *layer) {
  TenonGatherElements it = {0};
  tenon_attribute_ints(layer, TENON_GATHER_ELEMENTS_AXIS, &it.axis, 1);
  return it;
}

typedef struct TenonGatherNd {
  // How many leading axes the data and the indices share.
  int64_t batch_axes;
} TenonGatherNd;

static inline TenonGatherNd tenon_read_gather_nd(const TenonLayer *layer) {
  TenonGatherNd it = {0};
  tenon_attribute_ints(layer, TENON_GATHER_ND_BATCH_AXES, &it.batch_axes, 1);
  return it;
}

typedef struct TenonScatterElements {
  // The axis.
  int64_t axis;
  // How an update is applied.
  uint32_t function;  // TENON_SCATTER_FUNCTION_*
} TenonScatterElements;

static inline TenonScatterElements tenon_read_scatter_elements(const TenonLayer *layer) {
  TenonScatterElements it = {0, TENON_SCATTER_FUNCTION_REPLACE};
  tenon_attribute_ints(layer, TENON_SCATTER_ELEMENTS_AXIS, &it.axis, 1);
  tenon_attribute_choice(layer, TENON_SCATTER_ELEMENTS_FUNCTION, &it.function);
  return it;
}

typedef struct TenonScatterNd {
  // How an update is applied.
  uint32_t function;  // TENON_SCATTER_FUNCTION_*
} TenonScatterNd;

static inline TenonScatterNd tenon_read_scatter_nd(const TenonLayer *layer) {
  TenonScatterNd it = {TENON_SCATTER_FUNCTION_REPLACE};
  tenon_attribute_choice(layer, TENON_SCATTER_ND_FUNCTION, &it.function);
  return it;
}

typedef struct TenonDetectionPostProcess {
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
  float scales[4];
} TenonDetectionPostProcess;

static inline TenonDetectionPostProcess tenon_read_detection_post_process(const TenonLayer *layer) {
  TenonDetectionPostProcess it = {1, 1, 1, false, 100, 0.0f, 0.5f, {1.0f, 1.0f, 1.0f, 1.0f}};
  tenon_attribute_ints(layer, TENON_DETECTION_POST_PROCESS_CLASSES, &it.classes, 1);
  tenon_attribute_ints(layer, TENON_DETECTION_POST_PROCESS_MAX_DETECTIONS, &it.max_detections, 1);
  tenon_attribute_ints(layer, TENON_DETECTION_POST_PROCESS_CLASSES_PER_DETECTION, &it.classes_per_detection, 1);
  tenon_attribute_flag(layer, TENON_DETECTION_POST_PROCESS_PER_CLASS, &it.per_class);
  tenon_attribute_ints(layer, TENON_DETECTION_POST_PROCESS_DETECTIONS_PER_CLASS, &it.detections_per_class, 1);
  tenon_attribute_floats(layer, TENON_DETECTION_POST_PROCESS_SCORE_THRESHOLD, &it.score_threshold, 1);
  tenon_attribute_floats(layer, TENON_DETECTION_POST_PROCESS_IOU_THRESHOLD, &it.iou_threshold, 1);
  tenon_attribute_floats(layer, TENON_DETECTION_POST_PROCESS_SCALES, it.scales, 4);
  return it;
}

typedef struct TenonCustom {
  // The operator's name in the model.
  TenonBytes operator_name;
  // Its options, as the model stores them.
  TenonBytes options;
} TenonCustom;

static inline TenonCustom tenon_read_custom(const TenonLayer *layer) {
  TenonCustom it = {{NULL, 0}, {NULL, 0}};
  tenon_attribute_bytes(layer, TENON_CUSTOM_OPERATOR, &it.operator_name);
  tenon_attribute_bytes(layer, TENON_CUSTOM_OPTIONS, &it.options);
  return it;
}

typedef struct TenonLstm {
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
  uint32_t activation;  // TENON_CELL_ACTIVATION_*
  // In the integer form, the scales of the 16-bit sums of the input, forget, cell and output
  // gates, before any normalisation.
  float gate_scales[4];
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
} TenonLstm;

static inline TenonLstm tenon_read_lstm(const TenonLayer *layer) {
  TenonLstm it = {false, false, false, false, INFINITY, INFINITY, false, TENON_CELL_ACTIVATION_TANH, {0.00024414063f, 0.00024414063f, 0.00024414063f, 0.00024414063f}, 0.0078125f, 0, false, INFINITY};
  tenon_attribute_flag(layer, TENON_LSTM_COUPLED_GATES, &it.coupled_gates);
  tenon_attribute_flag(layer, TENON_LSTM_PEEPHOLE, &it.peephole);
  tenon_attribute_flag(layer, TENON_LSTM_LAYER_NORM, &it.layer_norm);
  tenon_attribute_flag(layer, TENON_LSTM_PROJECTION, &it.projection);
  tenon_attribute_floats(layer, TENON_LSTM_CELL_CLIP, &it.cell_clip, 1);
  tenon_attribute_floats(layer, TENON_LSTM_PROJECTION_CLIP, &it.projection_clip, 1);
  tenon_attribute_flag(layer, TENON_LSTM_REVERSE, &it.reverse);
  tenon_attribute_choice(layer, TENON_LSTM_ACTIVATION, &it.activation);
  tenon_attribute_floats(layer, TENON_LSTM_GATE_SCALES, it.gate_scales, 4);
  tenon_attribute_floats(layer, TENON_LSTM_HIDDEN_SCALE, &it.hidden_scale, 1);
  tenon_attribute_ints(layer, TENON_LSTM_HIDDEN_ZERO_POINT, &it.hidden_zero_point, 1);
  tenon_attribute_flag(layer, TENON_LSTM_LENGTHS, &it.lengths);
  tenon_attribute_floats(layer, TENON_LSTM_GATE_CLIP, &it.gate_clip, 1);
  return it;
}

typedef struct TenonAttention {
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
} TenonAttention;

static inline TenonAttention tenon_read_attention(const TenonLayer *layer) {
  TenonAttention it = {1.0f, false, false, 0, 0.0f, false};
  tenon_attribute_floats(layer, TENON_ATTENTION_SCALE, &it.scale, 1);
  tenon_attribute_flag(layer, TENON_ATTENTION_CAUSAL, &it.causal);
  tenon_attribute_flag(layer, TENON_ATTENTION_COUNTED, &it.counted);
  tenon_attribute_ints(layer, TENON_ATTENTION_WINDOW, &it.window, 1);
  tenon_attribute_floats(layer, TENON_ATTENTION_SOFT_CAP, &it.soft_cap, 1);
  tenon_attribute_flag(layer, TENON_ATTENTION_ZEROES_NAN_WEIGHTS, &it.zeroes_nan_weights);
  return it;
}

typedef struct TenonNonMaxSuppression {
  // The most boxes that one class of one picture keeps.
  int64_t max_per_class;
  // A box that overlaps a better one by more than this is dropped.
  float iou_threshold;
  // Only scores above this are kept.
  float score_threshold;
} TenonNonMaxSuppression;

static inline TenonNonMaxSuppression tenon_read_non_max_suppression(const TenonLayer *layer) {
  TenonNonMaxSuppression it = {0, 0.0f, -INFINITY};
  tenon_attribute_ints(layer, TENON_NON_MAX_SUPPRESSION_MAX_PER_CLASS, &it.max_per_class, 1);
  tenon_attribute_floats(layer, TENON_NON_MAX_SUPPRESSION_IOU_THRESHOLD, &it.iou_threshold, 1);
  tenon_attribute_floats(layer, TENON_NON_MAX_SUPPRESSION_SCORE_THRESHOLD, &it.score_threshold, 1);
  return it;
}

typedef struct TenonLocalResponseNorm {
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
} TenonLocalResponseNorm;

static inline TenonLocalResponseNorm tenon_read_local_response_norm(const TenonLayer *layer) {
  TenonLocalResponseNorm it = {0, 0, 1.0f, 1.0f, 0.5f};
  tenon_attribute_ints(layer, TENON_LOCAL_RESPONSE_NORM_BEFORE, &it.before, 1);
  tenon_attribute_ints(layer, TENON_LOCAL_RESPONSE_NORM_AFTER, &it.after, 1);
  tenon_attribute_floats(layer, TENON_LOCAL_RESPONSE_NORM_BIAS, &it.bias, 1);
  tenon_attribute_floats(layer, TENON_LOCAL_RESPONSE_NORM_ALPHA, &it.alpha, 1);
  tenon_attribute_floats(layer, TENON_LOCAL_RESPONSE_NORM_BETA, &it.beta, 1);
  return it;
}

typedef struct TenonGru {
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
  uint32_t activation;  // TENON_CELL_ACTIVATION_*
  // Whether each sample has a length of its own.
  // Since level 2.
  bool lengths;
  // Whether there are no gates, as in a plain RNN. `G` is then 1, and the candidate is the
  // new state.
  // Since level 2.
  bool ungated;
} TenonGru;

static inline TenonGru tenon_read_gru(const TenonLayer *layer) {
  TenonGru it = {false, false, INFINITY, TENON_CELL_ACTIVATION_TANH, false, false};
  tenon_attribute_flag(layer, TENON_GRU_RESET_AFTER, &it.reset_after);
  tenon_attribute_flag(layer, TENON_GRU_REVERSE, &it.reverse);
  tenon_attribute_floats(layer, TENON_GRU_CLIP, &it.clip, 1);
  tenon_attribute_choice(layer, TENON_GRU_ACTIVATION, &it.activation);
  tenon_attribute_flag(layer, TENON_GRU_LENGTHS, &it.lengths);
  tenon_attribute_flag(layer, TENON_GRU_UNGATED, &it.ungated);
  return it;
}

typedef struct TenonFft {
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
} TenonFft;

static inline TenonFft tenon_read_fft(const TenonLayer *layer) {
  TenonFft it = {1, false, false};
  tenon_attribute_ints(layer, TENON_FFT_LENGTH, &it.length, 1);
  tenon_attribute_flag(layer, TENON_FFT_INVERSE, &it.inverse);
  tenon_attribute_flag(layer, TENON_FFT_ONE_SIDED, &it.one_sided);
  return it;
}

typedef struct TenonRoiAlign {
  // The bins along the height and the width of a box.
  // Since level 2.
  int64_t output_size[2];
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
} TenonRoiAlign;

static inline TenonRoiAlign tenon_read_roi_align(const TenonLayer *layer) {
  TenonRoiAlign it = {{1, 1}, 0, 1.0f, false, false};
  tenon_attribute_ints(layer, TENON_ROI_ALIGN_OUTPUT_SIZE, it.output_size, 2);
  tenon_attribute_ints(layer, TENON_ROI_ALIGN_SAMPLING_RATIO, &it.sampling_ratio, 1);
  tenon_attribute_floats(layer, TENON_ROI_ALIGN_SPATIAL_SCALE, &it.spatial_scale, 1);
  tenon_attribute_flag(layer, TENON_ROI_ALIGN_HALF_PIXEL, &it.half_pixel);
  tenon_attribute_flag(layer, TENON_ROI_ALIGN_MAXIMUM, &it.maximum);
  return it;
}

typedef struct TenonIntegerConv2d {
  // The distance between windows: height, width.
  // Since level 2.
  int64_t strides[2];
  // The distance between taps.
  // Since level 2.
  int64_t dilations[2];
  // Top, left.
  // Since level 2.
  int64_t pads_before[2];
  // Bottom, right.
  // Since level 2.
  int64_t pads_after[2];
  // Input and output channels are split into this many independent groups.
  // Since level 2.
  int64_t groups;
} TenonIntegerConv2d;

static inline TenonIntegerConv2d tenon_read_integer_conv2d(const TenonLayer *layer) {
  TenonIntegerConv2d it = {{1, 1}, {1, 1}, {0, 0}, {0, 0}, 1};
  tenon_attribute_ints(layer, TENON_INTEGER_CONV2D_STRIDES, it.strides, 2);
  tenon_attribute_ints(layer, TENON_INTEGER_CONV2D_DILATIONS, it.dilations, 2);
  tenon_attribute_ints(layer, TENON_INTEGER_CONV2D_PADS_BEFORE, it.pads_before, 2);
  tenon_attribute_ints(layer, TENON_INTEGER_CONV2D_PADS_AFTER, it.pads_after, 2);
  tenon_attribute_ints(layer, TENON_INTEGER_CONV2D_GROUPS, &it.groups, 1);
  return it;
}

typedef struct TenonUpdateSlice {
  // The axis.
  // Since level 2.
  int64_t axis;
  // Whether the output's buffer already holds the data when the run begins, so that only the
  // update is written. The data is then an input of the graph that nothing else reads, and
  // its buffer arrives empty. The output is an output of the graph. So state is updated where
  // it lies, and still no two buffers of a run overlap.
  // Since level 2.
  bool in_place;
} TenonUpdateSlice;

static inline TenonUpdateSlice tenon_read_update_slice(const TenonLayer *layer) {
  TenonUpdateSlice it = {0, false};
  tenon_attribute_ints(layer, TENON_UPDATE_SLICE_AXIS, &it.axis, 1);
  tenon_attribute_flag(layer, TENON_UPDATE_SLICE_IN_PLACE, &it.in_place);
  return it;
}

typedef struct TenonRotary {
  // Whether pair `p` is the elements `2 p` and `2 p + 1`, rather than `p` and `P + p`.
  // Since level 2.
  bool interleaved;
} TenonRotary;

static inline TenonRotary tenon_read_rotary(const TenonLayer *layer) {
  TenonRotary it = {false};
  tenon_attribute_flag(layer, TENON_ROTARY_INTERLEAVED, &it.interleaved);
  return it;
}

#endif
