//! Turns arbitrary bytes into choices. Zeros, and the end of the bytes, choose what is plainest.

use tenon::graph::{Granularity, Quantization, ZeroPoints, bf16, f16};
use tenon::{DataType, Tensor, TensorInfo};

/// Sizes around the widths of vectors and tiles.
const EDGES: [usize; 16] = [7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 96, 129, 257];
const HUGE: [usize; 10] = [
    1 << 12,
    1 << 16,
    (1 << 24) + 1,
    (1 << 30) - 1,
    1 << 30,
    1 << 31,
    power_of_two(32),
    power_of_two(46),
    isize::MAX as usize,
    usize::MAX,
];

/// On a 32-bit processor, a power as far up in its word.
const fn power_of_two(exponent: u32) -> usize {
    1 << (exponent * usize::BITS / 64)
}

const REALS: [f32; 12] = [1.0, 0.5, 0.0, -1.0, 2.0, 3.0, 6.0, 0.1, 1e-5, -0.0, 255.0, -1e31];
const EXTREME_REALS: [f32; 10] = [
    1e-45,
    1e-38,
    1e-20,
    1e10,
    1e20,
    f32::MAX,
    f32::MIN,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

pub struct FuzzInput<'a>(pub &'a [u8]);

impl FuzzInput<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count.max(1)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    pub fn huge(&mut self) -> usize {
        self.pick(&HUGE)
    }

    /// A pad or a count: mostly below `usual`.
    pub fn amount(&mut self, usual: usize) -> usize {
        match self.byte() {
            248.. => self.huge(),
            236.. => self.pick(&EDGES),
            byte => usize::from(byte) % usual.max(1),
        }
    }

    pub fn size(&mut self) -> usize {
        match self.byte() {
            252.. => self.huge(),
            246.. => 0,
            210.. => self.pick(&EDGES),
            byte => 1 + usize::from(byte) % 5,
        }
    }

    pub fn any_rank(&mut self) -> usize {
        if self.one_in(16) { self.pick(&[0, 5, 6, 7, 9, 13, 32]) } else { 1 + self.below(4) }
    }

    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        if rank > 0 && self.one_in(24) {
            let empty = self.below(rank);
            let size = |axis| match axis == empty {
                true => 0,
                false => self.pick(&[1, 2, 1 << 15, 1 << 22, power_of_two(40)]),
            };
            return (0..rank).map(size).collect();
        }
        let size = |_| if rank > 5 { self.pick(&[1, 1, 1, 2]) } else { self.size() };
        (0..rank).map(size).collect()
    }

    /// A shape that broadcasts to `shape`.
    pub fn narrowed(&mut self, shape: &[usize]) -> Vec<usize> {
        let ones = self.pick(&[0, 0, 0xff, 0xfe, 0xfd, 1, 2, 5u32]);
        let size =
            |(axis, &size)| if ones >> ((shape.len() - 1 - axis) % 8) & 1 == 1 { 1 } else { size };
        shape.iter().enumerate().map(size).collect()
    }

    pub fn real(&mut self) -> f32 {
        if self.one_in(4) { self.pick(&EXTREME_REALS) } else { self.pick(&REALS) }
    }

    /// A tensor of any type, mostly floats or quantized bytes.
    pub fn info(&mut self, shape: &[usize]) -> TensorInfo {
        use DataType::{Float16, Float32, Int8, Int16, Int32, Uint8};
        let data_type = match self.one_in(4) {
            true => self.pick(DataType::ALL),
            false => self.pick(&[Float32, Float32, Float32, Int8, Uint8, Float16, Int16, Int32]),
        };
        let is_usually_quantized = data_type.bits() <= 16;
        match data_type.is_integer() && is_usually_quantized != self.one_in(8) {
            true => self.quantized(data_type, shape, Granularity::Tensor),
            false => TensorInfo::new(data_type, shape),
        }
    }

    pub fn granularity(&mut self, rank: usize) -> Granularity {
        let axis = self.below(rank);
        match self.below(3) {
            0 => Granularity::Tensor,
            1 => Granularity::Axis(axis),
            _ => Granularity::Block { axis, size: self.size() },
        }
    }

    pub fn quantized(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        by: Granularity,
    ) -> TensorInfo {
        let groups = |(axis, &size): (usize, &usize)| match by {
            Granularity::Axis(along) if along == axis => size,
            Granularity::Block { axis: along, size: run } if along == axis => {
                size.div_ceil(run.max(1))
            }
            Granularity::Block { .. } => size,
            _ => 1,
        };
        let count = shape.iter().enumerate().map(groups).fold(1, usize::saturating_mul).min(8192);
        let range = data_type.integer_range().unwrap_or(0..=0);
        let ends = [*range.start(), *range.end(), range.end() / 2 + 1].map(|end| end as i32);
        let mut group = || {
            let scale = match self.one_in(8) {
                true => self.pick(&[1e-45, 1e-38, 1e-20, 1e-9, 1e9, 1e20, f32::MAX, 0.0, -1.0]),
                false => self.pick(&[0.125, 1.0, 0.02, 1.0 / 256.0, 1.0 / 2048.0, 3.0]),
            };
            (scale, self.pick(&[0, 0, 0, 3, ends[0], ends[1], ends[2]]))
        };
        let pair = [group(), group()];
        let (scales, zero_points): (Vec<_>, _) = pair.into_iter().cycle().take(count).unzip();
        let quantization = match by != Granularity::Tensor && self.one_in(3) {
            true => self.stored_parameters(data_type, by, &scales, pair[0].1),
            false => Quantization::new(by, scales, zero_points),
        };
        TensorInfo::new(data_type, shape).with_quantization(quantization)
    }

    /// Parameters in constants. The zero points may have any type, and spare elements.
    fn stored_parameters(
        &mut self,
        data_type: DataType,
        by: Granularity,
        scales: &[f32],
        zero_point: i32,
    ) -> Quantization {
        let halves = Vec::from_iter(scales.iter().map(|&scale| f16::from_f32(scale.min(6e4))));
        let bfloats = Vec::from_iter(scales.iter().map(|&scale| bf16::from_f32(scale.min(1e38))));
        let stored = match self.below(3) {
            0 => Tensor::from_slice([scales.len()], scales),
            1 => Tensor::from_slice([scales.len()], &halves),
            _ => Tensor::from_slice([scales.len()], &bfloats),
        };
        let zero_points = if self.one_in(2) {
            let data_type = if self.one_in(8) { self.pick(DataType::ALL) } else { data_type };
            let info = TensorInfo::new(data_type, [scales.len() + self.below(2)]);
            let bytes = self.data(&info);
            let zeros = Tensor::from_bytes(info.clone(), &bytes[..info.byte_size()]);
            ZeroPoints::Stored(zeros.unwrap().into())
        } else {
            ZeroPoints::Shared(zero_point)
        };
        Quantization::stored(by, stored.unwrap().into(), zero_points)
    }

    /// A few numbers over and over, or raw bits. `Int32` and `Int64` mostly serve as indices.
    pub fn data(&mut self, info: &TensorInfo) -> Vec<u8> {
        let (style, length) = (self.below(8), 1 + self.below(7));
        let element = |fuzz: &mut Self| -> Vec<u8> {
            let index = |fuzz: &mut Self| match style {
                6 => {
                    fuzz.pick(&[i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into(), -1, 1 << 32])
                }
                5 => fuzz.below(9) as i64 - 4,
                _ => fuzz.pick(&[0, -1]),
            };
            match info.data_type() {
                _ if style == 7 => vec![fuzz.byte()],
                DataType::Float32 => fuzz.real().to_ne_bytes().into(),
                DataType::Float64 => f64::from(fuzz.real()).to_ne_bytes().into(),
                DataType::Float16 => f16::from_f32(fuzz.real()).to_ne_bytes().into(),
                DataType::BFloat16 => bf16::from_f32(fuzz.real()).to_ne_bytes().into(),
                DataType::Int64 => index(fuzz).to_ne_bytes().into(),
                DataType::Int32 => (index(fuzz) as i32).to_ne_bytes().into(),
                _ => vec![fuzz.byte()],
            }
        };
        let pattern: Vec<u8> = (0..length).flat_map(|_| element(self)).collect();
        let mut data = pattern.repeat(info.byte_size().div_ceil(pattern.len()));
        data.truncate(info.byte_size());
        // With no room after it, a sanitizer sees a read past its end.
        data.shrink_to_fit();
        data
    }
}
