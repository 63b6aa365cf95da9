//! Arrays as users save them, and how files find their inputs.

use crate::harness::{Folder, floats, npy, npy_in_order, npz, parse};
use crate::models::{FLOAT32, INT32, OPEN, Pair, echo, model, with_optional_input};

const VALUES: [f32; 6] = [1.0, 2.0, 3.0, 4.5, 5.0, -6.0];

#[test]
fn every_way_to_save_an_array_gives_the_same_tensor() {
    let folder = Folder::new();
    folder.write("m.onnx", echo(FLOAT32, &[1, 2, 3]));
    let clean = floats("(1, 2, 3)", &VALUES);
    let by_column = [0, 3, 1, 4, 2, 5].map(|index| VALUES[index]);
    let wide_big_endian = by_column.map(|value| f64::from(value).to_be_bytes());
    let variants = [
        ("clean.npy", clean.clone()),
        ("fortran.npy", npy_in_order("<f4", "(1, 2, 3)", "True", bytemuck::cast_slice(&by_column))),
        ("big.npy", npy(">f4", "(1, 2, 3)", VALUES.map(f32::to_be_bytes).as_flattened())),
        ("wide.npy", npy("<f8", "(1, 2, 3)", bytemuck::cast_slice(&VALUES.map(f64::from)))),
        ("unbatched.npy", floats("(2, 3)", &VALUES)),
        ("all.npy", npy_in_order(">f8", "(2, 3)", "True", wide_big_endian.as_flattened())),
        ("named.npz", npz(&[("x", &clean)])),
        ("lone.npz", npz(&[("anything", &clean)])),
        ("finder.zip", npz(&[("x", &clean), ("__MACOSX/._x", b"attributes")])),
        ("version-2.npy", [b"\x93NUMPY\x02\0\x76\0\0\0", &clean[10..]].concat()),
        ("Größe 1.NPY", clean.clone()),
        ("rate=5.npy", clean),
    ];
    for (name, content) in variants {
        folder.write(name, content);
        let output = folder.output(&format!("m.onnx --input {}", name.replace(' ', "+")));
        assert_eq!(output, (vec![1, 2, 3], VALUES.to_vec()), "{name}");
    }
}

#[test]
fn whole_numbers_are_narrowed_only_if_they_fit() {
    let folder = Folder::new();
    folder.write("m.onnx", echo(INT32, &[2]));
    folder.write("small.npy", npy("<i8", "(2,)", bytemuck::cast_slice(&[-7i64, 1 << 30])));
    assert_eq!(folder.output::<i32>("m.onnx -i small.npy").1, [-7, 1 << 30]);
    folder.write("large.npy", npy("<i8", "(2,)", bytemuck::cast_slice(&[0i64, 1 << 31])));
    folder.fail("run m.onnx -i large.npy", 1, &["`x`", "int32[2]", "int64[2]", "2147483648"]);
    folder.write("real.npy", floats("(2,)", &[1.0, 2.5]));
    folder.fail("run m.onnx -i real.npy", 1, &["expected int32[2], but got float32[2]"]);
}

#[test]
fn files_bind_by_name_or_in_order() {
    let folder = Folder::new();
    let pair = |input, output| Pair { input, output, element: FLOAT32, shape: &[1] };
    folder.write("m.onnx", model("Identity", &[pair("a", "p"), pair("a=b", "q")]));
    let (one, two) = (floats("(1,)", &[1.0]), floats("(1,)", &[2.0]));
    folder.write("1.npy", &one);
    folder.write("2.npy", &two);
    folder.write("keys.npz", npz(&[("a=b", &two), ("a", &one)]));
    folder.write("plain.npz", npz(&[("arr_0", &one), ("arr_1", &two)]));
    for inputs in [
        "-i 1.npy -i 2.npy",
        "-i a=b=2.npy -i a=1.npy",
        "-i 2.npy -i a=1.npy",
        "-i keys.npz",
        "-i plain.npz",
        "-i a=keys.npz -i 2.npy",
    ] {
        let outputs = folder.run(&format!("m.onnx {inputs}"));
        let values: Vec<f32> = outputs.iter().map(|(_, array)| parse(array).1[0]).collect();
        assert_eq!(values, [1.0, 2.0], "{inputs}");
    }

    folder.write("typo.npz", npz(&[("a", &one), ("c", &two)]));
    folder.fail("run m.onnx -i typo.npz", 1, &["typo.npz", "no input `c`", "`a=b` (float32[1])"]);
    folder.fail("run m.onnx -i c=1.npy", 1, &["no input `c`"]);
    folder.fail("run m.onnx -i a=1.npy -i a=2.npy", 1, &["twice", "`a`"]);
    folder.fail("run m.onnx -i 1.npy", 1, &["nothing is given for `a=b` (float32[1])"]);
    folder.fail("run m.onnx -i plain.npz -i 1.npy", 1, &["3 tensors", "has 2 inputs"]);
}

#[test]
fn a_damaged_array_is_named_with_its_fault() {
    let folder = Folder::new();
    let cases = [
        (floats("(1, 8, 8, 1)", &[0.0; 10]), "cut short"),
        (floats("(4294967296, 4294967296, 4294967296)", &[]), "too large"),
        (npy("<c8", "(1,)", &[0; 8]), "<c8"),
        (npy("|O", "(1,)", &[0; 8]), "|O"),
        (b"\x93NUMPY\x01\x00\x76\x00{'descr'".to_vec(), "header is damaged"),
        (npz(&[("x", &floats("(1,)", &[0.0]))])[..40].to_vec(), "archive is damaged"),
        (b"\x93NUMPY\x02\0\xff\xff\xff\xff{".to_vec(), "4294967295 bytes long"),
        (floats(&"(".repeat(50), &[]), "no plain array"),
        (floats("(1, 8, 8, 1)", &[0.0; 64]).repeat(2), "one array to a file"),
        (npy("<f8", "(8, 8, 1)", bytemuck::cast_slice(&[1e300f64; 64])), "1e300 is too large"),
        (npz(&[("x", &floats("(1000000, 8, 8, 1)", &[]))]), "cut short"),
        (npz(&[]), "no .npy arrays"),
        (vec![0, 0, 0x80, 0x3f], "not a .npy, .npz, PNG, JPEG or BMP file"),
        (Vec::new(), "no numbers"),
    ];
    for (content, fault) in cases {
        folder.write("bad.npy", content);
        folder.fail("run digits.tflite -i bad.npy", 1, &["bad.npy", fault]);
    }
}

#[test]
fn a_packed_array_is_judged_before_it_is_unpacked() {
    let folder = Folder::new();
    folder.write("m.onnx", echo(FLOAT32, &[OPEN]));
    // With a wrong checksum, so that unpacking it would be another error.
    let mut archive = npz(&[("x", &floats("(1024,)", &[0.0; 1024]))]);
    let directory = archive.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    archive[directory + 16] ^= 1;
    folder.write("x.npz", archive);
    folder.fail("run m.onnx -i x.npz", 1, &["x.npz", "data is damaged"]);
    folder.fail("run m.onnx -i x.npz --limit tensor_bytes=1K", 1, &["4096 bytes", "is 1024"]);
    folder.fail("run digits.tflite -i x.npz", 1, &["but got float32[1024]"]);
    folder.fail("run digits.tflite -i seven.png --compare x.npz", 1, &["its shape is [1024]"]);
}

#[test]
fn an_initializer_is_fed_only_by_its_name() {
    let (folder, [one, ten]) = (Folder::new(), [1.0, 10.0].map(|value| floats("(1,)", &[value])));
    folder.write("m.onnx", with_optional_input());
    folder.write("both.npz", npz(&[("w", &ten), ("x", &one)]));
    folder.write("one.npy", one);
    folder.write("ten.npy", ten);
    for (inputs, sum) in
        [("one.npy", 4f32), ("w=ten.npy --input one.npy", 11.0), ("both.npz", 11.0)]
    {
        assert_eq!(folder.output(&format!("m.onnx --input {inputs}")), (vec![1], vec![sum]));
    }
    folder.fail("run m.onnx --input one.npy --input ten.npy", 1, &["the model has 1 input"]);

    folder.succeed("compile m.onnx --input both.npz --output fed.tenon");
    assert_eq!(folder.output::<f32>("m.onnx --input both.npz --compiled fed.tenon").1, [11f32]);
    folder.fail("run m.onnx --input one.npy --compiled fed.tenon", 1, &["compile this one again"]);
}

#[test]
fn a_seed_makes_noise_repeatable() {
    let (folder, pair) =
        (Folder::new(), Pair { input: "x", output: "y", element: FLOAT32, shape: &[6] });
    folder.write("m.onnx", model("RandomNormalLike", &[pair]));
    folder.write("x.npy", floats("(6,)", &VALUES));
    let noise = |flags| folder.output::<f32>(&format!("m.onnx --input x.npy{flags}")).1;
    assert_ne!(noise(""), noise(""));
    assert_eq!(noise(" --seed 7"), noise(" --seed 7"));
    assert_ne!(noise(" --seed 7"), noise(" --seed 8"));
}
