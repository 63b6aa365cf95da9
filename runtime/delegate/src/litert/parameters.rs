//! The structs of LiteRT's `builtin_op_data.h`, read into the importer's options.

use std::ffi::c_int;

use Field::{Choice, Flag, Float, Floats, Int, Ints, UnreadFlag, UnreadInt};
use tenon_import::fragment::{Options, Value};

use super::{abi, quant_spec};

/// The length of the arrays in the parameters of `RESHAPE` and `SQUEEZE`.
const MAX_INTS: usize = 8;

#[derive(Clone, Copy)]
enum Field {
    Flag(&'static str),
    /// An `int`, or an enumeration that is numbered as in the file.
    Int(&'static str),
    /// An enumeration that starts with "unknown", which the file lacks.
    Choice(&'static str),
    Float(&'static str),
    /// An array of [`MAX_INTS`], and then how many are used.
    Ints(&'static str),
    /// A count, and then a pointer.
    Floats(&'static str),
    UnreadFlag,
    UnreadInt,
}

const ACTIVATION: Field = Int("activation");
const PADDING: Field = Choice("padding");
const STRIDE_W: Field = Int("stride_w");
const STRIDE_H: Field = Int("stride_h");
const DILATION_W: Field = Int("dilation_w");
const DILATION_H: Field = Int("dilation_h");
const CELL_CLIP: Field = Float("cell_clip");
const PROJECTION_CLIP: Field = Float("projection_clip");
const TIME_MAJOR: Field = Flag("time_major");

/// The codes of the operators that have each struct, and its fields from the first on.
#[rustfmt::skip]
const LAYOUTS: &[(&[i32], &[Field])] = &[
    // Convolutions: plain, depthwise, transposed, 3-D.
    (&[3], &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, DILATION_W, DILATION_H]),
    (&[4], &[PADDING, STRIDE_W, STRIDE_H, UnreadInt, ACTIVATION, DILATION_W, DILATION_H]),
    (&[67], &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION]),
    (&[132, 141], &[PADDING, STRIDE_W, STRIDE_H, Int("stride_d"),
                    DILATION_W, DILATION_H, Int("dilation_d"), ACTIVATION]),
    // Pools, then bilinear and nearest-neighbour resizing.
    (&[1, 12, 17], &[PADDING, STRIDE_W, STRIDE_H, Int("filter_w"), Int("filter_h"), ACTIVATION]),
    (&[23, 97], &[Flag("align_corners"), Flag("half_pixel_centers")]),
    // Fully connected, batched product.
    (&[9], &[ACTIVATION, Int("weights_format"), Flag("keep_dims")]),
    (&[126], &[Flag("adjoint_x"), Flag("adjoint_y")]),
    // ADD, L2_NORMALIZATION, MUL, RNN, SUB, DIV.
    (&[0, 11, 18, 24, 41, 42], &[ACTIVATION]),
    // SVDF, then the sequence RNNs and the LSTMs: one step, unidirectional, bidirectional.
    (&[27], &[Int("rank"), ACTIVATION]),
    (&[35], &[TIME_MAJOR, ACTIVATION]),
    (&[46], &[TIME_MAJOR, ACTIVATION, Flag("merge_outputs")]),
    (&[16], &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, Int("basic_kernel")]),
    (&[44], &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, TIME_MAJOR, UnreadFlag, Flag("diagonal")]),
    (&[52], &[ACTIVATION, CELL_CLIP, PROJECTION_CLIP, Flag("merge_outputs"), TIME_MAJOR]),
    // SOFTMAX, LOCAL_RESPONSE_NORMALIZATION, LEAKY_RELU, GELU, FAKE_QUANT, BUCKETIZE.
    (&[25], &[Float("beta")]),
    (&[13], &[Int("radius"), Float("bias"), Float("alpha"), Float("beta")]),
    (&[98], &[Float("alpha")]),
    (&[150], &[Flag("approximate")]),
    (&[80], &[Float("min"), Float("max"), Int("bits"), Flag("narrow_range")]),
    (&[147], &[Floats("boundaries")]),
    // Reductions, CUMSUM.
    (&[40, 74, 81, 82, 89, 91, 140], &[Flag("keep_dims")]),
    (&[128], &[Flag("exclusive"), Flag("reverse")]),
    // CONCATENATION, PACK and UNPACK, GATHER, ONE_HOT.
    (&[2], &[Int("axis"), ACTIVATION]),
    (&[83, 88], &[UnreadInt, Int("axis")]),
    (&[36], &[Int("axis"), Int("batch_dims")]),
    (&[85], &[Int("axis")]),
    // RESHAPE, SQUEEZE, the moves between space and depth, MIRROR_PAD, REVERSE_SEQUENCE, STRIDED_SLICE.
    (&[22], &[Ints("new_shape")]),
    (&[43], &[Ints("axes")]),
    (&[5, 26], &[Int("block_size")]),
    (&[100], &[Choice("mode")]),
    (&[112], &[Int("sequence_axis"), Int("batch_axis")]),
    (&[45], &[Int("begin_mask"), Int("end_mask"), Int("ellipsis_mask"), Int("new_axis_mask"),
              Int("shrink_axis_mask"), Flag("offset")]),
];

/// # Safety
///
/// `data` must be null or the parameters of the builtin operator `code`.
pub(super) unsafe fn read(code: i32, data: *const u8) -> Options {
    let layout = LAYOUTS.iter().find(|(codes, _)| codes.contains(&code) && !data.is_null());
    let (mut options, mut cursor) = (Options::default(), Cursor(data));
    for &field in layout.map_or(&[][..], |(_, fields)| fields) {
        // SAFETY: the caller's promise, and the table.
        if let Some((name, value)) = unsafe { cursor.field(field) } {
            options.set(name, value);
        }
    }
    // SAFETY: the caller's promise.
    if code == quant_spec::FULLY_CONNECTED && !data.is_null() && unsafe { quant_spec::is_set(data) }
    {
        options.set("quant_spec", Value::Int(1));
    }
    options
}

/// Walks a C struct, in which each field has its natural alignment.
struct Cursor(*const u8);

impl Cursor {
    /// # Safety
    ///
    /// The next field must be a `T`.
    unsafe fn next<T>(&mut self) -> T {
        let field = self.0.map_addr(|address| address.next_multiple_of(align_of::<T>()));
        self.0 = field.wrapping_add(size_of::<T>());
        // SAFETY: the caller's promise.
        unsafe { field.cast::<T>().read() }
    }

    /// # Safety
    ///
    /// The next field must be as `field` says.
    unsafe fn field(&mut self, field: Field) -> Option<(&'static str, Value)> {
        // SAFETY: the caller's promise.
        unsafe {
            match field {
                Flag(name) => Some((name, Value::Int(self.next::<u8>().into()))),
                Int(name) => Some((name, Value::Int(self.next::<c_int>().into()))),
                Choice(name) => Some((name, Value::Int(i64::from(self.next::<c_int>()) - 1))),
                Float(name) => Some((name, Value::Float(self.next()))),
                Ints(name) => {
                    let (array, count) = (self.next::<[i32; MAX_INTS]>(), self.next::<c_int>());
                    // An empty list is how LiteRT keeps one that the file lacks.
                    let used = array.get(..count as usize).filter(|used| !used.is_empty())?;
                    Some((name, Value::Ints(used.iter().map(|&int| int.into()).collect())))
                }
                Floats(name) => {
                    let (count, first) = (self.next::<c_int>(), self.next::<*const f32>());
                    Some((name, Value::Floats(abi::slice(first, count).to_vec())))
                }
                UnreadFlag => self.field(Flag("")).and(None),
                UnreadInt => self.field(Int("")).and(None),
            }
        }
    }
}
