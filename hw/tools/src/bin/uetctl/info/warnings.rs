//! What would stop a job under TSS, and what costs a software NIC speed. Each warning ends with its remedy.

use std::fs;
use std::process::Command;

use uet_bus::DeviceName;
use uet_bus::embedded::ProtectionMode;
use uet_bus::interface::{self, HostInterface, Reach};
use uet_driver::Device;
use uet_regmap::registers::Capabilities;

use crate::key;
use crate::target::Choice;

/// The payload below which a link has no jumbo frames to speak of.
const JUMBO_PAYLOAD: u32 = 4096;
const SOCKET_BUFFER: u64 = uet_link::udp::BUFFER_SIZE as u64;

pub fn find(name: &DeviceName, choice: &Choice, device: &Device) -> Vec<String> {
    let mut warnings = Vec::from_iter(tss_problem(choice, device));
    if matches!(name, DeviceName::Pci(_)) {
        return warnings;
    }
    let link = device.link();
    warnings.extend(small_mtu(link.mtu, link.payload));
    warnings.extend(old_kernel(device.capabilities()));
    let interfaces = interface::list().unwrap_or_default();
    if let Some(used) = interfaces.iter().find(|interface| interface.ip == link.ip) {
        // A faster rail carries the data, so it is not passed over. A daemon's rails are unknown.
        let rails = (*name == DeviceName::Embedded).then(|| choice.rails(used).ok());
        let speeds = rails.iter().flatten().flatten().map(|rail| rail.speed_mbps);
        warnings.extend(faster_link(used, speeds.max().unwrap_or(0), &interfaces));
        warnings.extend(offloads_off(&used.name, &features(&used.name)));
    }
    // The daemon may have the right to exceed these limits.
    if *name == DeviceName::Embedded {
        warnings.extend(["rmem_max", "wmem_max"].into_iter().filter_map(|limit| {
            let text = fs::read_to_string(format!("/proc/sys/net/core/{limit}")).ok()?;
            small_buffer(limit, text.trim().parse().ok()?)
        }));
    }
    warnings
}

fn tss_problem(choice: &Choice, device: &Device) -> Option<String> {
    let is_wanted = matches!(key::setting::protection(), Ok(Some(ProtectionMode::Tss)));
    let cause = match choice.keyring() {
        Err(error) => format!("{error:#}"),
        Ok(_) if is_wanted && !device.capabilities().contains(Capabilities::TSS) => {
            "FI_UET_PROTECTION is tss, but this device sends in clear; a shared NIC needs \
             `uet-nicd --protection tss --key-file FILE`"
                .into()
        }
        Ok(_) => return None,
    };
    Some(format!("no domain will open: {cause}"))
}

fn small_mtu(mtu: u32, payload: u32) -> Option<String> {
    (payload < JUMBO_PAYLOAD).then(|| {
        format!(
            "an MTU of {mtu} limits each packet to {payload} bytes of payload; use 9000 if every \
             host and switch allows it"
        )
    })
}

fn old_kernel(capabilities: Capabilities) -> Option<String> {
    let offloads = Capabilities::SEGMENTATION_OFFLOAD | Capabilities::RECEIVE_OFFLOAD;
    (!capabilities.contains(offloads)).then(|| {
        "this kernel lacks UDP_SEGMENT or UDP_GRO, so packets are handled one at a time; Linux 5.0 \
         has both"
            .into()
    })
}

fn faster_link(
    used: &HostInterface,
    rail_mbps: u32,
    interfaces: &[HostInterface],
) -> Option<String> {
    let fastest = (interfaces.iter())
        .filter(|other| other.reach <= Reach::Subnet)
        .max_by_key(|other| other.speed_mbps)?;
    (used.speed_mbps > 0 && fastest.speed_mbps > used.speed_mbps.max(rail_mbps)).then(|| {
        format!(
            "{} ({} Mb/s) is used though {name} has {} Mb/s; if that reaches the other hosts, set \
             FI_UET_IFACE={name}",
            used.name,
            used.speed_mbps,
            fastest.speed_mbps,
            name = fastest.name
        )
    })
}

/// Empty on a host without ethtool.
fn features(interface: &str) -> String {
    let output = ["ethtool", "/usr/sbin/ethtool"].iter().find_map(|program| {
        (Command::new(program)
            .args(["--show-features", interface])
            .output())
        .ok()
    });
    String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default()).into_owned()
}

/// A feature that cannot be switched on has `[fixed]` after it, and is passed over.
fn offloads_off(interface: &str, features: &str) -> Vec<String> {
    let offloads = [
        ("tx-udp-segmentation", "tx-udp-segmentation"),
        ("generic-receive-offload", "gro"),
    ];
    let is_off = |name| (features.lines()).any(|line| line.trim() == format!("{name}: off"));
    (offloads.into_iter())
        .filter(|(name, _)| is_off(*name))
        .map(|(name, switch)| {
            format!("{name} is off on {interface}; run: ethtool -K {interface} {switch} on")
        })
        .collect()
}

fn small_buffer(limit: &str, bytes: u64) -> Option<String> {
    (bytes < SOCKET_BUFFER).then(|| {
        format!(
            "net.core.{limit} is {bytes}, which narrows the window on short, fast paths without CAP_NET_ADMIN; \
             run: sysctl -w net.core.{limit}={SOCKET_BUFFER}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(name: &str, speed_mbps: u32, reach: Reach) -> HostInterface {
        HostInterface {
            name: name.into(),
            speed_mbps,
            reach,
            ..interface::list().unwrap().remove(0)
        }
    }

    #[test]
    fn a_faster_link_counts_only_if_it_can_reach_other_hosts() {
        let links = [
            link("slow", 1000, Reach::Routed),
            link("fast", 25_000, Reach::Subnet),
            link("silent", 0, Reach::Routed),
            link("unplugged", 100_000, Reach::Down),
            link("docker0", 100_000, Reach::Bridge),
        ];
        let warning = faster_link(&links[0], 1000, &links).unwrap();
        assert!(warning.starts_with("slow (1000 Mb/s)"), "{warning}");
        assert!(warning.ends_with("FI_UET_IFACE=fast"), "{warning}");
        assert_eq!(faster_link(&links[0], 25_000, &links), None);
        assert_eq!(faster_link(&links[1], 0, &links), None);
        assert_eq!(faster_link(&links[2], 0, &links), None);
    }

    #[test]
    fn an_offload_that_the_driver_lacks_is_no_warning() {
        let features = "tx-udp-segmentation: off [fixed]\ngeneric-receive-offload: off\n";
        assert_eq!(
            offloads_off("eth0", features),
            ["generic-receive-offload is off on eth0; run: ethtool -K eth0 gro on"]
        );
    }

    #[test]
    fn the_kernels_limits_are_named() {
        let warning = small_buffer("rmem_max", 212_992).unwrap();
        assert!(warning.ends_with("net.core.rmem_max=4194304"), "{warning}");
        assert_eq!(small_buffer("rmem_max", 4_194_304), None);
        assert!(old_kernel(Capabilities::SEGMENTATION_OFFLOAD).is_some());
        assert_eq!(old_kernel(Capabilities::all()), None);
    }
}
