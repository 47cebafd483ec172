//! Traffic classes: `tclass`, and what a NIC makes of it.

use libfabric_sys::*;
use uet_regmap::admin::TrafficClass;

use super::Request;
use crate::error::Result;
use crate::settings::Settings;

/// The device's name for `tclass`. A NIC without classes serves the labels that describe traffic,
/// but none that promises a rank above or below other traffic.
pub fn of_device(tclass: u32, has_classes: bool) -> Option<TrafficClass> {
    Some(match tclass {
        FI_TC_UNSPEC | FI_TC_BEST_EFFORT => TrafficClass::DEFAULT,
        FI_TC_LOW_LATENCY | FI_TC_BULK_DATA if !has_classes => TrafficClass::DEFAULT,
        _ if !has_classes => return None,
        FI_TC_LOW_LATENCY => TrafficClass::LOW_LATENCY,
        FI_TC_BULK_DATA => TrafficClass::BULK_DATA,
        FI_TC_SCAVENGER => TrafficClass::SCAVENGER,
        FI_TC_DEDICATED_ACCESS => TrafficClass::DEDICATED_ACCESS,
        FI_TC_NETWORK_CTRL => TrafficClass::NETWORK_CONTROL,
        _ if tclass & !63 == FI_TC_DSCP => TrafficClass::of(tclass as u8),
        _ => return None,
    })
}

/// `own`, unless that leaves the choice to the object that it is a part of.
pub fn or_inherited(own: u32, inherited: u32) -> u32 {
    if own == FI_TC_UNSPEC { inherited } else { own }
}

pub fn check(request: &Request, settings: &Settings, has_classes: bool) -> Result<()> {
    for (attr, tclass) in [
        ("tx_attr", request.tx.tclass),
        ("domain_attr", request.domain.tclass),
    ] {
        let class = of_device(tclass, has_classes).ok_or_else(|| {
            errno!(
                FI_EINVAL,
                "hints: {attr}.tclass is {tclass:#x}, which this NIC lacks"
            )
        })?;
        let dscp = settings.device.code_points(&settings.wire);
        ensure!(
            dscp.is_none_or(|dscp| dscp.resolve(class).is_some()),
            FI_EINVAL,
            "hints: {attr}.tclass is {tclass:#x}, whose code point means trimmed in FI_UET_DSCP"
        );
    }
    Ok(())
}
