//! Pictures as users save them, and the numbers that they become.

use image::codecs::jpeg::JpegEncoder;
use image::imageops::FilterType;
use image::{DynamicImage, ImageBuffer, ImageEncoder, Luma, RgbImage, Rgba, RgbaImage};

use crate::harness::{Folder, assert_close};
use crate::models::{FLOAT32, INT8, OPEN, UINT8, echo};
use crate::writer::{self, File, Spec, Subgraph, float, int8, metadata, tensor};

/// A folder with `two.png`: a row of two pixels.
fn with_two_pixels() -> Folder {
    let folder = Folder::new();
    let picture = RgbImage::from_raw(2, 1, vec![0, 51, 255, 255, 102, 204]).unwrap();
    picture.save(folder.path("two.png")).unwrap();
    folder
}

#[test]
fn eight_bit_inputs_span_their_range() {
    let folder = with_two_pixels();
    folder.write("m.onnx", echo(UINT8, &[1, 1, 2, 3]));
    assert_eq!(folder.output::<u8>("m.onnx -i two.png").1, [0, 51, 255, 255, 102, 204]);
    folder.write("m.onnx", echo(INT8, &[1, 3, 1, 2]));
    assert_eq!(folder.output::<i8>("m.onnx -i two.png").1, [-128, 127, -77, -26, 127, 76]);
}

#[test]
fn float_inputs_are_scaled_as_asked() {
    let folder = with_two_pixels();
    let cases: [(&[u64], &str, &[f32]); 7] = [
        (&[1, 1, 2, 3], "--scaling signed", &[-1.0, -0.6, 1.0, 1.0, -0.2, 0.6]),
        (&[1, 3, 1, 2], "--scaling imagenet", &[-2.1179, 2.2489, -1.1429, -0.25, 2.64, 1.7511]),
        (&[1, 1, 2, 1], "--scaling unit", &[0.2314, 0.625]),
        (&[1, 1, 2], "--scaling raw", &[59.007, 159.375]),
        (&[1, 1, 2, 3], "--std 255", &[0.0, 0.2, 1.0, 1.0, 0.4, 0.8]),
        (&[1, 2, 3], "--mean 1", &[-1.0, 50.0, 254.0, 254.0, 101.0, 203.0]),
        (&[1, 3, 1, 2], "--mean 5,1,4 --std 5,1,10", &[-1.0, 50.0, 50.0, 101.0, 25.1, 20.0]),
    ];
    for (shape, flags, expected) in cases {
        folder.write("m.onnx", echo(FLOAT32, shape));
        let (found_shape, values) = folder.output(&format!("m.onnx -i two.png {flags}"));
        assert_eq!(found_shape, shape);
        assert_close(&values, expected, 1e-3);
    }
    folder.fail("run m.onnx -i two.png --mean 1,2", 1, &["--mean has 2 values", "3 channels"]);
    folder.fail("run m.onnx -i two.png --std 0.229,0.224,0.225", 2, &["multiply"]);
}

#[test]
fn an_unstated_scaling_stops_a_run_and_nothing_else() {
    let folder = with_two_pixels();
    folder.write("m.onnx", echo(FLOAT32, &[1, 1, 2, 3]));
    let choices = ["does not say", "--scaling raw", "--scaling imagenet", "--mean"];
    folder.fail("run m.onnx -i two.png", 1, &choices);
    folder.fail("run m.onnx -i two.png --scaling stored", 1, &["8 bits"]);
    folder.fail("run m.onnx -i two.png --scaling raw --std 2", 2, &["--std"]);
    folder.succeed("bench m.onnx -i two.png --iterations 1");
}

const TWO_PIXELS: &[i32] = &[1, 1, 2, 3];

/// Writes `m`, which gives back `input`, and may state a mean and a deviation for it.
fn write_tflite(folder: &Folder, input: Spec, stated: Option<[f32; 2]>) {
    let mut graph = Subgraph::default();
    let x = graph.input(input);
    let stated = stated.map(|[mean, std]| ("TFLITE_METADATA", metadata(&[mean], &[std], "")));
    let file = File { metadata: Vec::from_iter(stated), ..graph.returning(&[x]).into() };
    folder.write("m", file.bytes());
}

#[test]
fn metadata_scales_a_picture_unless_the_flags_do() {
    let folder = with_two_pixels();
    write_tflite(&folder, float(TWO_PIXELS), Some([51.0, 51.0]));
    assert_close(&folder.output("m -i two.png").1, &[-1.0, 0.0, 4.0, 4.0, 1.0, 3.0], 1e-6);
    let unit = folder.output("m -i two.png --scaling unit").1;
    assert_close(&unit, &[0.0, 0.2, 1.0, 1.0, 0.4, 0.8], 1e-6);

    write_tflite(&folder, int8(TWO_PIXELS, 0.1, 3), Some([51.0, 51.0]));
    assert_eq!(folder.output::<i8>("m -i two.png").1, [-7, 3, 43, 43, 13, 33]);
    write_tflite(&folder, int8(TWO_PIXELS, 1.0 / 255.0, -128), Some([127.5, 127.5]));
    folder.fail("run m -i two.png", 1, &["the input holds only", "--scaling stored"]);
    // Plain bytes cannot hold the scaled values, so the model scales them itself.
    write_tflite(&folder, tensor(writer::UINT8, TWO_PIXELS), Some([127.5, 127.5]));
    assert_eq!(folder.output::<u8>("m -i two.png").1, [0, 51, 255, 255, 102, 204]);
}

#[test]
fn the_range_of_a_quantized_input_may_tell_its_scaling() {
    let (folder, spanning) = (with_two_pixels(), [-128, -77, 127, 127, -26, 76]);
    write_tflite(&folder, int8(TWO_PIXELS, 1.0 / 128.0, 0), None);
    assert_eq!(folder.output::<i8>("m -i two.png").1, spanning);
    write_tflite(&folder, int8(TWO_PIXELS, 0.018_658, -14), None);
    assert_eq!(folder.output::<i8>("m -i two.png").1, [-128, -75, 127, 107, -27, 80]);

    write_tflite(&folder, int8(TWO_PIXELS, 0.5, 3), None);
    folder.fail("run m -i two.png", 1, &["is no usual one", "--scaling stored"]);
    assert_eq!(folder.output::<i8>("m -i two.png --scaling stored").1, spanning);
    assert_eq!(folder.output::<i8>("m -i two.png --mean 102 --std 2").1[..3], [-99, -48, 127]);
    let wide = tensor(writer::INT16, TWO_PIXELS).scales(0, &[1.0 / 32767.0], 0);
    write_tflite(&folder, wide, None);
    folder.fail("run m -i two.png", 1, &["does not say"]);
}

#[test]
fn an_open_size_is_the_pictures_own_unless_a_shape_is_given() {
    let folder = with_two_pixels();
    folder.write("m.onnx", echo(UINT8, &[OPEN, 3, OPEN, OPEN]));
    assert_eq!(folder.output::<u8>("m.onnx -i two.png").0, [1, 3, 1, 2]);
    let stretched = folder.output::<u8>("m.onnx -i two.png --shape x=1,3,2,1");
    assert_eq!(stretched, (vec![1, 3, 2, 1], vec![128, 128, 77, 77, 230, 230]));
    folder.fail("run m.onnx -i two.png --shape 2,3,4,4", 1, &["a batch of one"]);
    folder.write("m.onnx", echo(FLOAT32, &[1, 10]));
    folder.fail("run m.onnx -i two.png", 1, &["`x`", "float32[1, 10]", "picture of 2×1 pixels"]);
}

#[test]
fn every_way_to_save_a_picture_gives_the_same_tensor() {
    let folder = Folder::new();
    folder.write("m.onnx", echo(UINT8, &[1, 8, 8, 3]));
    let seven = image::open(folder.path("seven.png")).unwrap();
    let variants: [(&str, DynamicImage); 7] = [
        ("grey.png", seven.to_luma8().into()),
        ("grey-alpha.png", seven.to_luma_alpha8().into()),
        ("grey-16.png", seven.to_luma16().into()),
        ("rgba.png", seven.to_rgba8().into()),
        ("rgba-16.png", seven.to_rgba16().into()),
        ("RGB.BMP", seven.to_rgb8().into()),
        ("grey.bmp", seven.to_luma8().into()),
    ];
    for (name, picture) in variants {
        picture.save(folder.path(name)).unwrap();
        let pixels = folder.output::<u8>(&format!("m.onnx -i {name}")).1;
        assert_eq!(pixels, seven.to_rgb8().into_raw(), "{name}");
    }
}

#[test]
fn a_photograph_is_turned_upright_and_resized() {
    let folder = Folder::new();
    folder.write("m.onnx", echo(FLOAT32, &[1, 8, 8, 1]));
    let large = image::open(folder.path("seven.png")).unwrap().resize(64, 64, FilterType::Nearest);
    large.save(folder.path("upright.png")).unwrap();

    // One entry: orientation 6, which asks for a quarter turn clockwise.
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut jpeg, 100);
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    large.rotate270().write_with_encoder(encoder).unwrap();
    folder.write("sideways.JPG", jpeg);

    let upright = folder.output("m.onnx -i upright.png --scaling unit").1;
    assert_close(&folder.output("m.onnx -i sideways.JPG --scaling unit").1, &upright, 0.01);
    let shown = folder.succeed("run digits.tflite -i sideways.JPG --labels labels.txt --top 1");
    assert!(shown.ends_with("7  seven\n"), "{shown}");
}

#[test]
fn a_picture_that_may_not_be_what_it_seems_gets_a_warning() {
    let folder = with_two_pixels();
    folder.write("m.onnx", echo(UINT8, &[1, 1, 1, 3]));
    RgbaImage::from_pixel(1, 1, Rgba([1, 2, 3, 0])).save(folder.path("clear.png")).unwrap();
    RgbaImage::from_pixel(1, 1, Rgba([1, 2, 3, 255])).save(folder.path("solid.png")).unwrap();
    ImageBuffer::from_pixel(1, 1, Luma([200u16])).save(folder.path("dim.png")).unwrap();
    let said = |name| String::from_utf8(folder.tenon(&format!("run m.onnx -i {name}")).stderr);
    assert!(said("clear.png").unwrap().contains("transparent"));
    assert!(said("dim.png").unwrap().contains("no value above 255"));
    assert_eq!(said("solid.png").unwrap(), "");
    assert_eq!(folder.output::<u8>("m.onnx -i clear.png").1, [1, 2, 3]);
}

#[test]
fn a_damaged_or_huge_picture_is_named_with_its_fault() {
    let folder = Folder::new();
    let (png, mut jpeg) = (folder.read("seven.png"), Vec::new());
    let mut encoder = JpegEncoder::new(&mut jpeg);
    // As if it held a thumbnail, with an end of its own.
    encoder.set_exif_metadata(b"II*\0\xff\xd9".to_vec()).unwrap();
    image::open(folder.path("seven.png")).unwrap().write_with_encoder(encoder).unwrap();
    let mut huge = jpeg.clone();
    let frame = huge.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
    huge[frame + 5..frame + 9].copy_from_slice(&[20_000u16.to_be_bytes(); 2].concat());
    for (content, fault) in [
        (&jpeg[..jpeg.len() - 10], "cut short"),
        (&png[..png.len() / 2], "PNG picture is damaged"),
        (&huge, "20000×20000 pixels"),
        (b"RIFF\0\0\0\0WEBPVP8 ", "in WEBP; save it as PNG"),
    ] {
        folder.write("bad.jpg", content);
        folder.fail("run digits.tflite -i bad.jpg", 1, &["bad.jpg", fault]);
    }
    // A phone may append a video.
    folder.write("motion.jpg", [&jpeg[..], b"\xff\xdavideo"].concat());
    folder.succeed("run digits.tflite -i motion.jpg");
}
