//! `DequantizePacked`: weights in the block formats of GGUF.

use std::sync::Arc;

use tenon_graph::{Constant, DataType, Tensor, TensorInfo, f16};

use super::{Operator, op};
use crate::Result;
use crate::budget::Effort;
use crate::error::{bail, ensure};
use crate::onnx::literal::Literal;
use crate::onnx::node::{Node, missing};
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[op("DequantizePacked", 29, 1..=1, dequantize)
    .note("not `iq1`, `iq2` or `iq3`; an input that is no constant is read while planning")];

fn dequantize(node: &mut Node) -> Result<Lowering> {
    let name = node.text("format")?.ok_or_else(|| missing("format"))?;
    let Some(format) = FORMATS.iter().find(|it| name.strip_prefix("gguf:") == Some(it.name)) else {
        bail!("`format` = \"{name}\" is unsupported");
    };
    let info = TensorInfo::new(DataType::Float32, types::shape(&node.required_ints("shape")?)?);
    let data_type = node.data_type("output_dtype")?.unwrap_or(DataType::Float32);
    node.budget().check_tensor(node.name, &info)?;
    info.validate()?;
    let has_whole_blocks = info.shape().last().is_some_and(|size| size % format.elements == 0);
    ensure!(
        has_whole_blocks,
        "the rows of {info} do not divide into blocks of {}",
        format.elements
    );
    let decoded = Decoded { name: node.name.into(), format, info };
    let weights = node.constant(0).map(|it| decoded.of(&it.info, it.data.clone())).transpose()?;
    layers(move |c| {
        let y = match &weights {
            Some(weights) => c.literal(weights)?,
            None => {
                c.budget.spend(Effort::Compute, decoded.info.element_count())?;
                let x = c.input(0)?;
                let (info, bytes) = (c.info(x).clone(), c.value(x)?);
                c.literal(&decoded.of(&info, bytes.into())?)?
            }
        };
        c.cast(y, data_type)
    })
}

/// What a node's bytes stand for.
struct Decoded {
    name: Arc<str>,
    format: &'static Format,
    info: TensorInfo,
}

impl Decoded {
    /// A deferred constant, so that the floats exist only while a backend packs them.
    fn of(&self, stored: &TensorInfo, data: Constant) -> Result<Literal> {
        let (Format { elements, bytes, element, .. }, info) = (*self.format, self.info.clone());
        let needed = TensorInfo::new(DataType::Uint8, [info.element_count() / elements * bytes]);
        ensure!(*stored == needed, "it needs {needed}, not {stored}");
        let data = Constant::deferred(None, info.clone(), move || {
            let (data, mut floats) = (data.load()?, Tensor::zeros(info.clone())?);
            let blocks = data.bytes()?.chunks(bytes).map(Block);
            for (values, block) in floats.as_mut_slice::<f32>()?.chunks_mut(elements).zip(blocks) {
                values.iter_mut().enumerate().for_each(|(i, value)| *value = element(block, i));
            }
            Ok(Arc::new(floats))
        });
        Ok(Literal { name: self.name.clone(), info: self.info.clone(), data })
    }
}

#[derive(Clone, Copy)]
struct Format {
    name: &'static str,
    /// The elements in a block, and the bytes that it takes.
    elements: usize,
    bytes: usize,
    /// The value of a block's element.
    element: fn(Block, usize) -> f32,
}

const fn format(
    name: &'static str,
    [elements, bytes]: [usize; 2],
    element: fn(Block, usize) -> f32,
) -> Format {
    Format { name, elements, bytes, element }
}

const FORMATS: &[Format] = &[
    format("q1_0", [128, 18], |b, i| b.half(0) * (2.0 * b.field(2, 1, 1, i) - 1.0)),
    format("q2_0", [64, 18], |b, i| b.half(0) * (b.field(2, 2, 1, i) - 1.0)),
    format("q4_0", [32, 18], |b, i| b.half(0) * (b.field(2, 4, 16, i) - 8.0)),
    format("q4_1", [32, 20], |b, i| b.half(0) * b.field(4, 4, 16, i) + b.half(2)),
    format("q5_0", [32, 22], |b, i| b.half(0) * (b.five_bits(2, i) - 16.0)),
    format("q5_1", [32, 24], |b, i| b.half(0) * b.five_bits(4, i) + b.half(2)),
    format("q8_0", [32, 34], |b, i| b.half(0) * b.signed(2 + i)),
    format("q8_1", [32, 36], |b, i| b.half(0) * b.signed(4 + i)),
    format("q2_k", [256, 84], |b, i| {
        let [scale, least] = [0, 1].map(|nibble| b.field(0, 4, 1, i / 16 * 2 + nibble));
        b.half(80) * scale * b.field(16, 2, 32, i) - b.half(82) * least
    }),
    format("q3_k", [256, 110], |b, i| {
        let scale = b.field(96, 4, 8, i / 16) + 16.0 * b.field(104, 2, 4, i / 16) - 32.0;
        b.half(108) * scale * (b.field(32, 2, 32, i) + 4.0 * b.field(0, 1, 32, i) - 4.0)
    }),
    format("q4_k", [256, 144], |b, i| b.affine(i / 32, b.field(16, 4, 32, i))),
    format("q5_k", [256, 176], |b, i| {
        b.affine(i / 32, b.field(48, 4, 32, i) + 16.0 * b.field(16, 1, 32, i))
    }),
    format("q6_k", [256, 210], |b, i| {
        let code = b.field(0, 4, 64, i) + 16.0 * b.field(128, 2, 32, i) - 32.0;
        b.half(208) * b.signed(192 + i / 16) * code
    }),
    format("q8_k", [256, 292], |b, i| {
        f32::from_le_bytes([b.0[0], b.0[1], b.0[2], b.0[3]]) * b.signed(4 + i)
    }),
    format("iq4_nl", [32, 18], |b, i| b.half(0) * NON_LINEAR[b.field(2, 4, 16, i) as usize]),
    format("iq4_xs", [256, 136], |b, i| {
        let scale = b.field(4, 4, 1, i / 32) + 16.0 * b.field(2, 2, 1, i / 32) - 32.0;
        b.half(0) * scale * NON_LINEAR[b.field(8, 4, 16, i) as usize]
    }),
    format("tq1_0", [256, 54], |b, i| b.half(52) * (b.trit(i) - 1.0)),
    format("tq2_0", [256, 66], |b, i| b.half(64) * (b.field(0, 2, 32, i) - 1.0)),
    format("mxfp4", [32, 17], |b, i| {
        (2f64.powi(i32::from(b.0[0]) - 127) * f64::from(float4(b.field(1, 4, 16, i)))) as f32
    }),
    format("nvfp4", [64, 36], |b, i| float8_scale(b.0[i / 16]) * float4(b.field(4, 4, 8, i))),
];

/// The levels of the non-linear 4-bit formats.
const NON_LINEAR: [f32; 16] = [
    -127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0, 1.0, 13.0, 25.0, 38.0, 53.0, 69.0,
    89.0, 113.0,
];

/// An E2M1 float.
fn float4(code: f32) -> f32 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code as usize % 8];
    if code > 8.0 { -magnitude } else { magnitude }
}

/// An E4M3 float without its sign. Its NaN counts as 0.
fn float8_scale(byte: u8) -> f32 {
    let (exponent, mantissa) = (i32::from(byte >> 3 & 15), f32::from(byte & 7));
    match (byte, exponent) {
        (127, _) => 0.0,
        (_, 0) => mantissa / 512.0,
        _ => (8.0 + mantissa) * 2f32.powi(exponent - 10),
    }
}

#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    fn half(self, at: usize) -> f32 {
        f16::from_le_bytes([self.0[at], self.0[at + 1]]).to_f32()
    }

    fn signed(self, at: usize) -> f32 {
        (self.0[at] as i8).into()
    }

    /// Element `index` of an array of `bits`-bit numbers that starts at byte `at`. The numbers fill
    /// the low bits of `run` bytes, then the next bits of the same bytes, and then the next `run`
    /// bytes.
    fn field(self, at: usize, bits: usize, run: usize, index: usize) -> f32 {
        let (planes, plane) = (8 / bits, index / run);
        let byte = self.0[at + plane / planes * run + index % run];
        (byte >> (plane % planes * bits) & ((1 << bits) - 1)).into()
    }

    /// Four bytes of high bits at `at`, and the nibbles after them.
    fn five_bits(self, at: usize, index: usize) -> f32 {
        self.field(at + 4, 4, 16, index) + 16.0 * self.field(at, 1, 1, index)
    }

    /// A code of `q4_k` or `q5_k`. Each of eight parts has a scale and a minimum of six bits. The
    /// last four borrow their high bits from the bytes of the first four.
    fn affine(self, part: usize, code: f32) -> f32 {
        let [scale, least] = [0, 1].map(|side| {
            let byte = self.0[4 + 4 * side + part % 4];
            match part < 4 {
                true => f32::from(byte & 63),
                false => self.field(12, 4, 4, 4 * side + part % 4) + f32::from(byte >> 6 << 4),
            }
        });
        self.half(0) * scale * code - self.half(2) * least
    }

    /// A byte holds up to five ternary digits, as a fraction of 256 with the first digit on top.
    fn trit(self, index: usize) -> f32 {
        let (at, run, index) = match index {
            ..160 => (0, 32, index),
            160..240 => (32, 16, index - 160),
            _ => (48, 4, index - 240),
        };
        let fraction = self.0[at + index % run].wrapping_mul(3u8.pow((index / run) as u32));
        (u16::from(fraction) * 3 / 256).into()
    }
}
