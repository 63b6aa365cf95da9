//! Layers whose indices are data. An index that is out of range becomes the run's fault.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Gather, GatherElements, GatherNd, UpdateSlice};

use super::axes::{Walk, product, steps};
use super::weighted::Weighted;
use super::{Launch, Site, copy_whole, require};
use crate::kernels::Source;

/// As in `gather.cl`.
const MOST_COORDINATES: usize = 4;

pub fn gather(op: &Gather, site: Site<'_>) -> Result<Launch> {
    let (data, indices) = (site.input_shape(0), site.input_shape(1));
    if site.info(0).data_type() != site.output_info().data_type() {
        let (table, count) = (Weighted::table(site)?, site.output_info().element_count());
        let launch = table.pass(Launch::new(Source::GatherRows, count).on([site.input(1)]));
        let launch = site.reporting(launch.on([site.output()]), true);
        return Ok(launch.with(data[0]).with(data[1]).with(table.span));
    }
    let (between, size) = (product(&data[op.batch_axes..op.axis]), data[op.axis]);
    let (picks, cell) = (product(&indices[op.batch_axes..]), product(&data[op.axis + 1..]));
    let shape = [product(&data[..op.batch_axes]), between, picks, cell];
    let steps = [[between * size * cell, size * cell, 0, 1], [picks, 0, 1, 0]];
    let [data_steps, index_steps] = steps.map(|steps| steps.map(|step| step as isize));
    pick(site, &shape, [&data_steps, &index_steps], &[[size, cell]])
}

pub fn gather_elements(op: &GatherElements, site: Site<'_>) -> Result<Launch> {
    let (data, shape) = (site.input_shape(0), site.output_shape());
    let mut data_steps = steps(data);
    let stride = std::mem::take(&mut data_steps[op.axis]) as usize;
    pick(site, shape, [&data_steps, &steps(shape)], &[[data[op.axis], stride]])
}

pub fn gather_nd(op: &GatherNd, site: Site<'_>) -> Result<Launch> {
    let (data, indices) = (site.input_shape(0), site.input_shape(1));
    let (batches, data) = data.split_at(op.batch_axes);
    let (depth, picks) =
        (indices[indices.len() - 1], product(&indices[op.batch_axes..indices.len() - 1]));
    let axes = Vec::from_iter((0..depth).map(|axis| [data[axis], product(&data[axis + 1..])]));
    let steps = [[product(data), 0, 1], [picks * depth, depth, 0]];
    let [data_steps, index_steps] = steps.map(|steps| steps.map(|step| step as isize));
    pick(
        site,
        &[product(batches), picks, product(&data[depth..])],
        [&data_steps, &index_steps],
        &axes,
    )
}

/// The output has `shape`. Its indices choose along `axes`, each a size and a stride.
fn pick(
    site: Site<'_>,
    shape: &[usize],
    [data, indices]: [&[isize]; 2],
    axes: &[[usize; 2]],
) -> Result<Launch> {
    require(axes.len() <= MOST_COORDINATES, "it picks by at most four coordinates")?;
    let walk = Walk::new(shape, [data, indices, &steps(shape)])?.sharing(&[1])?;
    let launch = Launch::new(Source::Gather, walk.vector_count());
    let launch = site.reporting(launch.on([site.input(0), site.input(1), site.output()]), true);
    let [sizes, strides]: [[usize; MOST_COORDINATES]; 2] =
        [0, 1].map(|part| std::array::from_fn(|at| axes.get(at).map_or(0, |axis| axis[part])));
    Ok(walk.pass(launch).with(axes.len()).with(sizes).with(strides))
}

pub fn update_slice(op: &UpdateSlice, site: Site<'_>) -> Result<Vec<Launch>> {
    let (data, update) = (site.input_shape(0), site.input_shape(1));
    let mut launches = Vec::new();
    if !op.in_place {
        launches.push(copy_whole([site.input(0), site.output()], product(data))?);
    }
    let mut data_steps = steps(data);
    let stride = std::mem::take(&mut data_steps[op.axis]);
    let [mut row_steps, mut start_steps] = [(); 2].map(|()| vec![0; data.len()]);
    (row_steps[op.axis], start_steps[0]) = (1, site.input_steps(2)[0]);
    let walk = Walk::new(update, [site.input_steps(1), &data_steps, &row_steps, &start_steps])?;
    let walk = walk.sharing(&[2, 3])?;
    let launch = Launch::new(Source::Update, walk.vector_count());
    let launch = site.reporting(launch.on([site.input(1), site.input(2), site.output()]), true);
    launches.push(walk.pass(launch).with(data[op.axis]).with(stride));
    Ok(launches)
}
