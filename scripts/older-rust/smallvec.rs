//! Replaces the crate `smallvec` 2, which no older Rust can compile. It allocates where that would not.

pub type SmallVec<T, const N: usize> = Vec<T>;
