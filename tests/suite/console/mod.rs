//! The owner's pages.

mod first_steps;
