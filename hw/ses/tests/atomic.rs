//! Atomic operations on single elements, and their byte order.

use uet_regmap::atomic::{AtomicOp as Op, Datatype};
use uet_ses::atomic::{apply, swap_wire_order};

/// The bytes of some scalars, in host order.
macro_rules! bytes {
    ($scalar:ty: $($value:expr),*) => {
        [$(<$scalar>::to_ne_bytes($value)),*].concat()
    };
}

/// The result of an operation on a target at an odd address.
fn result(op: Op, datatype: Datatype, target: &[u8], operand: &[u8], compare: &[u8]) -> Vec<u8> {
    let mut memory = [&[0xEE], target].concat();
    apply(op, datatype, &mut memory[1..], operand, compare);
    memory.split_off(1)
}

/// Checks each `op => expected` against one target and operand.
macro_rules! check {
    ($datatype:ident as $scalar:ty: $target:tt, $operand:tt; $($op:ident => $expected:tt,)+) => {{
        let flat = |values: &[$scalar]| -> Vec<u8> {
            values.iter().flat_map(|value| value.to_ne_bytes()).collect()
        };
        $(
            let got = result(Op::$op, Datatype::$datatype, &flat(&$target), &flat(&$operand), &[]);
            assert_eq!(got, flat(&$expected), "{:?} on {:?}", Op::$op, Datatype::$datatype);
        )+
    }};
}

fn datatypes() -> impl Iterator<Item = (Datatype, usize)> {
    (0..=u8::MAX).filter_map(|code| Some((Datatype(code), Datatype(code).size()?)))
}

#[test]
fn integers_of_every_width_wrap_and_know_their_sign() {
    macro_rules! integers {
        ($($datatype:ident $int:ty),+) => {$({
            let (min, max) = (<$int>::MIN, <$int>::MAX);
            check!($datatype as $int: [max, min, 12], [1, 1, 10];
                MIN => [1, min, 10],
                MAX => [max, 1, 12],
                SUM => [min, min + 1, 22],
                DIFF => [max - 1, max, 2],
                BOR => [max, min + 1, 14],
                BAND => [1, 0, 8],
                BXOR => [max - 1, min + 1, 6],
                READ => [max, min, 12],
                WRITE => [1, 1, 10],
            );
            check!($datatype as $int: [max, 12], [max, 10]; PROD => [1, 120],);
            check!($datatype as $int: [0, 0, max / 2 + 1, 2], [0, 7, 0, 4];
                LOR => [0, 1, 1, 1],
                LAND => [0, 0, 0, 1],
                LXOR => [0, 1, 1, 0],
            );
        })+};
    }
    integers!(I8 i8, I16 i16, I32 i32, I64 i64, I128 i128);
    integers!(U8 u8, U16 u16, U32 u32, U64 u64, U128 u128);
}

#[test]
fn floats_follow_c() {
    macro_rules! floats {
        ($($datatype:ident $float:ty),+) => {$({
            let nan = <$float>::NAN;
            check!($datatype as $float: [1.5, -4.0], [0.25, 3.0];
                SUM => [1.75, -1.0],
                DIFF => [1.25, -7.0],
                PROD => [0.375, -12.0],
                MIN => [0.25, -4.0],
                MAX => [1.5, 3.0],
            );
            check!($datatype as $float: [nan, 2.0, 0.0, -0.0], [2.0, nan, -0.0, 0.5];
                MIN => [nan, 2.0, 0.0, -0.0],
                MAX => [nan, 2.0, 0.0, 0.5],
                LOR => [1.0, 1.0, 0.0, 1.0],
                LAND => [1.0, 1.0, 0.0, 0.0],
                LXOR => [0.0, 0.0, 0.0, 1.0],
            );
        })+};
    }
    floats!(FLOAT f32, DOUBLE f64);
}

#[test]
fn short_floats_round_ties_to_even() {
    // 2048 and 2050, each plus 1; the largest finite value, twice.
    check!(FP16 as u16: [0x6800, 0x6801, 0x7BFF], [0x3C00, 0x3C00, 0x7BFF];
        SUM => [0x6800, 0x6802, 0x7C00],
        DIFF => [0x67FF, 0x6800, 0],
        LAND => [0x3C00, 0x3C00, 0x3C00],
    );
    // 256 and 258, each plus 1.
    check!(BF16 as u16: [0x4380, 0x4381], [0x3F80, 0x3F80];
        SUM => [0x4380, 0x4382],
        LAND => [0x3F80, 0x3F80],
    );
    // -2 and -3.
    check!(FP16 as u16: [0xC000], [0xC200]; PROD => [0x4600], MAX => [0xC000],);
    check!(BF16 as u16: [0xC000], [0xC040]; PROD => [0x40C0], MIN => [0xC040],);
}

#[test]
fn complex_numbers_follow_c() {
    macro_rules! complex {
        ($($datatype:ident $float:ty),+) => {$({
            let inf = <$float>::INFINITY;
            check!($datatype as $float: [1.0, 2.0, 0.0, 5.0], [3.0, 4.0, 0.0, 0.0];
                SUM => [4.0, 6.0, 0.0, 5.0],
                DIFF => [-2.0, -2.0, 0.0, 5.0],
                PROD => [-5.0, 10.0, 0.0, 0.0],
                LOR => [1.0, 0.0, 1.0, 0.0],
                LAND => [1.0, 0.0, 0.0, 0.0],
                LXOR => [0.0, 0.0, 1.0, 0.0],
            );
            check!($datatype as $float: [inf, inf], [0.0, 1.0]; PROD => [-inf, inf],);
        })+};
    }
    complex!(FLOAT_COMPLEX f32, DOUBLE_COMPLEX f64);
}

#[test]
fn the_compare_value_is_on_the_left() {
    let (target, operand) = (bytes!(i32: 5, 5, 5), bytes!(i32: 9, 9, 9));
    let compare = bytes!(i32: -6, 5, 6);
    for (op, expected) in [
        (Op::CSWAP, bytes!(i32: 5, 9, 5)),
        (Op::CSWAP_NE, bytes!(i32: 9, 5, 9)),
        (Op::CSWAP_LE, bytes!(i32: 9, 9, 5)),
        (Op::CSWAP_LT, bytes!(i32: 9, 5, 5)),
        (Op::CSWAP_GE, bytes!(i32: 5, 9, 9)),
        (Op::CSWAP_GT, bytes!(i32: 5, 5, 9)),
    ] {
        assert_eq!(
            result(op, Datatype::I32, &target, &operand, &compare),
            expected,
            "{op:?}"
        );
    }
}

#[test]
fn floats_compare_by_value() {
    let (target, operand) = (
        bytes!(f32: 0.0, 3.0, f32::NAN, 4.0),
        bytes!(f32: 9.0, 9.0, 9.0, 9.0),
    );
    let compare = bytes!(f32: -0.0, 3.0, f32::NAN, 4.0);
    let swap = |op, datatype| result(op, datatype, &target, &operand, &compare);
    assert_eq!(
        swap(Op::CSWAP, Datatype::FLOAT),
        bytes!(f32: 9.0, 9.0, f32::NAN, 9.0)
    );
    assert_eq!(
        swap(Op::CSWAP_NE, Datatype::FLOAT),
        bytes!(f32: 0.0, 3.0, 9.0, 4.0)
    );
    assert_eq!(
        swap(Op::CSWAP, Datatype::FLOAT_COMPLEX),
        bytes!(f32: 9.0, 9.0, f32::NAN, 4.0)
    );
    assert_eq!(
        swap(Op::CSWAP_NE, Datatype::FLOAT_COMPLEX),
        bytes!(f32: 0.0, 3.0, 9.0, 9.0)
    );
}

#[test]
fn masked_swap_takes_the_operand_where_the_mask_is_set() {
    let (target, operand, mask) = (
        bytes!(u16: 0x1234),
        bytes!(u16: 0xABCD),
        bytes!(u16: 0x0FF0),
    );
    assert_eq!(
        result(Op::MSWAP, Datatype::U16, &target, &operand, &mask),
        bytes!(u16: 0x1BC4)
    );
}

/// The expected values are from gcc on x86-64.
#[cfg(target_arch = "x86_64")]
mod x87 {
    use super::*;

    const THIRD: u128 = 0x3FFD_AAAA_AAAA_AAAA_AAAB;
    const MINUS_TWO_SEVENTHS: u128 = 0xBFFD_9249_2492_4924_9249;
    const PADDING: u128 = 0xDEAD_BEEF_CAFE << 80;

    #[test]
    fn results_match_gcc_and_have_zeros_for_padding() {
        check!(LONG_DOUBLE as u128: [THIRD | PADDING], [MINUS_TWO_SEVENTHS];
            SUM => [0x3FFA_C30C_30C3_0C30_C310],
            DIFF => [0x3FFE_9E79_E79E_79E7_9E7A],
            PROD => [0xBFFB_C30C_30C3_0C30_C30C],
            LAND => [0x3FFF_8000_0000_0000_0000],
            LXOR => [0],
            MIN => [MINUS_TWO_SEVENTHS],
            MAX => [THIRD | PADDING],
        );
    }

    #[test]
    fn complex_results_match_gcc() {
        // 0.1 and 1e10 / 9.
        let (tenth, large) = (0x3FFB_CCCC_CCCC_CCCC_CCCD, 0x401D_8474_6B8E_38E3_8E39);
        check!(LONG_DOUBLE_COMPLEX as u128: [THIRD, tenth], [MINUS_TWO_SEVENTHS, large];
            SUM => [0x3FFA_C30C_30C3_0C30_C310, 0x401D_8474_6B8E_6C16_C16C],
            PROD => [0xC019_D3ED_78E6_9A69_A69B, 0x401B_B09B_3A12_BC01_1567],
        );
    }

    #[test]
    fn comparison_ignores_padding() {
        let (target, operand) = (
            bytes!(u128: THIRD | PADDING),
            bytes!(u128: MINUS_TWO_SEVENTHS),
        );
        let got = result(
            Op::CSWAP,
            Datatype::LONG_DOUBLE,
            &target,
            &operand,
            &bytes!(u128: THIRD),
        );
        assert_eq!(got, operand);
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[test]
fn long_double_is_binary128() {
    let (one, epsilon) = (0x3FFF << 112, (0x3FFF - 112) << 112);
    check!(LONG_DOUBLE as u128: [one], [epsilon]; SUM => [one + 1], PROD => [epsilon],);
}

#[test]
fn unsupported_pairs_change_nothing() {
    for op in (0..=u8::MAX).map(Op) {
        for datatype in (0..=u8::MAX)
            .map(Datatype)
            .filter(|&datatype| !op.supports(datatype))
        {
            let got = result(op, datatype, &[0x41; 32], &[0x42; 32], &[0x41; 32]);
            assert_eq!(got, [0x41; 32], "{op:?} on {datatype:?}");
        }
    }
}

/// The bytes favour edge cases, among them x87 encodings that are not numbers.
#[test]
fn any_input_changes_only_whole_elements() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = |size: usize| -> Vec<u8> {
        let mut bytes = vec![0; rng.usize(..4 * size)];
        for run in bytes.chunks_mut(1 << rng.u8(..4)) {
            run.fill([0, 0, 0xFF, 0x80, 0x7F, rng.u8(..)][rng.usize(..6)]);
        }
        bytes
    };
    for (datatype, size) in datatypes() {
        for op in (0..=Op::MSWAP.0).cycle().take(40_000).map(Op) {
            let (target, operand, compare) = (noise(size), noise(size), noise(size));
            let compared = if op.compares() {
                compare.len()
            } else {
                usize::MAX
            };
            let end = target.len().min(operand.len()).min(compared) / size * size;
            let got = result(op, datatype, &target, &operand, &compare);
            assert_eq!(got[end..], target[end..], "{op:?} on {datatype:?}");
        }
    }
}

#[test]
fn wire_order_is_big_endian_in_each_part() {
    let wire = |datatype, mut elements: Vec<u8>| {
        swap_wire_order(datatype, &mut elements);
        elements
    };
    assert_eq!(
        wire(Datatype::U16, bytes!(u16: 0x0102, 0x0304)),
        [1, 2, 3, 4]
    );
    assert_eq!(
        wire(Datatype::FLOAT_COMPLEX, bytes!(f32: 1.0, -2.0)),
        [0x3F, 0x80, 0, 0, 0xC0, 0, 0, 0]
    );
    assert_eq!(
        wire(Datatype::U32, vec![1, 2, 3, 4, 5, 6]),
        [4, 3, 2, 1, 5, 6]
    );
    assert_eq!(wire(Datatype(0xE0), vec![1, 2]), [1, 2]);
    for (datatype, _) in datatypes() {
        let host: Vec<u8> = (0..70).collect();
        assert_eq!(
            wire(datatype, wire(datatype, host.clone())),
            host,
            "{datatype:?}"
        );
    }
}
