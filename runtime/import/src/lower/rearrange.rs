//! Depth-to-space and space-to-depth, on NHWC images.

use tenon_graph::TensorId;

use crate::Result;
use crate::error::ensure;
use crate::tracer::Tracer;

/// The order of the channels in the tensor that has more of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DepthOrder {
    /// Row in the block, column in the block, channel: TFLite, and ONNX's `DCR`.
    BlockMajor,
    /// Channel, row in the block, column in the block: pixel shuffle, and ONNX's `CRD`.
    ChannelMajor,
}

impl Tracer<'_> {
    /// Views `x` as `split`, permutes those axes, and views the result as `merged`.
    pub fn rearrange(
        &mut self,
        x: TensorId,
        split: &[usize],
        axes: &[usize],
        merged: &[usize],
    ) -> Result<TensorId> {
        let x = self.reshape(x, split)?;
        let x = self.transpose(x, axes)?;
        Ok(self.reshape(x, merged)?)
    }

    /// `[N, H, W, C * block²]` to `[N, H * block, W * block, C]`.
    pub fn depth_to_space(
        &mut self,
        x: TensorId,
        block: usize,
        order: DepthOrder,
    ) -> Result<TensorId> {
        let [n, h, w, depth] = self.dimensions(x)?;
        let area = block.saturating_mul(block);
        ensure!(
            block > 0 && depth.is_multiple_of(area),
            "{depth} channels do not fill blocks of {block}"
        );
        let c = depth / area;
        let merged = [n, h.saturating_mul(block), w.saturating_mul(block), c];
        match order {
            DepthOrder::BlockMajor => {
                self.rearrange(x, &[n * h, w, block, block * c], &[0, 2, 1, 3], &merged)
            }
            DepthOrder::ChannelMajor => {
                self.rearrange(x, &[n * h, w, c, block, block], &[0, 3, 1, 4, 2], &merged)
            }
        }
    }

    /// `[N, H * block, W * block, C]` to `[N, H, W, C * block²]`, block-major.
    pub fn space_to_depth(&mut self, x: TensorId, block: usize) -> Result<TensorId> {
        let [n, height, width, c] = self.dimensions(x)?;
        let fits = block > 0 && height.is_multiple_of(block) && width.is_multiple_of(block);
        ensure!(fits, "a picture of {height} by {width} does not divide into blocks of {block}");
        let (h, w, row) = (height / block, width / block, c.saturating_mul(block));
        self.rearrange(
            x,
            &[n * h, block, w, row],
            &[0, 2, 1, 3],
            &[n, h, w, row.saturating_mul(block)],
        )
    }
}
