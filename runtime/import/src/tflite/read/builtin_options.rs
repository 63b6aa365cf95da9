//! The layouts of the builtin operators' option tables, as of LiteRT 2.4.
//!
//! Every field is listed, whether it is read or not, so that one which a later schema adds is
//! noticed.

use Field::{Byte, Float, Floats, Int, Ints, Length, Text, Unread};

use super::table::Table;
use crate::Result;
use crate::tflite::options::{Options, Value};

/// Added to the type codes of `BuiltinOptions2`, to keep them apart from those of `BuiltinOptions`.
pub(super) const SECOND_UNION: u16 = 256;

#[derive(Clone, Copy)]
enum Field {
    /// A boolean or an enumeration.
    Byte(&'static str),
    Int(&'static str),
    Float(&'static str),
    Text(&'static str),
    Ints(&'static str),
    Floats(&'static str),
    /// Bytes, of which only the number is kept.
    Length(&'static str),
    /// It has no effect on the result. The constants below say why.
    Unread,
}

const ACTIVATION: Field = Byte("activation");
const PADDING: Field = Byte("padding");
const STRIDE_W: Field = Int("stride_w");
const STRIDE_H: Field = Int("stride_h");
const DILATION_W: Field = Int("dilation_w");
const DILATION_H: Field = Int("dilation_h");
const CELL_CLIP: Field = Float("cell_clip");
const PROJECTION_CLIP: Field = Float("projection_clip");
const TIME_MAJOR: Field = Byte("time_major");

/// A count or a type that the node's tensors also give.
const REDUNDANT: Field = Unread;
/// LiteRT no longer reads it.
const DEPRECATED: Field = Unread;
/// How LiteRT rounds the float input of quantized weights. That is a backend's choice here.
const ASYMMETRIC_INPUTS: Field = Unread;
/// How wide LiteRT's integer sums are.
const BIAS_TYPE: Field = Unread;
/// Lets LiteRT shift instead of multiply, where the scales are powers of two.
const POWER_OF_TWO_SCALES: Field = Unread;
/// Asks for a check that LiteRT does not make either.
const VALIDATE_INDICES: Field = Unread;
/// Lets a runtime recognise a composite. Its decomposition is what it means.
const COMPOSITE_HINT: Field = Unread;

/// The type code of each table, the codes of the operators that take it, and its fields.
#[rustfmt::skip]
const LAYOUTS: &[(u16, &[i32], &[Field])] = &[
    // Convolutions: plain, depthwise, transposed, 3-D.
    (1, &[3], &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, DILATION_W, DILATION_H, BIAS_TYPE]),
    (2, &[4], &[PADDING, STRIDE_W, STRIDE_H, REDUNDANT, ACTIVATION, DILATION_W, DILATION_H]),
    (49, &[67], &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, BIAS_TYPE]),
    (106, &[132, 141], &[PADDING, Int("stride_d"), STRIDE_W, STRIDE_H, ACTIVATION,
                         Int("dilation_d"), DILATION_W, DILATION_H]),
    // Pools, then bilinear and nearest-neighbour resizing.
    (5, &[1, 12, 17], &[PADDING, STRIDE_W, STRIDE_H, Int("filter_w"), Int("filter_h"), ACTIVATION]),
    (15, &[23], &[DEPRECATED, DEPRECATED, Byte("align_corners"), Byte("half_pixel_centers")]),
    (74, &[97], &[Byte("align_corners"), Byte("half_pixel_centers")]),
    // Fully connected, batched product.
    (8, &[9], &[ACTIVATION, Byte("weights_format"), Byte("keep_dims"), ASYMMETRIC_INPUTS, BIAS_TYPE,
                Length("quant_spec")]),
    (101, &[126], &[Byte("adjoint_x"), Byte("adjoint_y"), ASYMMETRIC_INPUTS]),
    // ADD, SUB, MUL, DIV, L2_NORMALIZATION.
    (11, &[0], &[ACTIVATION, POWER_OF_TWO_SCALES]),
    (28, &[41], &[ACTIVATION, POWER_OF_TWO_SCALES]),
    (21, &[18], &[ACTIVATION]),
    (29, &[42], &[ACTIVATION]),
    (12, &[11], &[ACTIVATION]),
    // SVDF, then the RNNs and the LSTMs: one step, unidirectional, bidirectional.
    (6, &[27], &[Int("rank"), ACTIVATION, ASYMMETRIC_INPUTS]),
    (7, &[24], &[ACTIVATION, ASYMMETRIC_INPUTS]),
    (31, &[35], &[TIME_MAJOR, ACTIVATION, ASYMMETRIC_INPUTS]),
    (70, &[46], &[TIME_MAJOR, ACTIVATION, Byte("merge_outputs"), ASYMMETRIC_INPUTS]),
    (14, &[16], &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, Byte("basic_kernel"), ASYMMETRIC_INPUTS]),
    (71, &[44], &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, TIME_MAJOR, ASYMMETRIC_INPUTS,
                  Byte("diagonal")]),
    (69, &[52], &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, Byte("merge_outputs"), TIME_MAJOR,
                  ASYMMETRIC_INPUTS]),
    // SOFTMAX, LOCAL_RESPONSE_NORMALIZATION, LEAKY_RELU, GELU, FAKE_QUANT, BUCKETIZE.
    (9, &[25], &[Float("beta")]),
    (13, &[13], &[Int("radius"), Float("bias"), Float("alpha"), Float("beta")]),
    (75, &[98], &[Float("alpha")]),
    (116, &[150], &[Byte("approximate")]),
    (58, &[80], &[Float("min"), Float("max"), Int("bits"), Byte("narrow_range")]),
    (115, &[147], &[Floats("boundaries")]),
    // Reductions, CUMSUM.
    (27, &[40, 74, 81, 82, 89, 91, 140], &[Byte("keep_dims")]),
    (102, &[128], &[Byte("exclusive"), Byte("reverse")]),
    // CONCATENATION, PACK, UNPACK, GATHER, ONE_HOT.
    (10, &[2], &[Int("axis"), ACTIVATION]),
    (59, &[83], &[REDUNDANT, Int("axis")]),
    (64, &[88], &[REDUNDANT, Int("axis")]),
    (23, &[36], &[Int("axis"), Int("batch_dims")]),
    (61, &[85], &[Int("axis")]),
    // RESHAPE, SQUEEZE, SPACE_TO_DEPTH, DEPTH_TO_SPACE, MIRROR_PAD, REVERSE_SEQUENCE,
    // STRIDED_SLICE.
    (17, &[22], &[Ints("new_shape")]),
    (30, &[43], &[Ints("axes")]),
    (19, &[26], &[Int("block_size")]),
    (94, &[5], &[Int("block_size")]),
    (77, &[100], &[Byte("mode")]),
    (87, &[112], &[Int("sequence_axis"), Int("batch_axis")]),
    (32, &[45], &[Int("begin_mask"), Int("end_mask"), Int("ellipsis_mask"), Int("new_axis_mask"),
                  Int("shrink_axis_mask"), Byte("offset")]),
    // SPLIT, SPLIT_V, CAST, ARG_MAX, ARG_MIN, SHAPE, UNIQUE, SPARSE_TO_DENSE.
    (35, &[49], &[REDUNDANT]),
    (79, &[102], &[REDUNDANT]),
    (37, &[53], &[REDUNDANT, REDUNDANT]),
    (40, &[56], &[REDUNDANT]),
    (57, &[79], &[REDUNDANT]),
    (55, &[77], &[REDUNDANT]),
    (80, &[103], &[REDUNDANT]),
    (50, &[68], &[VALIDATE_INDICES]),
    // IF, WHILE, CALL, CALL_ONCE, STABLEHLO_COMPOSITE, VAR_HANDLE.
    (92, &[118], &[Int("then"), Int("else")]),
    (93, &[119], &[Int("condition"), Int("body")]),
    (16, &[31], &[Int("subgraph")]),
    (103, &[129], &[Int("subgraph")]),
    (SECOND_UNION + 21, &[206], &[COMPOSITE_HINT, Int("subgraph"), COMPOSITE_HINT, COMPOSITE_HINT,
                                  COMPOSITE_HINT]),
    (111, &[142], &[Text("container"), Text("shared_name")]),
];

/// Adds to `options` what a table of type `kind` says about the builtin `operator`. Returns a field
/// that is set and unknown, if there is one.
pub(super) fn read(
    operator: i32,
    kind: u16,
    table: Table,
    options: &mut Options,
) -> Result<Option<String>> {
    let fields = match LAYOUTS.iter().find(|&&(known, ..)| known == kind) {
        Some(&(_, operators, fields)) if operators.contains(&operator) => fields,
        // LiteRT passes over another operator's table.
        Some(_) => return Ok(None),
        None => &[],
    };
    for (number, &field) in (0..).zip(fields) {
        let (name, value) = match field {
            Byte(name) => (name, table.optional::<i8>(number)?.map(|v| Value::Int(v.into()))),
            Int(name) => (name, table.optional::<i32>(number)?.map(|v| Value::Int(v.into()))),
            Float(name) => (name, table.optional(number)?.map(Value::Float)),
            Text(name) => (name, Some(Value::Text(table.text(number)?))),
            Floats(name) => (name, Some(Value::Floats(table.vector(number)?))),
            Ints(name) => {
                let values = table.vector::<i32>(number)?.into_iter().map(i64::from).collect();
                (name, table.extent(number, 0)?.map(|_| Value::Ints(values)))
            }
            Length(name) => (name, table.extent(number, 1)?.map(|it| Value::Int(it.len() as i64))),
            Unread => continue,
        };
        if let Some(value) = value {
            options.set(name, value);
        }
    }
    table.unknown_field("options", fields.len() as u16)
}
