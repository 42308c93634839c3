//! Writes `include` and `lib` directories for the platform `TARGET` under `OUT_DIR/{lua5.4,luajit}`.

use std::{env, path::PathBuf};

fn main() {
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("OUT_DIR is not set"));
    lua_src::Build::new()
        .out_dir(output_directory.join("lua5.4"))
        .build(lua_src::Lua54);
    luajit_src::Build::new()
        .out_dir(output_directory.join("luajit"))
        .build();
}
