use bytemuck::cast_slice;
use fastrand::Rng;
use tenon_plugin::graph::layers::{Bounds, DepthwiseConv2d};

use super::UNTOUCHED;
use crate::kernels::{ByteTaps, Depthwise, DepthwiseEpilogue, Kernels, PlaneType, Requantizer};
use crate::memory::SharedSlice;
use crate::testing::{bytes, isas};

const ROWS: usize = 2;

/// A window's height and the channels. NEON has tiles for a height of 3, and for 16 and 8 channels.
fn heights_and_channels(columns: usize, lanes: usize) -> [[usize; 2]; 3] {
    let few = [1 + columns % lanes, lanes, 2 * lanes - 1][columns % 3];
    [[2, few], [3, [8, 16, 24, 29][columns / 4 % 4]], [2 + columns % 2, 8 + columns]]
}

#[test]
fn every_form_of_window() {
    let rng = &mut Rng::with_seed(3);
    for (name, kernels) in isas() {
        let lanes = kernels.lanes();
        for form in [[3, 1, 1], [3, 2, 1], [5, 1, 1], [5, 2, 1], [3, 1, 2], [1, 1, 1], [2, 3, 2]] {
            for columns in 1..=17 {
                for shape in heights_and_channels(columns, lanes) {
                    check(rng, (name, &*kernels), form, columns, shape);
                }
            }
        }
    }
}

/// The values are small whole numbers, so both stores are exact.
fn check(
    rng: &mut Rng,
    (name, kernels): (&str, &dyn Kernels),
    form: [usize; 3],
    columns: usize,
    [tall, channels]: [usize; 2],
) {
    let ([size, stride, dilation], lanes) = (form, kernels.lanes());
    let windows =
        DepthwiseConv2d::new().strides([stride; 2]).dilations([dilation; 2]).windows([tall, size]);
    let height = (ROWS - 1) * stride + windows[0].span();
    let row_size = PlaneType::Floats.row_pixels(&windows[1], columns) * lanes;
    let (vectors, plane_size, taps) = (channels.div_ceil(lanes), height * row_size, tall * size);
    let sizes = [vectors * plane_size, vectors * (1 + taps) * lanes];
    let [planes, weights] = sizes.map(|n| Vec::from_iter((0..n).map(|_| rng.i32(-9..10) as f32)));
    let sources: Vec<_> = (0..height).rev().map(|slot| slot * row_size).collect();

    let pitch = channels + 1;
    let sum = |cell: usize| {
        let (y, x, channel) = (cell / pitch / columns, cell / pitch % columns, cell % pitch);
        let (vector, lane) = (channel / lanes, channel % lanes);
        let weight = |index: usize| weights[(vector * (1 + taps) + index) * lanes + lane];
        let term = |tap: usize| {
            let row = vector * plane_size + sources[y * stride + tap / size * dilation];
            planes[row + (x * stride + tap % size * dilation) * lanes + lane] * weight(1 + tap)
        };
        (channel < channels).then(|| weight(0) + (0..taps).map(term).sum::<f32>())
    };
    let run = |epilogue, output: SharedSlice, element: usize| {
        let (planes, sources, weights, windows) =
            (cast_slice(&planes), &sources[..], cast_slice(&weights), &windows);
        let (size, pixel_pitch) = ([ROWS, columns], pitch * element);
        let job = Depthwise {
            plane_type: PlaneType::Floats,
            planes,
            plane_size,
            sources,
            windows,
            size,
            channels,
            weights,
            epilogue,
            output,
            pixel_pitch,
        };
        // SAFETY: the output is borrowed exclusively.
        unsafe { kernels.depthwise(&job) };
    };
    let (cells, context) =
        (ROWS * columns * pitch, format!("{name}, {form:?}, {columns} by {channels}"));
    let sums = Vec::from_iter((0..cells).map(sum));

    let mut found = vec![UNTOUCHED; cells];
    run(
        DepthwiseEpilogue::Floats(Bounds { min: -90.0, max: 80.0 }),
        SharedSlice::new(&mut found),
        4,
    );
    let expected = |cell: usize| sums[cell].map_or(UNTOUCHED, |sum| sum.clamp(-90.0, 80.0));
    assert_eq!(found, Vec::from_iter((0..cells).map(expected)), "{context}");

    let scales: Vec<_> = (0..vectors * lanes).map(|lane| [0.5, 1.0, 2.0][lane % 3]).collect();
    let mut found = vec![0u8; cells];
    run(
        DepthwiseEpilogue::Bytes(&scales, Requantizer::new(100, [3, 255])),
        SharedSlice::new(&mut found),
        1,
    );
    let stored =
        |sum: f32, scale: f32| ((sum * scale).round_ties_even() + 100.0).clamp(3.0, 255.0) as u8;
    let expected = |cell: usize| sums[cell].map_or(0, |sum| stored(sum, scales[cell % pitch]));
    assert_eq!(found, Vec::from_iter((0..cells).map(expected)), "{context}");
}

#[test]
fn planes_of_bytes() {
    let rng = &mut Rng::with_seed(4);
    for (name, kernels) in isas().iter().filter(|(_, kernels)| kernels.dot().is_8_bit()) {
        let lanes = kernels.lanes();
        for form in (3..=7).flat_map(|size| [[size, 1], [size, 2]]) {
            for columns in 1..=17 {
                for shape in heights_and_channels(columns, lanes).into_iter().take(2) {
                    check_bytes(rng, (name, &**kernels), form, columns, shape);
                }
            }
        }
    }
}

fn check_bytes(
    rng: &mut Rng,
    (name, kernels): (&str, &dyn Kernels),
    [size, stride]: [usize; 2],
    columns: usize,
    [tall, channels]: [usize; 2],
) {
    let (plane_type, lanes) = (PlaneType::Bytes, kernels.lanes());
    let windows = &DepthwiseConv2d::new().strides([stride; 2]).windows([tall, size]);
    let (height, width) = ((ROWS - 1) * stride + tall, plane_type.row_pixels(&windows[1], columns));
    let (vectors, filter_words) = (channels.div_ceil(lanes), plane_type.filter_words(windows));
    let planes = bytes(rng, vectors * height * width * lanes);
    let taps = Vec::from_iter((0..channels).map(|_| [(); 3].map(|()| bytes(rng, size))));
    let bias = |channel: usize| 100 * channel as i32 - 999;

    let ByteTaps { phases, words } = ByteTaps::of(&windows[1]);
    let mut weights = vec![[0; 4]; vectors * filter_words * lanes];
    for (channel, rows) in taps.iter().enumerate() {
        let at = |word: usize| (channel / lanes * filter_words + word) * lanes + channel % lanes;
        weights[at(0)] = bias(channel).to_ne_bytes();
        for set in 0..tall * phases {
            for (place, &tap) in (set % phases..).zip(&rows[set / phases]) {
                weights[at(1 + set * words + place / 4)][place % 4] = tap;
            }
        }
    }
    let (pitch, offset) = (channels + 1, kernels.dot().offset());
    let expected = |cell: usize| {
        let (y, x, channel) = (cell / pitch / columns, cell / pitch % columns, cell % pitch);
        let Some(rows) = taps.get(channel) else { return 0 };
        let term = |tap: usize| {
            let pixel = (channel / lanes * height + y * stride + tap / size) * width + x * stride;
            let input = planes[(pixel + tap % size) * lanes + channel % lanes] ^ offset;
            let weight = rows[tap / size][tap % size].cast_signed();
            (i32::from(input) - i32::from(offset)) * i32::from(weight)
        };
        let sum = bias(channel) + (0..tall * size).map(term).sum::<i32>();
        ((sum as f32 / 256.0).round_ties_even() + 100.0).clamp(3.0, 255.0) as u8
    };

    let (row_size, scales) =
        (width * plane_type.pixel_words(lanes), vec![1.0 / 256.0; vectors * lanes]);
    let mut found = vec![0u8; ROWS * columns * pitch];
    let job = Depthwise {
        plane_type,
        planes: &bytemuck::pod_collect_to_vec(&planes),
        plane_size: height * row_size,
        sources: &Vec::from_iter((0..height).map(|y| y * row_size)),
        windows,
        size: [ROWS, columns],
        channels,
        weights: &bytemuck::pod_collect_to_vec(&weights),
        epilogue: DepthwiseEpilogue::Bytes(&scales, Requantizer::new(100, [3, 255])),
        output: SharedSlice::new(&mut found),
        pixel_pitch: pitch,
    };
    // SAFETY: the output is borrowed exclusively.
    unsafe { kernels.depthwise(&job) };
    let expected = Vec::from_iter((0..found.len()).map(expected));
    assert_eq!(found, expected, "{name}, {size} by {stride}, {columns} by {channels}");
}

/// `avx-vnni` shares this shuffle with `avx2`, so processors without VNNI can test it.
#[test]
#[cfg(target_arch = "x86_64")]
fn avx2_gathers_each_channel_of_four_pixels() {
    use crate::simd::{Avx2, Simd};
    let Some(simd) = Avx2::<false>::detect() else { return };
    let mut bytes: [u8; 32] = std::array::from_fn(|index| index as u8);
    let place = bytes.as_mut_ptr().cast();
    // SAFETY: the array is one vector.
    unsafe { simd.store(place, simd.by_channel(simd.load(place))) };
    assert_eq!(bytes, std::array::from_fn(|index| (index % 4 * 8 + index / 4) as u8));
}
