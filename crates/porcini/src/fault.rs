//! What a binding says of a panic that it has caught.

use std::any::Any;

/// The message for what [`std::panic::catch_unwind`] gave. A panic is always a fault of Porcini's, never of the input.
pub fn panic_message(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    format!("a fault in Porcini itself: {}", message.unwrap_or("no message"))
}
