//! Everything in the device ABI, in an order where a structure follows those that it contains.

use heck::{ToShoutySnakeCase, ToSnakeCase};
use uet_regmap::schema::{Field, Layout, Values};
use uet_regmap::{
    address, admin, atomic, completion, descriptor, registers, ring, statistics, status,
};

/// One module of `hw/regmap`.
pub struct Section {
    pub title: &'static str,
    /// Its source, for the comments that no macro records.
    source: &'static str,
    pub constants: Vec<Constant>,
    pub values: Vec<&'static Values>,
    pub layouts: Vec<&'static Layout>,
}

pub struct Constant {
    pub name: &'static str,
    pub value: u64,
    /// Its name in the source.
    item: &'static str,
}

macro_rules! section {
    ($title:literal, $file:literal, $module:ident, [$($constant:ident $(as $name:ident)?),*],
     [$($values:ident),*], [$($layout:ident),*]) => {
        Section {
            title: $title,
            source: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../regmap/src/", $file)),
            constants: vec![$(Constant {
                name: [$(stringify!($name),)? stringify!($constant)][0],
                value: $module::$constant as u64,
                item: stringify!($constant),
            }),*],
            values: vec![$(&$module::$values::VALUES),*],
            layouts: vec![$(&$module::$layout::LAYOUT),*],
        }
    };
}

pub const REGISTERS: &str = "Registers";

pub fn sections() -> Vec<Section> {
    let mut admin = section! {
        "Admin queue", "admin.rs", admin, [ADMIN_SLOTS, HOST_DOORBELLS],
        [AdminOpcode, EndpointKind, EndpointRole, Placement, TrafficClass, EndpointFlags, Access, TokenRights, JobScope, CounterOp],
        [Reply, AdminSlot, EndpointCounters]
    };
    admin.layouts.extend(admin::COMMAND_LAYOUTS);
    vec![
        section! { "Overview", "lib.rs", uet_regmap, [IDENTITY, ABI_MAJOR, ABI_MINOR, PAGE_SIZE], [], [] },
        section! {
            "Registers", "registers.rs", registers, [CONTEXT_LIMIT, CONTEXT_STATUS_BASE],
            [Capabilities, DeviceStatus], []
        },
        section! { "Statistics", "statistics.rs", statistics, [BASE as STATISTICS_BASE], [], [Statistics] },
        section! {
            "Addresses", "address.rs", address,
            [STANDARD_PORT, MAX_PID_OR_INDEX, FIRST_BLOCK_ENTRIES, MAX_BLOCKS, ABSOLUTE_INITIATOR, HPC_INITIATOR],
            [AvFlags, Pause], [EndpointAddress, AvEntry, AvRef]
        },
        section! {
            "Rings", "ring.rs", ring, [UNIT, MIN_UNITS, MAX_ENTRIES], [],
            [RingHeader, RingSpec, CounterValues]
        },
        section! {
            "Descriptors", "descriptor.rs", descriptor, [MAX_SEGMENTS, MAX_INLINE],
            [MemoryType, TxOpcode, TxFlags, RxOpcode, RxFlags],
            [Segment, Trigger, TxDescriptor, RxDescriptor]
        },
        section! { "Completions", "completion.rs", completion, [], [CompletionKind, CompletionFlags], [Completion] },
        admin,
        section! { "Atomics", "atomic.rs", atomic, [MAX_ELEMENT, MAX_COMPARE_ELEMENT], [AtomicOp, Datatype], [] },
        section! { "Status codes", "status.rs", status, [], [Status, Refusal], [] },
    ]
}

impl Section {
    /// The module's own description, in Markdown.
    pub fn introduction(&self) -> String {
        let lines = self
            .source
            .lines()
            .map_while(|line| line.strip_prefix("//!"));
        without_links(&lines.map(str::trim).collect::<Vec<_>>().join("\n"))
    }

    /// The comment above a constant.
    pub fn describe(&self, constant: &Constant) -> String {
        let before = self
            .source
            .split(&format!("pub const {}:", constant.item))
            .next();
        let lines = before.unwrap_or_default().lines().rev();
        let mut comment: Vec<_> = lines.map_while(|line| line.strip_prefix("///")).collect();
        comment.reverse();
        sentence(&comment.concat())
    }
}

/// A field's type: `count` elements of `size` bytes.
pub struct Shape {
    /// The Rust name of the element's type.
    pub element: &'static str,
    pub size: usize,
    /// For an array.
    pub count: Option<usize>,
    /// For an element that is itself a structure.
    pub layout: Option<&'static Layout>,
}

pub fn shape(field: &Field) -> Shape {
    let array = field.type_name.trim_matches(['[', ']']).split_once(';');
    let element = array.map_or(field.type_name, |(element, _)| element.trim());
    let mut layouts = sections().into_iter().flat_map(|section| section.layouts);
    let layout = layouts.find(|layout| layout.name == element);
    let count = array.map(|(_, count)| match layout {
        Some(layout) => field.size / layout.size,
        None => count
            .trim()
            .parse()
            .expect("an array of integers has a literal length"),
    });
    Shape {
        element,
        size: field.size / count.unwrap_or(1),
        count,
        layout,
    }
}

/// A comment from the source, on one line.
pub fn sentence(doc: &str) -> String {
    without_links(doc.trim())
}

/// Turns rustdoc's links into plain code spans.
fn without_links(text: &str) -> String {
    let mut parts = text.split("](crate::");
    let first = parts.next().unwrap_or_default().to_owned();
    let text = parts.fold(first, |text, part| {
        text + "]" + part.split_once(')').map_or(part, |(_, rest)| rest)
    });
    text.replace("[`", "`").replace("`]", "`")
}

pub fn c_type(name: &str) -> String {
    format!("uet_{}", name.to_snake_case())
}

pub fn c_prefix(name: &str) -> String {
    format!("UET_{}", name.to_shouty_snake_case())
}

#[cfg(test)]
mod tests {
    use super::sections;

    #[test]
    fn lists_every_definition_of_the_register_map() {
        for section in sections() {
            let values = section.values.iter().map(|values| values.name);
            let layouts = section.layouts.iter().map(|layout| layout.name);
            let constants = section.constants.iter().map(|constant| constant.item);
            let listed: Vec<_> = values.chain(layouts).chain(constants).collect();
            for line in section.source.lines() {
                let structure = line
                    .trim()
                    .strip_prefix("pub struct ")
                    .filter(|rest| rest.contains(['[', '(']));
                let constant = line
                    .strip_prefix("pub const ")
                    .filter(|rest| rest.contains(": u") && !rest.starts_with("fn"));
                let name = structure
                    .or(constant)
                    .and_then(|rest| rest.split(['[', '(', ':']).next());
                if let Some(name) = name.filter(|name| !name.starts_with('$')) {
                    assert!(
                        listed.contains(&name),
                        "add {name} to section {}",
                        section.title
                    );
                }
            }
        }
    }
}
