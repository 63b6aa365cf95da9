//! Recognises files that users mistake for models, so that the error can say what to do instead.

use std::path::Path;

use crate::Error;
use crate::error::invalid;

/// How much of a file's beginning is looked at.
pub(crate) const HEAD: usize = 1024;

/// What these bytes are, if they are of a kind that a failed download leaves.
pub(crate) fn failed_download(bytes: &[u8]) -> Option<&'static str> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = head(text).trim_ascii_start();
    if text.starts_with(b"version https://git-lfs") {
        Some("a Git LFS pointer, not the file that it stands for; fetch that with `git lfs pull`")
    } else if text.starts_with(b"<") && mentions(text, "html") {
        Some("an HTML page; download the raw file instead of the page about it")
    } else {
        None
    }
}

/// What these bytes are, if they are of another known format.
pub(crate) fn other_format(bytes: &[u8]) -> Option<&'static str> {
    let head = head(bytes);
    Some(match head {
        // Tested first: safetensors begins with a length, which can look like any other magic.
        [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => {
            "a safetensors file, which holds only weights; export the model to ONNX"
        }
        // MediaPipe's bundles are padded in front.
        [b'P', b'K', 3, 4, ..] | [0, 0, b'P', b'K', 3, 4, ..] => zip(head),
        [0x80, 2..=5, ..] if head.windows(TORCH_MAGIC.len()).any(|it| it == TORCH_MAGIC) => TORCH,
        [0x80, 2..=5, ..] => "a Python pickle; export the model that it holds to ONNX",
        [0x89, b'H', b'D', b'F', ..] => KERAS,
        _ if head.starts_with(b"TENONAOT") => {
            "a compiled file, not a model; `Runtime::load_compiled` and `Settings::open` take it"
        }
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file; load an ONNX export of the model",
        [_, _, _, 0, b'O', b'R', b'T', b'M', ..] => {
            "in ONNX Runtime's own .ort format; load the .onnx file that it was made from"
        }
        [_, _, _, 0, b'E', b'T', b'0'..=b'9', b'0'..=b'9', ..] => {
            "an ExecuTorch program; export the model with `torch.onnx.export`"
        }
        [0x08, 1, 0x12, rest @ ..] if is_meta_graph(rest) => SAVED_MODEL,
        [0x0a, ..] if mentions(head, "\x0a\x05dtype\x12") => {
            "a frozen TensorFlow graph; convert it to TFLite or ONNX"
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => NUMPY,
        [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..] => {
            "a picture; give it as an input, and a .tflite or .onnx file as the model"
        }
        [0x1f, 0x8b, ..] => "a gzip archive; unpack it and load the model inside",
        [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [b'7', b'z', 0xbc, 0xaf, ..] => {
            "a compressed archive; unpack it and load the model inside"
        }
        [b' '..=b'~', ..] if head.get(257..262) == Some(b"ustar") => {
            "a tar archive; unpack it and load the model inside"
        }
        _ => return None,
    })
}

/// The number that `torch.save` wrote first before it took to zip archives.
const TORCH_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const TORCH: &str =
    "a PyTorch checkpoint; load it in PyTorch and export it with `torch.onnx.export`";
const KERAS: &str = "a Keras or HDF5 file; convert it to TFLite or ONNX";
const SAVED_MODEL: &str =
    "a TensorFlow SavedModel; convert it with `tf.lite.TFLiteConverter.from_saved_model`";
const NUMPY: &str = "NumPy data; give it as an input, and a .tflite or .onnx file as the model";

/// Tells what a zip archive is from the names of its first members.
fn zip(head: &[u8]) -> &'static str {
    if mentions(head, "data.pkl") || mentions(head, "/data/0") {
        TORCH
    } else if mentions(head, "keras_version") {
        KERAS
    } else if mentions(head, ".npy") {
        NUMPY
    } else {
        "a zip archive; unpack it and load the .tflite or .onnx file inside"
    }
}

/// Tells a SavedModel from ONNX version 1, whose second field is a string and not a message.
fn is_meta_graph(field: &[u8]) -> bool {
    field.iter().skip_while(|&&byte| byte >= 0x80).nth(1) == Some(&0x0a)
}

/// The error for bytes of no known format.
pub(crate) fn unknown(bytes: &[u8], path: Option<&Path>) -> Error {
    const NEITHER: &str = "this is neither a TFLite nor an ONNX model";
    let name = path.and_then(Path::file_name).unwrap_or_default().to_string_lossy().to_lowercase();
    let text = head(bytes).utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_text = head(bytes).len() - text.len() < 4
        && text.chars().all(|letter| !letter.is_control() || letter.is_whitespace());
    if bytes.is_empty() {
        invalid!("the file is empty; download or export it again")
    } else if name.ends_with(".onnx.data") || name.ends_with(".onnx_data") {
        invalid!("this holds only the weights of an ONNX model; load the .onnx file beside it")
    } else if bytes.len() < 8 {
        invalid!("the file is truncated: it has only {} bytes; download it again", bytes.len())
    } else if is_text {
        // Servers answer a failed download with a line of text or of JSON.
        invalid!("{NEITHER}, but text that begins {:?}", &text[..text.floor_char_boundary(60)])
    } else if head(bytes).iter().all(|&byte| byte == 0) {
        invalid!("the file begins with zeros, as an unfinished download does; download it again")
    } else {
        invalid!("{NEITHER}")
    }
}

/// The error message for a path that is a folder.
pub(crate) fn folder(path: &Path) -> String {
    if path.join("saved_model.pb").is_file() {
        return format!("this folder is {SAVED_MODEL}");
    }
    let is_model = |file: &Path| {
        let extension = file.extension().unwrap_or_default();
        ["onnx", "tflite"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    };
    let files = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    match files.filter(|file| is_model(file)).min() {
        Some(model) => format!("this is a folder; name a file in it, such as {}", model.display()),
        None => "this is a folder; name a .tflite or .onnx file".into(),
    }
}

fn head(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(HEAD)]
}

fn mentions(bytes: &[u8], word: &str) -> bool {
    bytes.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}
