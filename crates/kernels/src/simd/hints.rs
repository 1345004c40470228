//! Hints to the optimiser and to the cache, which change no result.

/// Returns `value`, but hides it from the optimiser, at no cost at run time.
///
/// Given an index that steps evenly through an unrolled loop, LLVM keeps a base address for every row at every step,
/// and spills most of them.
#[inline(always)]
#[allow(unused_mut, reason = "only some architectures have the barrier")]
pub(crate) fn opaque(mut value: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is only a comment.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    value
}

/// Asks for the cache line at `address`, which may be anywhere, to be brought into L2.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}
