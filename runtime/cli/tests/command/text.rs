//! Tensors as text, dequantized outputs, and comparison with saved outputs.

use crate::harness::{Folder, floats, npy};
use crate::models::{self, BOOL, FLOAT32, INT64, OPEN, Pair, echo};
use crate::writer::{self, File, Subgraph, int8, tensor};

fn folder_with(model: Vec<u8>) -> Folder {
    let folder = Folder::new();
    folder.write("m", model);
    folder
}

/// Gives back four int8 values, which stand for `(stored - 3) / 2`.
fn quantized() -> Folder {
    let mut graph = Subgraph::default();
    let x = graph.input(int8(&[1, 4], 0.5, 3).named("x"));
    folder_with(File::new([graph.returning(&[x])]).bytes())
}

#[test]
fn text_is_read_as_users_save_it() {
    let folder = folder_with(echo(FLOAT32, &[OPEN, 2]));
    for text in [
        "1 -2.5 3e2 0.25",
        "\u{feff}1,-2.5\r\n300,0.25\r\n\r\n\r\n",
        "1\t-2.5\r+300\t.25\r",
        "# from savetxt\n1.000000000000000000e+00\n-2.5\n\n3.0E+02\n0.25\n",
        "1, -2.5,\n300, 0.25,\n",
        "0: 1 -2.5\r\n1: 300 0.25\r\n",
        "1:\t1\n2:\t-2.5\n3:\t300\n4:\t0.25",
        "1;-2.5;\r\n300;0.25;\r\n;;\r\n",
        "\"1\",\"-2.5\",,\n\"300\",\"0.25\",,\n,,,\n",
        "\"1\",\"-2.5\"\r\n\"300\",\"0.25\"\r\n",
        "### two rows\n#\n1 -2.5 # the first\n300 0.25",
        "[[  1.    -2.5 ]\n [300.     0.25]]\n",
        "[[1.0, -2.5], [300.0, 0.25]]",
        "BMI: 1 -2.5 300 0.25",
        "Identity:0: 1 -2.5 300 0.25 ",
    ] {
        folder.write("x.txt", text);
        let expected = (vec![2, 2], vec![1.0f32, -2.5, 300.0, 0.25]);
        assert_eq!(folder.output("m -i x.txt"), expected, "{text:?}");
    }
}

#[test]
fn wrong_text_is_refused_by_its_cause() {
    let utf16 = Vec::from_iter("\u{feff}1 2".encode_utf16().flat_map(u16::to_le_bytes));
    for (element, shape, text, cause) in [
        (FLOAT32, &[2][..], &b"1 2 3"[..], "3 numbers, but float32[2] takes 2"),
        (FLOAT32, &[OPEN, 2], b"1 2 3", "3 numbers"),
        (FLOAT32, &[2], b"1\nx2", "line 2: `x2` is not a number"),
        (FLOAT32, &[OPEN], b"1,,2", "line 1"),
        (FLOAT32, &[OPEN], b"0,5;0,25", "decimal point"),
        (FLOAT32, &[OPEN], b"\"0,5\",\"0,25\"", "decimal point"),
        (FLOAT32, &[OPEN], b"0,5\n1\n", "decimal points"),
        (FLOAT32, &[1, OPEN], b"0 0.5\n1 0.25", "column of indices"),
        (FLOAT32, &[2], b"0 0.5\n1 0.25", "column of indices"),
        (FLOAT32, &[2], b"0: 0.5\n5: 0.25", "line 2: the index 5"),
        (FLOAT32, &[2], b"a,b\n1,2", "a # and a space begin a comment"),
        (FLOAT32, &[2], b"Saved today,\n1,2", "line 1: `Saved` is not a number"),
        (FLOAT32, &[OPEN], b"1\n#DIV/0!\n3", "line 2: `#DIV/0!` is not a number"),
        (FLOAT32, &[OPEN, 2], b"1,2\n#N/A,4", "line 2: `#N/A,4` is not a number"),
        (FLOAT32, &[1], b"12:30", "`12:30`"),
        (FLOAT32, &[1], b"1e39", "too large for float32"),
        (FLOAT32, &[1], b"1e400", "`1e400` is too large"),
        (INT64, &[1], b"-1e300", "cannot be converted"),
        (FLOAT32, &[OPEN], b"0,5 0,25", "decimal point"),
        (FLOAT32, &[2], &utf16, "UTF-8"),
        (FLOAT32, &[1, OPEN, OPEN], b"1 2", "--shape"),
        (INT64, &[1], b"0.5", "whole number"),
        (INT64, &[1], b"9007199254740993", "cannot be converted"),
        (BOOL, &[1], b"2", "0 or 1"),
    ] {
        let folder = folder_with(echo(element, shape));
        folder.write("x.txt", text);
        folder.fail("run m -i x.txt", 1, &["x.txt", cause]);
    }
}

#[test]
fn a_table_must_have_the_rows_of_its_tensor() {
    let table = |rows: usize, columns: usize| ("1 ".repeat(columns) + "\n").repeat(rows);
    let folder = folder_with(echo(FLOAT32, &[4, 3]));
    folder.write("right", table(4, 3));
    for text in [table(3, 4), format!("{:?}", [[1; 4]; 3]), "[[1 1 1\n 1]\n".repeat(3)] {
        folder.write("x", text);
        for flags in ["-i x", "-i x --shape 4,3", "-i right --compare x"] {
            folder.fail(&format!("run m {flags}"), 1, &["3 rows of 4", "transpose it"]);
        }
    }
    folder.write("x", table(2, 6));
    folder.fail("run m -i x", 1, &["2 rows of 6", "--shape"]);
    folder.succeed("run m -i x --shape 4,3");
    for (shape, text) in [
        (&[4, 3][..], table(12, 1)),
        (&[4, 3], table(1, 12)),
        (&[4, 3], table(2, 5) + "1 1"),
        (&[1, 12], table(3, 4)),
        (&[1, 2, 2, 3], table(2, 6)),
    ] {
        folder.write("m", echo(FLOAT32, shape));
        folder.write("x", text);
        assert_eq!(folder.output::<f32>("m -i x").1, [1.0; 12]);
    }
}

#[test]
fn written_text_reads_back_to_the_same_bits() {
    let folder = folder_with(echo(FLOAT32, &[2, 3]));
    let values = [0.1, -0.0, 1e-45, f32::MAX, f32::NEG_INFINITY, f32::NAN];
    folder.write("x.npy", floats("(2, 3)", &values));
    let first = folder.run("m -i x.npy --output-text y.txt");
    assert_eq!(folder.read("y.txt"), b"0.1 -0.0 1e-45\n3.4028235e38 -inf NaN\n");
    assert_eq!(folder.run("m -i y.txt --compare y.txt --atol 0 --rtol 0"), first);

    folder.write("m", echo(INT64, &[1]));
    folder.write("x.npy", npy("<i8", "(1,)", &i64::MAX.to_le_bytes()));
    assert_eq!(folder.succeed("run m -i x.npy --output-text -"), "9223372036854775807\n");
}

#[test]
fn quantized_text_is_stored_integers_unless_the_user_says_otherwise() {
    let folder = quantized();
    folder.write("stored.txt", "-1 3 4 127");
    folder.write("real.txt", "-2 0 0.5 62");
    assert_eq!(folder.output::<i8>("m -i stored.txt").1, [-1, 3, 4, 127]);
    assert_eq!(folder.output::<i8>("m -i real.txt --quantize").1, [-1, 3, 4, 127]);
    folder.fail("run m -i real.txt", 1, &["0.5", "--quantize"]);
    assert_eq!(folder.output::<f32>("m -i stored.txt --dequantize").1, [-2.0, 0.0, 0.5, 62.0]);
    let printed = folder.succeed("run m -i stored.txt --dequantize --output-text -");
    assert_eq!(printed, "-2.0 0.0 0.5 62.0\n");
}

#[test]
fn a_quantized_output_may_be_a_step_from_the_saved_one_in_any_form() {
    let folder = quantized();
    for (file, last) in [("saved", 10), ("near", 11), ("far", 12)] {
        folder.write(file, format!("0 1 2 {last}"));
    }
    folder.succeed("run m -i saved -o stored.npz");
    folder.succeed("run m -i saved -o real.npz --output-text real.txt --dequantize");
    for saved in ["saved", "stored.npz", "real.npz", "real.txt", "real.txt --dequantize"] {
        folder.succeed(&format!("run m -i near --compare {saved}"));
        folder.succeed(&format!("run m -i far --atol 1 --compare {saved}"));
        folder.find_fault(&format!("run m -i far --compare {saved}"), &["1 of 4", "4.5 at [0, 3]"]);
    }
}

#[test]
fn large_integers_are_compared_exactly() {
    let folder = folder_with(echo(INT64, &[2]));
    let array = |last: i64| npy("<i8", "(2,)", bytemuck::cast_slice(&[5, last]));
    for last in [1 << 24, 1 << 53, i64::MIN, i64::MAX - 1] {
        folder.write("x", array(last));
        folder.succeed("run m -i x --output-text same.txt");
        folder.succeed("run m -i x --compare x");
        folder.succeed("run m -i x --compare same.txt");
        folder.write("next.npy", array(last + 1));
        folder.write("next.txt", format!("5 {}", last + 1));
        for saved in ["next.npy", "next.txt"] {
            let line = format!("run m -i x --compare {saved}");
            folder.find_fault(&line, &[&format!("{last} at [1], but {saved} has {}", last + 1)]);
            folder.succeed(&format!("{line} --atol 1"));
        }
    }
}

#[test]
fn an_output_with_a_scale_for_each_channel_is_dequantized() {
    let mut graph = Subgraph::default();
    let x = graph.input(tensor(writer::INT8, &[1, 2]).scales(1, &[4.0, 0.5], 0));
    let folder = folder_with(File::new([graph.returning(&[x])]).bytes());
    folder.write("x", "3 5");
    assert!(folder.succeed("run m -i x").ends_with("12 2.5000\n"));
    assert_eq!(folder.output::<f32>("m -i x --dequantize").1, [12.0, 2.5]);
    folder.write("l.txt", "cat\ndog");
    assert!(folder.succeed("run m -i x --labels l.txt --top 1").ends_with("cat\n"));
    folder.write("near", "16 2.5");
    folder.succeed("run m -i x --compare near");
    folder.write("far", "12 3.5");
    folder.find_fault("run m -i x --compare far", &["2.5 at [0, 1]"]);
}

#[test]
fn each_output_is_compared_with_its_own_file() {
    let pair = |input, output| Pair { input, output, element: FLOAT32, shape: &[2] };
    let folder = folder_with(models::model("Identity", &[pair("a", "../p"), pair("b", "q")]));
    for (file, text) in [("1", "1 1"), ("2", "2 2"), ("nan", "2 NaN"), ("long", "2 2 2")] {
        folder.write(file, text);
    }
    folder.succeed("run m -i 1 -i 2 -o both.npz --output-text q=q.txt");
    folder.succeed("run m -i 1 -i 2 --compare both.npz");
    folder.succeed("run m -i 1 -i 2 --compare q=q.txt --compare 1");
    let before = folder.read("both.npz");
    folder.find_fault("run m -i 1 -i nan --compare both.npz -o both.npz", &["`q` is NaN at [1]"]);
    assert_eq!(folder.read("both.npz"), before);
    folder.fail("run m -i 1 -i 2 --compare q=long", 1, &["3 numbers", "`q`"]);
    folder.fail("run m -i 1 -i 2 --compare r=2", 1, &["no output `r`"]);
}

#[test]
fn bench_fails_above_its_limit() {
    let folder = Folder::new();
    folder.succeed("bench digits.tflite --iterations 1 --max-ms 1e9");
    folder.find_fault("bench digits.tflite --iterations 1 --max-ms 1e-9", &["median", "above"]);
}
