//! Choosing interfaces, and the source and destination address on each.

use std::net::{IpAddr, SocketAddr};

use libfabric_sys::*;
use uet_bus::interface::{self, HostInterface};

use super::Request;
use crate::address::{self, Address};
use crate::device;
use crate::error::Result;
use crate::settings::Settings;

/// The arguments of `fi_getinfo` that name an address.
pub struct Names {
    pub node: Option<String>,
    pub service: Option<String>,
    pub flags: u64,
}

pub struct Place {
    pub interface: HostInterface,
    pub source: Address,
    pub destination: Option<Address>,
}

pub fn find(request: &Request, names: &Names, settings: &Settings) -> Result<Vec<Place>> {
    let (mut sources, mut destinations) = (
        Vec::from_iter(request.source),
        Vec::from_iter(request.destination),
    );
    let (node, service) = (names.node.as_deref(), names.service.as_deref());
    if node.is_some() || service.is_some() {
        let named = if names.flags & FI_SOURCE != 0 {
            &mut sources
        } else {
            &mut destinations
        };
        *named = address::resolve(node, service, names.flags, request.format, settings)?;
    }
    let mut interfaces = candidates(request, settings)?;
    if let Some((_, zone)) = node.and_then(|node| node.split(']').next()?.split_once('%')) {
        interfaces.retain(|interface| interface.is_in_zone(zone));
    }
    let mut places = at_sources(interfaces, &sources, settings)?;
    // A server that asks for every address keeps that wish in its source, unless the user has named some.
    let is_asked = node.is_some() || names.flags & FI_SOURCE == 0;
    if let [source] = sources[..]
        && is_asked
        && settings.iface.is_none()
        && settings.device.is_wildcard(&source)
    {
        places.iter_mut().for_each(|place| place.source = source);
    }
    if !destinations.is_empty() {
        places = toward(places, &destinations, settings)?;
    }
    // MPIs and NCCL spread their ranks over all the entries that they get, so a request for use
    // must not list loopback beside Ethernet, or IPv6 beside IPv4. A bare survey lists everything.
    if request.all_caps() != 0 {
        let rank = |place: &Place| {
            let reach = settings.iface.is_none().then_some(place.interface.reach);
            (reach, place.interface.ip.is_ipv4())
        };
        let best = places.first().map(rank);
        let mut seen = std::collections::HashSet::new();
        places
            .retain(|place| Some(rank(place)) == best && seen.insert(place.interface.name.clone()));
    }
    Ok(places)
}

/// The interface of the domain that `request` describes.
pub fn domain_link(request: &Request, settings: &Settings) -> Result<HostInterface> {
    let places = at_sources(
        candidates(request, settings)?,
        request.source.as_slice(),
        settings,
    )?;
    let first = places.into_iter().next();
    first
        .map(|place| place.interface)
        .ok_or_else(|| errno!(FI_ENODEV, "no interface is up"))
}

/// The interfaces that the settings, the domain and the address format allow.
fn candidates(request: &Request, settings: &Settings) -> Result<Vec<HostInterface>> {
    let mut interfaces = match &request.open_interface {
        Some(interface) => vec![interface.clone()],
        None => device::interfaces(settings)?,
    };
    ensure!(
        !interfaces.is_empty(),
        FI_ENODEV,
        "no interface is up and has an IP address"
    );
    if let Some(name) = &request.domain_name {
        let known = list(interfaces.iter().map(|interface| &interface.name));
        interfaces.retain(|interface| interface.name == *name);
        ensure!(
            !interfaces.is_empty(),
            FI_ENODEV,
            "hints: domain_attr.name is {name}, not one of {known}"
        );
    }
    interfaces.retain(|interface| request.format.can_hold(interface.ip));
    ensure!(
        !interfaces.is_empty(),
        FI_ENODEV,
        "hints: no interface has an address of addr_format's family"
    );
    Ok(interfaces)
}

fn at_sources(
    interfaces: Vec<HostInterface>,
    sources: &[Address],
    settings: &Settings,
) -> Result<Vec<Place>> {
    let place = |interface: &HostInterface| {
        let (interface, source) = match sources {
            [] => (
                interface.clone(),
                Address::of_socket(SocketAddr::new(interface.ip, 0), settings.absolute),
            ),
            _ => sources
                .iter()
                .find_map(|&source| Some((holding(interface, source.ip())?, source)))?,
        };
        Some(Place {
            source: source.with_ip(interface.ip),
            destination: None,
            interface,
        })
    };
    let places: Vec<_> = interfaces.iter().filter_map(place).collect();
    ensure!(
        !places.is_empty(),
        FI_EADDRNOTAVAIL,
        "the source (node or src_addr) is {}, but the usable interfaces have {}",
        list(sources.iter().map(Address::ip)),
        list(interfaces.iter().map(|interface| interface.ip))
    );
    Ok(places)
}

fn holding(interface: &HostInterface, ip: IpAddr) -> Option<HostInterface> {
    match ip.is_unspecified() {
        true => (ip.is_ipv4() == interface.ip.is_ipv4()).then(|| interface.clone()),
        false => interface.with_address(ip),
    }
}

/// The places that can reach a destination: those that the routing table picks, if any is left.
fn toward(places: Vec<Place>, destinations: &[Address], settings: &Settings) -> Result<Vec<Place>> {
    let via = |peer: Address| match settings.device.uses_host_routes() {
        true if interface::needs_zone(peer.ip()) => (places.iter())
            .map(|place| place.interface.ip)
            .find(|&ip| interface::needs_zone(ip)),
        true => interface::source_toward(peer.ip()).ok(),
        false => places
            .first()
            .map(|place| place.interface.ip)
            .filter(|ip| ip.is_ipv4() == peer.ip().is_ipv4()),
    };
    let routes: Vec<_> = (destinations.iter())
        .filter_map(|&peer| Some((peer, via(peer)?)))
        .collect();
    let (mut routed, mut others) = (Vec::new(), Vec::new());
    for mut place in places {
        let ip = place.interface.ip;
        // A loopback address reaches only this host, whose own addresses are their own source.
        let reaches = |&&(peer, via): &&(Address, IpAddr)| {
            via.is_ipv4() == ip.is_ipv4()
                && (!ip.is_loopback() || via.is_loopback() || via == peer.ip())
        };
        if let Some(&(peer, via)) = routes.iter().find(reaches) {
            place.destination = Some(peer);
            if via == ip { &mut routed } else { &mut others }.push(place);
        }
    }
    let places = if routed.is_empty() { others } else { routed };
    ensure!(
        !places.is_empty(),
        FI_EHOSTUNREACH,
        "no usable interface has a route to the destination (node or dest_addr) {}",
        list(destinations.iter().map(Address::ip))
    );
    Ok(places)
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    let mut words: Vec<_> = items.map(|item| item.to_string()).collect();
    words.sort();
    words.dedup();
    words.join(", ")
}
