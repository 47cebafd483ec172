//! Atomics: plain, fetching and comparing.

use uet_wire::ses::{Opcode, ResponseOpcode, ReturnCode};

use super::{BEHAVIOUR, LAYOUTS, REFERENCE, RETURN_CODES, Rule, expect_increments, region_bytes};
use crate::conform::tester::{AtomicOp, Datatype, Tester};
use crate::conform::verdict::{Step, expect, expect_bytes};

fn fetch(t: &mut Tester, op: AtomicOp, datatype: Datatype, operand: &[u8]) -> Step<Vec<u8>> {
    let ack = t.accepts(|t| {
        t.atomic(op, datatype, operand)
            .opcode(Opcode::FETCHING_ATOMIC)
    })?;
    expect("response opcode", ResponseOpcode::WITH_DATA, ack.opcode())?;
    Ok(ack.response()?.data.clone())
}

/// Runs an atomic on the start of the region, which is little-endian, and checks the result.
fn apply<const N: usize>(
    t: &mut Tester,
    op: AtomicOp,
    datatype: Datatype,
    [before, operand, after]: [[u8; N]; 3],
) -> Step {
    t.accepts(|t| t.write(0, &before))?;
    t.accepts(|t| t.atomic(op, datatype, &operand))?;
    t.app.expect_region(0, &after)
}

/// On the bytes 12, 12, 0 and 0, with the operands 10, 0, 200 and 0.
fn on_bytes(t: &mut Tester, results: &[(AtomicOp, [u8; 4])]) -> Step {
    let run = |(op, after): &(AtomicOp, [u8; 4])| {
        apply(
            t,
            *op,
            Datatype::U8,
            [[12, 12, 0, 0], [10, 0, 200, 0], *after],
        )
    };
    results.iter().try_for_each(run)
}

/// Swaps in 0xEE if the region's first byte is `compare`.
fn compare_swap(t: &mut Tester, compare: u8) -> Step<Vec<u8>> {
    let operands = [u128::from(compare), 0xEE].map(u128::to_be_bytes).concat();
    fetch(t, AtomicOp::CompareSwap, Datatype::U8, &operands)
}

pub(super) const PLAIN: &[Rule] = &[
    Rule {
        name: "arithmetic",
        text: "SUM, DIFF and PROD have UET's numbers, and act on each element of an array",
        source: LAYOUTS,
        script: |t| {
            on_bytes(
                t,
                &[
                    (AtomicOp::Sum, [22, 12, 200, 0]),
                    (AtomicOp::Diff, [2, 12, 56, 0]),
                    (AtomicOp::Prod, [120, 0, 0, 0]),
                ],
            )
        },
    },
    Rule {
        name: "bitwise",
        text: "BOR, BAND and BXOR have UET's numbers",
        source: LAYOUTS,
        script: |t| {
            on_bytes(
                t,
                &[
                    (AtomicOp::Or, [14, 12, 200, 0]),
                    (AtomicOp::And, [8, 0, 0, 0]),
                    (AtomicOp::Xor, [6, 12, 200, 0]),
                ],
            )
        },
    },
    Rule {
        name: "logical",
        text: "LOR, LAND and LXOR have UET's numbers",
        source: LAYOUTS,
        script: |t| {
            on_bytes(
                t,
                &[
                    (AtomicOp::LogicalOr, [1, 1, 1, 0]),
                    (AtomicOp::LogicalAnd, [1, 0, 0, 0]),
                    (AtomicOp::LogicalXor, [0, 1, 1, 0]),
                ],
            )
        },
    },
    Rule {
        name: "min-max",
        text: "MIN and MAX have UET's numbers, and follow the datatype's sign",
        source: LAYOUTS,
        script: |t| {
            on_bytes(
                t,
                &[
                    (AtomicOp::Min, [10, 0, 0, 0]),
                    (AtomicOp::Max, [12, 12, 200, 0]),
                ],
            )?;
            let values = [[5, 5, 0, 0], [0xFF, 6, 0, 0], [0xFF, 5, 0, 0]];
            apply(t, AtomicOp::Min, Datatype::I8, values)
        },
    },
    Rule {
        name: "byte-order",
        text: "Operands are big-endian",
        source: REFERENCE,
        script: |t| {
            apply(t, AtomicOp::Sum, Datatype::U16, [[0xFF, 1], [0, 1], [0, 2]])?;
            let values = [
                0xFFFF_FFFF_u64.to_le_bytes(),
                2_u64.to_be_bytes(),
                0x1_0000_0001_u64.to_le_bytes(),
            ];
            apply(t, AtomicOp::Sum, Datatype::U64, values)
        },
    },
    Rule {
        name: "floats",
        text: "Datatypes 0x0A and 0x0B are float and double",
        source: LAYOUTS,
        script: |t| {
            let values = [
                1.5_f32.to_le_bytes(),
                2_f32.to_be_bytes(),
                3.5_f32.to_le_bytes(),
            ];
            apply(t, AtomicOp::Sum, Datatype::Float, values)?;
            let values = [
                1.5_f64.to_le_bytes(),
                2_f64.to_be_bytes(),
                3_f64.to_le_bytes(),
            ];
            apply(t, AtomicOp::Prod, Datatype::Double, values)
        },
    },
    Rule {
        name: "unknown-operation",
        text: "An unknown atomic operation draws AMO_UNSUPPORTED_OP",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::AMO_UNSUPPORTED_OP, |t| {
                t.atomic(AtomicOp::Unassigned, Datatype::U8, &[1])
            })
        },
    },
    Rule {
        name: "unknown-datatype",
        text: "An unknown datatype draws AMO_UNSUPPORTED_DT",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::AMO_UNSUPPORTED_DT, |t| {
                t.atomic(AtomicOp::Sum, Datatype::Unassigned, &[1])
            })
        },
    },
    Rule {
        name: "part-of-element",
        text: "A length that is no whole number of elements draws AMO_UNSUPPORTED_SIZE",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::AMO_UNSUPPORTED_SIZE, |t| {
                t.atomic(AtomicOp::Sum, Datatype::U32, &[1; 6])
            })
        },
    },
    Rule {
        name: "unaligned",
        text: "A misaligned target draws AMO_UNALIGNED",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::AMO_UNALIGNED, |t| {
                t.atomic(AtomicOp::Sum, Datatype::U32, &[1; 4])
                    .buffer_offset(2)
            })
        },
    },
];

pub(super) const FETCHING: &[Rule] = &[
    Rule {
        name: "old-value",
        text: "A fetching atomic returns the old value in its ACK",
        source: BEHAVIOUR,
        script: |t| {
            let old = fetch(t, AtomicOp::Sum, Datatype::U8, &[1])?;
            expect_bytes("the fetched value", &region_bytes(0, 1), &old)?;
            expect_increments(t, 1)
        },
    },
    Rule {
        name: "read-and-write",
        text: "Atomic READ and WRITE return the old value, big-endian",
        source: REFERENCE,
        script: |t| {
            t.accepts(|t| t.write(0, &[4, 3, 2, 1]))?;
            for op in [AtomicOp::Read, AtomicOp::Write] {
                let old = fetch(t, op, Datatype::U32, &[5, 6, 7, 8])?;
                expect_bytes("the fetched value", &[1, 2, 3, 4], &old)?;
            }
            t.app.expect_region(0, &[8, 7, 6, 5])
        },
    },
    Rule {
        name: "replayed",
        text: "A duplicate of a fetching atomic draws the stored value, and does not run",
        source: BEHAVIOUR,
        script: |t| {
            let packet = t.packet(|t| t.increment().opcode(Opcode::FETCHING_ATOMIC));
            t.verdict(&packet)?;
            let again = t.verdict(&packet.resent())?;
            expect_bytes(
                "the fetched value",
                &region_bytes(0, 1),
                &again.response()?.data,
            )?;
            expect_increments(t, 1)
        },
    },
];

pub(super) const COMPARING: &[Rule] = &[
    Rule {
        name: "compare-swap",
        text: "CSWAP has two right-aligned 16-byte operands, and swaps if the first is equal",
        source: REFERENCE,
        script: |t| {
            let old = region_bytes(0, 1);
            expect_bytes("the fetched value", &old, &compare_swap(t, old[0])?)?;
            t.app.expect_region(0, &[0xEE])
        },
    },
    Rule {
        name: "compare-differs",
        text: "CSWAP returns the old value and leaves it, if the compare value differs",
        source: REFERENCE,
        script: |t| {
            let old = region_bytes(0, 1);
            expect_bytes("the fetched value", &old, &compare_swap(t, !old[0])?)?;
            t.app.expect_untouched()
        },
    },
];
