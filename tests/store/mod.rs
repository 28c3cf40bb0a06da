//! Tests of the store's private parts. `src/store/mod.rs` includes them among the library's unit tests.

mod layout;
mod simulation;
