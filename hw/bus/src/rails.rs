//! The choice of the interfaces that a NIC uses beside its own.

use std::io;

use uet_link::Interface;

use crate::interface::{self, HostInterface, Reach};

pub const ACCEPTED: &str = "auto, off, or interface names and addresses, separated by commas";

/// The rails' interfaces for a NIC on `home`, among `all`. With no `choice`, a NIC that
/// `keeps_to_home` has none: one whose interface was named, or one on the raw link.
pub fn choose(
    all: &[HostInterface],
    home: &HostInterface,
    choice: Option<&str>,
    keeps_to_home: bool,
) -> io::Result<Vec<HostInterface>> {
    let choice = choice.map_or(if keeps_to_home { "off" } else { "auto" }, str::trim);
    let mut rails = match choice.to_ascii_lowercase().as_str() {
        "off" | "none" | "no" | "false" | "0" => Vec::new(),
        "auto" | "on" | "yes" | "true" | "1" => alike(all, home),
        _ => interface::choose(all, choice)?,
    };
    // An interface counts once, however many addresses it has. Loopback stands for no interface.
    let device = |one: &HostInterface| match one.driver.is_empty() {
        true => one.ip.to_string(),
        false => one.name.split(':').take(1).collect(),
    };
    let mut devices = std::collections::HashSet::from([device(home)]);
    rails.retain(|rail| {
        rail.ip.is_ipv6() == home.ip.is_ipv6() && rail.scope_id == 0 && devices.insert(device(rail))
    });
    Ok(rails)
}

/// The same, as a link takes them.
pub fn interfaces(rails: &[HostInterface]) -> Vec<Interface> {
    rails.iter().map(Interface::from).collect()
}

/// Those of the same kind and speed as `home` or, if there are faster ones, the fastest.
fn alike(all: &[HostInterface], home: &HostInterface) -> Vec<HostInterface> {
    let is_usable = |one: &HostInterface| {
        matches!(
            one.reach,
            Reach::Routed | Reach::Subnet | Reach::SelfAssigned
        ) && !matches!(one.driver.as_str(), "bridge" | "")
            && one.ip.is_ipv6() == home.ip.is_ipv6()
    };
    // Tunnels and containers' links claim any speed, so a faster one of another kind must be a device.
    let is_fit = |one: &&HostInterface| {
        let is_faster = home.speed_mbps > 0 && one.speed_mbps > home.speed_mbps;
        let is_kin = one.driver == home.driver && (is_faster || one.speed_mbps == home.speed_mbps);
        is_usable(one) && is_usable(home) && (is_kin || (is_faster && one.pci.is_some()))
    };
    let fastest = all.iter().filter(is_fit).map(|one| one.speed_mbps).max();
    let fit = all.iter().filter(is_fit);
    (fit.filter(|one| Some(one.speed_mbps) == fastest).cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a name, a driver and a speed. The first is the home interface.
    fn rails(host: &[(&str, &str, u32)], choice: Option<&str>, was_named: bool) -> Vec<String> {
        let describe =
            |(&(name, driver, speed_mbps), subnet): (&(&str, &str, u32), u8)| HostInterface {
                name: name.into(),
                ip: [10, 0, subnet, 1].into(),
                scope_id: 0,
                mtu: 1500,
                speed_mbps,
                reach: Reach::Subnet,
                driver: driver.into(),
                pci: name
                    .starts_with("eth")
                    .then(|| "0000:01:00.0".parse().unwrap()),
            };
        let all: Vec<_> = host.iter().zip(0..).map(describe).collect();
        let chosen = choose(&all, &all[0], choice, was_named).unwrap();
        chosen.into_iter().map(|rail| rail.name).collect()
    }

    const HOST: [(&str, &str, u32); 7] = [
        ("eth0", "ice", 25_000),
        ("eth0:1", "ice", 25_000),
        ("eth1", "ice", 25_000),
        ("eth2", "ice", 1000),
        ("eth3", "igb", 25_000),
        ("br0", "bridge", 100_000),
        ("tun0", "tun", 100_000),
    ];

    #[test]
    fn only_interfaces_of_the_same_kind_and_speed_are_taken_unasked() {
        assert_eq!(rails(&HOST, None, false), ["eth1"]);
        assert!(rails(&[HOST[5], ("br1", "bridge", 100_000)], None, false).is_empty());
    }

    #[test]
    fn a_management_link_gets_the_fastest_devices() {
        let host = [&[("eth9", "igb", 1000)], &HOST[..]].concat();
        assert_eq!(rails(&host, None, false), ["eth0", "eth1", "eth3"]);
    }

    #[test]
    fn the_settings_decide_before_that() {
        assert!(rails(&HOST, None, true).is_empty());
        assert!(rails(&HOST, Some(" OFF "), false).is_empty());
        assert_eq!(rails(&HOST, Some("Auto"), true), ["eth1"]);
        let named = rails(&HOST, Some("eth0, eth2,absent0, 10.0.5.1"), true);
        assert_eq!(named, ["eth2", "br0"]);
    }
}
