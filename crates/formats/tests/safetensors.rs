//! Safetensors files, whole and damaged. `tests/test_checkpoints.py` checks both directions against Python's package.

use std::fs::{self, File};

use porcini_formats::safetensors::{self, Contents};
use porcini_tensor::{DType, Result, Tensor};

fn file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn read(bytes: &[u8]) -> Result<Contents> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("given.safetensors");
    fs::write(&path, bytes).unwrap();
    safetensors::read(path)
}

fn sample() -> Contents {
    let tensors = [
        ("a/\"odd\"", Tensor::new(&[3], &[1u8, 2, 3]).unwrap()),
        ("empty", Tensor::zeros(DType::BF16, &[0, 4]).unwrap()),
        ("scalar", Tensor::new(&[], &[0.1f64]).unwrap()),
    ];
    let metadata = ["k", "l", "m"].map(|key| (key.to_owned(), "é\n".to_owned())).into();
    Contents { tensors: tensors.map(|(name, tensor)| (name.into(), tensor)).into(), metadata }
}

fn written(contents: &Contents) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample.safetensors");
    safetensors::write(&path, contents).map(|()| fs::read(path).unwrap())
}

#[test]
fn contents_come_back_and_always_give_the_same_bytes() {
    let bytes = written(&sample()).unwrap();
    assert_eq!(read(&bytes).unwrap(), sample());
    assert!((0..8).all(|_| written(&sample()).unwrap() == bytes));
    assert_eq!(read(&written(&Contents::default()).unwrap()).unwrap(), Contents::default());
}

#[test]
fn a_misaligned_tensor_is_read() {
    let header = r#"{"w":{"dtype":"I16","shape":[2],"data_offsets":[0,4]}} "#;
    assert_eq!(read(&file(header, &[1, 0, 0, 1])).unwrap().tensors["w"].ints().unwrap(), [1, 256]);
}

#[test]
fn every_cut_is_refused_and_no_damage_panics() {
    let bytes = written(&sample()).unwrap();
    for at in 0..bytes.len() {
        assert!(read(&bytes[..at]).unwrap_err().to_string().contains("given.safetensors: "));
        let mut damaged = bytes.clone();
        damaged[at] ^= 9;
        assert_ne!(read(&damaged).ok(), Some(sample()));
    }
}

#[test]
fn impossible_numbers_are_refused() {
    let tensor = |name: usize, dtype: &str, shape: &str, start: u64, end: u64| {
        format!(r#""{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{start},{end}]}}"#)
    };
    let eighth = u64::MAX / 8;
    let ending_near_overflow =
        (0..8).map(|i| tensor(i as usize, "U8", &eighth.to_string(), i * eighth, (i + 1) * eighth));
    for (tensors, words) in [
        (tensor(0, "F32", "3", 0, 8), "damaged"),
        (tensor(0, "F32", "4294967296,4294967296", 0, 8), "damaged"),
        (tensor(0, "F32", "2", 8, 0), "damaged"),
        (tensor(0, "F32", "2", 0, 8) + "," + &tensor(1, "F32", "2", 0, 8), "damaged"),
        (ending_near_overflow.collect::<Vec<_>>().join(","), "damaged"),
        (tensor(0, "C64", "1", 0, 8), "tensor \"0\": the type C64 is not supported"),
        (tensor(0, "F64", &["1"; 40].join(","), 0, 8), "tensor \"0\""),
    ] {
        let message = read(&file(&format!("{{{tensors}}}"), &[0; 8])).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn what_the_format_cannot_hold_is_refused() {
    for (name, dtype) in [("__metadata__", DType::F32), ("text", DType::String)] {
        let tensors = [(name.into(), Tensor::zeros(dtype, &[1]).unwrap())].into();
        assert!(written(&Contents { tensors, ..Contents::default() }).unwrap_err().to_string().contains(name));
    }
}

#[test]
fn only_the_temporaries_of_dead_writers_are_removed() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [".porcini-unfinished-dead00", ".porcini-unfinished-alive0", ".porcini-config"];
    let paths = paths.map(|name| folder.path().join(name));
    paths.iter().for_each(|path| fs::write(path, "part").unwrap());
    let alive = File::open(&paths[1]).unwrap();
    alive.lock().unwrap();
    safetensors::write(folder.path().join("new.safetensors"), &sample()).unwrap();
    assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
}
