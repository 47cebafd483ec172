//! Which address of this host is paired with which of a peer's.

use std::net::IpAddr;

/// The leading bits that two addresses share. None if a rail cannot join them.
fn common_prefix(ours: IpAddr, theirs: IpAddr) -> Option<u32> {
    // A peer must not steer probes to a group, or from the network into this host.
    let is_unicast = !(theirs.is_multicast() || theirs.is_unspecified());
    match (ours, theirs) {
        _ if !is_unicast || ours.is_loopback() != theirs.is_loopback() || ours == theirs => None,
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}

/// Pairs of positions, with each address in one at most. The likeliest neighbours are paired first,
/// and the peer arrives at the same pairs. That of the two home addresses, which stand first, is
/// left out.
pub(super) fn pair(ours: &[IpAddr], theirs: &[IpAddr]) -> Vec<(usize, usize)> {
    let mut candidates = Vec::new();
    for (i, &a) in ours.iter().enumerate() {
        for (j, &b) in theirs.iter().enumerate() {
            let rank = |bits| (std::cmp::Reverse(bits), i + j, a.min(b), a.max(b));
            candidates.extend(common_prefix(a, b).map(|bits| (rank(bits), i, j)));
        }
    }
    candidates.sort_unstable();
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for (_, i, j) in candidates {
        if pairs.iter().all(|pair| pair.0 != i && pair.1 != j) {
            pairs.push((i, j));
        }
    }
    pairs.retain(|&pair| pair != (0, 0));
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(ours: &str, theirs: &str) -> Vec<(usize, usize)> {
        let parse = |text: &str| Vec::from_iter(text.split(' ').map(|ip| ip.parse().unwrap()));
        let (ours, theirs) = (parse(ours), parse(theirs));
        let (found, mirrored) = (pair(&ours, &theirs), pair(&theirs, &ours));
        assert!(found.iter().all(|&(i, j)| mirrored.contains(&(j, i))));
        found
    }

    #[test]
    fn addresses_of_one_subnet_are_paired() {
        let ours = "10.0.1.1 10.0.2.1 10.0.3.1";
        assert_eq!(pairs(ours, "10.0.1.2 10.0.3.2 10.0.2.2"), [(1, 2), (2, 1)]);
        assert_eq!(pairs(ours, "10.0.2.2 10.0.1.2"), [(0, 1), (1, 0)]);
        assert_eq!(
            pairs("fd00:1::1 fd00:2::1", "fd00:1::2 fd00:2::2"),
            [(1, 1)]
        );
    }

    #[test]
    fn what_is_no_other_hosts_address_is_never_paired() {
        let theirs = "10.0.1.2 127.0.0.1 224.0.0.1 0.0.0.0 fd00::2 10.0.2.1";
        assert_eq!(pairs("10.0.1.1 10.0.2.1", theirs).len(), 0);
    }
}
