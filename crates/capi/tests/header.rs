//! `include/porcini.h` is generated. Run this test with `UPDATE_DOCS=1` to write it afresh.

use std::fs;

const HEADER: &str = "../../include/porcini.h";

#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut header = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src("src/lib.rs").generate().unwrap().write(&mut header);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(HEADER, &header).unwrap();
    }
    assert!(fs::read(HEADER).unwrap() == header, "run `UPDATE_DOCS=1 cargo test -p porcini-capi`");
}
