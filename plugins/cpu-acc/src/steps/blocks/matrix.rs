//! A constant matrix that is quantized along its rows, and its packing.

use std::sync::Arc;

use half::{bf16, f16};
use tenon_plugin::Result;
use tenon_plugin::graph::{DataType, Granularity, Graph, LoadedQuantization, TensorId};

use crate::gemm::{Panel, pack_in_parallel, panels};
use crate::kernels::{BlockLayout, STEP, ScaleType, VECTORS, interleave_weights, place, transpose};
use crate::machine::{Allocation, Machine};
use crate::memory::{CACHE_LINE, elements_mut};
use crate::weight_cache::{Packed, WeightCache};
use crate::weights::{View, Weights};

/// A packing starts with an index into this list, and then its shared zero point, if it has one.
/// Those depend on the values, which only the first plan reads.
const SCALE_TYPES: [ScaleType; 3] = [ScaleType::Float16, ScaleType::BFloat16, ScaleType::Float32];

/// Each row of the matrix is a filter, and so a column of a panel.
pub struct BlockMatrix {
    weights: Weights,
    pub filters: usize,
    pub depth: usize,
    block: usize,
}

impl BlockMatrix {
    /// `None` for any other tensor, and for blocks that are not whole steps of the kernels.
    pub fn of(graph: &Graph, id: TensorId) -> Option<Self> {
        let (info, data) = (graph.info(id), graph.operand(id).constant.clone()?);
        let &[filters, depth] = info.shape() else { return None };
        let block = match info.quantization()?.granularity() {
            Granularity::Block { axis: 1, size } if size < depth => size,
            Granularity::Tensor | Granularity::Axis(0) | Granularity::Block { axis: 1, .. } => {
                depth.next_multiple_of(2 * STEP)
            }
            _ => return None,
        };
        let weights = Weights { info: info.clone(), data, view: View::Rows };
        let suits = matches!(info.data_type().bits(), 2 | 4 | 8) && block.is_multiple_of(STEP);
        suits.then_some(Self { weights, filters, depth, block })
    }

    /// Whether it has 8 bits and at most one scale for each filter, as any GEMM's weights may.
    pub fn is_ordinary(&self) -> bool {
        self.bits() == 8 && !matches!(self.granularity(), Some(Granularity::Block { .. }))
    }

    fn bits(&self) -> usize {
        self.weights.info.data_type().bits()
    }

    fn granularity(&self) -> Option<Granularity> {
        self.weights.info.quantization().map(|it| it.granularity())
    }

    /// What is added to weights and zero points to make them unsigned.
    fn offset(&self) -> i32 {
        use DataType::{Int2, Int4, Int8};
        i32::from(matches!(self.weights.info.data_type(), Int2 | Int4 | Int8)) << (self.bits() - 1)
    }

    fn layout(&self, machine: &Machine, scale_type: ScaleType, zero: Option<u8>) -> BlockLayout {
        let Self { depth, block, .. } = *self;
        let (lanes, bits) = (VECTORS * machine.lanes, self.bits());
        BlockLayout { lanes, bits, depth, block, scale_type, zero_point: zero }
    }

    pub fn pack(&self, machine: &Machine, cache: &WeightCache) -> Result<PackedBlocks> {
        let key = ("blocks", self.weights.info.shape());
        let packed = cache.get_or_make(&self.weights, key, || self.pack_anew(machine, cache))?;
        let [scale_type, is_shared, zero_point] =
            std::array::from_fn(|at| packed.words::<u8>()[at]);
        let zero_point = (is_shared == 1).then_some(zero_point);
        let layout = self.layout(machine, SCALE_TYPES[usize::from(scale_type)], zero_point);
        Ok(PackedBlocks { packed, layout })
    }

    fn pack_anew(&self, machine: &Machine, cache: &WeightCache) -> Result<Allocation> {
        let quantization = self.weights.info.quantization().expect("`of` has checked").load()?;
        let is_exact = |scale_type: &ScaleType| {
            *scale_type == ScaleType::Float32
                || (0..quantization.group_count()).all(|group| {
                    let scale = quantization.scale(group);
                    read_scale(*scale_type, &scale_bytes(*scale_type, scale)) == scale
                })
        };
        let scale_type = SCALE_TYPES.iter().take_while(|it| !is_exact(it)).count();
        let zero_point = quantization.shared_zero_point().map(|it| (it + self.offset()) as u8);
        let layout = self.layout(machine, SCALE_TYPES[scale_type], zero_point);

        let panels = panels(self.filters, layout.lanes, 1);
        let mut memory =
            cache.allocate(machine, CACHE_LINE + panels.len() * layout.panel_size())?;
        let (header, packed) = memory.split_at_mut(CACHE_LINE);
        let form = [scale_type as u8, zero_point.is_some().into(), zero_point.unwrap_or(0)];
        header[..form.len()].copy_from_slice(&form);
        let data = self.weights.data.load()?;
        let packer = Packer { matrix: self, layout, stored: data.bytes()?, quantization };
        pack_in_parallel(machine, &panels, [packed], |panel, [packed], rows| {
            packer.pack(panel, packed, rows);
        });
        Ok(memory)
    }
}

struct Packer<'a> {
    matrix: &'a BlockMatrix,
    layout: BlockLayout,
    stored: &'a [u8],
    quantization: LoadedQuantization,
}

impl Packer<'_> {
    fn pack(&self, panel: &Panel, packed: &mut [u8], rows: &mut Vec<u32>) {
        let layout = &self.layout;
        let words_of = |terms: usize| terms * layout.bits / 32;
        let pitch = words_of(layout.groups() * layout.group());
        rows.resize(pitch * panel.columns, 0);
        for (filter, row) in (panel.first_column..).zip(rows.chunks_mut(pitch)) {
            self.read_filter(filter, row);
        }
        for (index, block) in packed.chunks_mut(layout.block_size()).enumerate() {
            let (header, words) = block.split_at_mut(layout.header_size());
            self.write_header(panel, index, header);
            let shape = [panel.columns, words.len() / 4 / layout.lanes];
            let rows = &rows[index * words_of(layout.block)..];
            transpose((rows, pitch), (elements_mut(words), layout.lanes), shape);
        }
    }

    /// Whatever pads the last group is left as it comes, since it is only multiplied by zero.
    fn read_filter(&self, filter: usize, words: &mut [u32]) {
        let BlockLayout { bits, depth, .. } = self.layout;
        let (first, length) = (filter * depth * bits, (depth * bits).div_ceil(8));
        let stored = &self.stored[first / 8..];
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(words)[..length];
        if first.is_multiple_of(8) {
            bytes.copy_from_slice(&stored[..length]);
        } else {
            for (at, byte) in bytes.iter_mut().enumerate() {
                let pair = [stored[at], stored.get(at + 1).copied().unwrap_or(0)];
                *byte = (u16::from_le_bytes(pair) >> (first % 8)) as u8;
            }
        }
        let signs = self.matrix.offset().cast_unsigned() * (u32::MAX / ((1 << bits) - 1));
        words.iter_mut().for_each(|word| *word = interleave_weights(bits, *word ^ signs));
    }

    fn write_header(&self, panel: &Panel, block: usize, header: &mut [u8]) {
        let (scale_type, blocks) = (self.layout.scale_type, self.layout.blocks());
        let (scales, zero_points) = header.split_at_mut(self.layout.lanes * scale_type.size());
        let is_uniform = self.quantization.group_count() == 1;
        for (lane, scale) in scales.chunks_mut(scale_type.size()).take(panel.columns).enumerate() {
            let group = if is_uniform { 0 } else { (panel.first_column + lane) * blocks + block };
            let bytes = scale_bytes(scale_type, self.quantization.scale(group));
            scale.copy_from_slice(&bytes[..scale.len()]);
            if let Some(zero_point) = zero_points.get_mut(lane) {
                *zero_point = (self.quantization.zero_point(group) + self.matrix.offset()) as u8;
            }
        }
    }
}

/// A short scale takes the first two bytes.
fn scale_bytes(scale_type: ScaleType, scale: f32) -> [u8; 4] {
    u32::to_le_bytes(match scale_type {
        ScaleType::Float16 => f16::from_f32(scale).to_bits().into(),
        ScaleType::BFloat16 => bf16::from_f32(scale).to_bits().into(),
        ScaleType::Float32 => scale.to_bits(),
    })
}

fn read_scale(scale_type: ScaleType, bytes: &[u8]) -> f32 {
    match scale_type {
        ScaleType::Float16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        ScaleType::BFloat16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        ScaleType::Float32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
    }
}

pub struct PackedBlocks {
    packed: Arc<Packed>,
    pub layout: BlockLayout,
}

impl PackedBlocks {
    /// This panel and all that follow it.
    pub fn panels_from(&self, panel: usize) -> &[u8] {
        &self.packed.words()[CACHE_LINE + panel * self.layout.panel_size()..]
    }

    /// Writes the real values of one filter.
    pub fn read_filter(&self, filter: usize, output: &mut [f32]) {
        let layout @ BlockLayout { lanes, bits, scale_type, .. } = self.layout;
        let blocks = self.panels_from(filter / lanes).chunks(layout.block_size());
        let lane = filter % lanes;
        let places: [_; STEP] = std::array::from_fn(|term| place(bits, term));
        for (block, output) in blocks.zip(output.chunks_mut(layout.block)) {
            let (header, words) = block.split_at(layout.header_size());
            let scale = read_scale(scale_type, &header[lane * scale_type.size()..]);
            let zero = layout.zero_point.unwrap_or_else(|| header[header.len() - lanes + lane]);
            for (step, output) in output.chunks_mut(STEP).enumerate() {
                let words = &words[layout.size_of(step * STEP) + 4 * lane..];
                for (real, &(word, bit)) in output.iter_mut().zip(&places) {
                    let weight =
                        words[4 * word * lanes + bit / 8] >> (bit % 8) & 0xff >> (8 - bits);
                    *real = scale * (i32::from(weight) - i32::from(zero)) as f32;
                }
            }
        }
    }
}
