//! Static analysis of SQL text. No I/O.

pub mod analysis;
mod builtins;
pub mod format_style;
mod kind;
pub mod lexer;
pub mod parameters;
pub mod script;
pub mod session_access;
pub mod shape;
pub mod target;
pub mod template;
pub mod text;
pub mod values_row;
