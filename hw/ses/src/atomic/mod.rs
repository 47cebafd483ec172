//! The arithmetic of atomics, as `fi_atomic(3)` defines it. Nothing here allocates or panics.

mod complex;
mod long_double;
mod number;

use half::{bf16, f16};
use uet_regmap::atomic::{AtomicOp, Datatype};

use complex::Complex;
use long_double::LongDouble;
use number::Number;

/// Applies `op` to each element of `target`. Elements are in host order and need no alignment.
///
/// `compare` is read only if the operation [compares](AtomicOp::compares). An element that is not
/// whole in every slice it needs stays as it is, and so does everything if the operation does not
/// [support](AtomicOp::supports) the type.
///
/// Integers wrap. Floats compare by value, as in C: the two zeros are equal, and a NaN equals
/// nothing. An operand that replaces the target is copied byte for byte; a computed `long double`
/// has zeros for padding.
pub fn apply(op: AtomicOp, datatype: Datatype, target: &mut [u8], operand: &[u8], compare: &[u8]) {
    if !op.supports(datatype) {
        return;
    }
    let apply_typed = match datatype {
        Datatype::I8 => apply_as::<i8>,
        Datatype::U8 => apply_as::<u8>,
        Datatype::I16 => apply_as::<i16>,
        Datatype::U16 => apply_as::<u16>,
        Datatype::I32 => apply_as::<i32>,
        Datatype::U32 => apply_as::<u32>,
        Datatype::I64 => apply_as::<i64>,
        Datatype::U64 => apply_as::<u64>,
        Datatype::I128 => apply_as::<i128>,
        Datatype::U128 => apply_as::<u128>,
        Datatype::FLOAT => apply_as::<f32>,
        Datatype::DOUBLE => apply_as::<f64>,
        Datatype::FLOAT_COMPLEX => apply_as::<Complex<f32>>,
        Datatype::DOUBLE_COMPLEX => apply_as::<Complex<f64>>,
        Datatype::LONG_DOUBLE => apply_as::<LongDouble>,
        Datatype::LONG_DOUBLE_COMPLEX => apply_as::<Complex<LongDouble>>,
        Datatype::BF16 => apply_as::<bf16>,
        Datatype::FP16 => apply_as::<f16>,
        _ => return,
    };
    apply_typed(op, target, operand, compare);
}

/// Converts elements between host order and the wire's big-endian, in either direction.
///
/// The parts of a complex number keep their places. Bytes after the last whole element, and
/// elements of an unknown type, stay as they are.
pub fn swap_wire_order(datatype: Datatype, elements: &mut [u8]) {
    let Some(size) = datatype.size() else {
        return;
    };
    let parts = if datatype.is_complex() { 2 } else { 1 };
    for element in elements.chunks_exact_mut(size) {
        element
            .chunks_exact_mut(size / parts)
            .for_each(<[u8]>::reverse);
    }
}

/// Each arm has a loop of its own, so that arrays vectorize.
fn apply_as<T: Number>(op: AtomicOp, target: &mut [u8], operand: &[u8], compare: &[u8]) {
    let truth = |value: T| value != T::from_bool(false);
    let logical = |target, rule: fn(bool, bool) -> bool| {
        combine(target, operand, |t, o| {
            T::from_bool(rule(truth(t), truth(o)))
        });
    };
    match op {
        AtomicOp::MIN => replace_if::<T>(target, operand, operand, |o, t| o < t),
        AtomicOp::MAX => replace_if::<T>(target, operand, operand, |o, t| o > t),
        AtomicOp::SUM => combine(target, operand, T::plus),
        AtomicOp::DIFF => combine(target, operand, T::minus),
        AtomicOp::PROD => combine(target, operand, T::times),
        AtomicOp::LOR => logical(target, |t, o| t || o),
        AtomicOp::LAND => logical(target, |t, o| t && o),
        AtomicOp::LXOR => logical(target, |t, o| t != o),
        AtomicOp::BOR => combine(whole::<T>(target, operand.len()), operand, |t: u8, o| t | o),
        AtomicOp::BAND => combine(whole::<T>(target, operand.len()), operand, |t: u8, o| t & o),
        AtomicOp::BXOR => combine(whole::<T>(target, operand.len()), operand, |t: u8, o| t ^ o),
        AtomicOp::WRITE => combine(whole::<T>(target, operand.len()), operand, |_: u8, o| o),
        AtomicOp::CSWAP => replace_if::<T>(target, operand, compare, |c, t| c == t),
        AtomicOp::CSWAP_NE => replace_if::<T>(target, operand, compare, |c, t| c != t),
        AtomicOp::CSWAP_LE => replace_if::<T>(target, operand, compare, |c, t| c <= t),
        AtomicOp::CSWAP_LT => replace_if::<T>(target, operand, compare, |c, t| c < t),
        AtomicOp::CSWAP_GE => replace_if::<T>(target, operand, compare, |c, t| c >= t),
        AtomicOp::CSWAP_GT => replace_if::<T>(target, operand, compare, |c, t| c > t),
        AtomicOp::MSWAP => replace_masked::<T>(target, operand, compare),
        _ => {}
    }
}

/// The whole elements within the first `limit` bytes.
fn whole<T: Number>(elements: &mut [u8], limit: usize) -> &mut [u8] {
    let count = elements.len().min(limit) / T::SIZE;
    &mut elements[..count * T::SIZE]
}

/// Sets each element to `rule(target, operand)`.
fn combine<T: Number>(target: &mut [u8], operand: &[u8], rule: impl Fn(T, T) -> T) {
    let operands = operand.chunks_exact(T::SIZE);
    for (target, operand) in target.chunks_exact_mut(T::SIZE).zip(operands) {
        rule(T::load(target), T::load(operand)).store(target);
    }
}

/// Copies the operand over each element for which `test(compare, target)` holds.
fn replace_if<T: Number>(
    target: &mut [u8],
    operand: &[u8],
    compare: &[u8],
    test: impl Fn(T, T) -> bool,
) {
    let inputs = operand
        .chunks_exact(T::SIZE)
        .zip(compare.chunks_exact(T::SIZE));
    for (target, (operand, compare)) in target.chunks_exact_mut(T::SIZE).zip(inputs) {
        if test(T::load(compare), T::load(target)) {
            target.copy_from_slice(operand);
        }
    }
}

fn replace_masked<T: Number>(target: &mut [u8], operand: &[u8], mask: &[u8]) {
    let target = whole::<T>(target, operand.len().min(mask.len()));
    for ((target, operand), mask) in target.iter_mut().zip(operand).zip(mask) {
        *target = (operand & mask) | (*target & !mask);
    }
}
