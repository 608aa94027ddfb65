//! A hint to the CPU, which other architectures do without.

/// Starts fetching the line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(herdless_portable)))]
    // SAFETY: a prefetch never faults, whatever the address, and every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    let _ = address;
}
