//! CAP_NET_ADMIN for a user other than root.

/// A container engine gives such a user no capability, so the image's binary carries this one as a
/// permitted file capability. It is put into effect here, for the threads that start later and for `nft`.
/// Whatever needs it says so if it is missing.
#[cfg(target_os = "linux")]
pub fn take_up_net_admin() {
    use rustix::thread::{CapabilitySet, capabilities, configure_capability_in_ambient_set, set_capabilities};

    let _ = capabilities(None).and_then(|mut sets| {
        sets.effective |= CapabilitySet::NET_ADMIN;
        sets.inheritable |= CapabilitySet::NET_ADMIN;
        set_capabilities(None, sets)?;
        configure_capability_in_ambient_set(CapabilitySet::NET_ADMIN, true)
    });
}

#[cfg(not(target_os = "linux"))]
pub fn take_up_net_admin() {}
