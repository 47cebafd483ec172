#!/usr/bin/env bash
# The files that are generated from hw/regmap are current, and their own compilers accept them.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

HEADER=$ROOT/hw/regmap/generated/uet_regs.h
SYSTEMRDL=$ROOT/hw/regmap/generated/uet.rdl

need_apt g++
need_pip systemrdl systemrdl-compiler==1.33.0

current() {
    "$TARGET/release/uetctl" generate "$1" | diff "$2" - || die "$2 is out of date; run: make regmap"
}

header_compiles() {
    local options=(-fsyntax-only -Wall -Wextra -Wpadded -Werror -pedantic)
    gcc -std=c11 "${options[@]}" -x c "$HEADER"
    g++ -std=c++11 "${options[@]}" -x c++ "$HEADER"
    # The assertions catch a field of the wrong size.
    sed 's/uint32_t fetched/uint64_t fetched/' "$HEADER" >wrong.h
    must_fail gcc -fsyntax-only wrong.h 2>errors
    expect 'static assertion failed' errors
}

# Prints the registers as the header's macros, to compare the two files with each other.
systemrdl_compiles() {
    "$UET_TEST_CACHE/systemrdl/bin/python" - "$SYSTEMRDL" >offsets <<'END'
import sys
import systemrdl

compiler = systemrdl.RDLCompiler()
compiler.compile_file(sys.argv[1])
for register in compiler.elaborate().top.registers():
    if not register.is_array and register.size == 4:
        print(f"UET_REG_{register.inst_name} {register.absolute_address:#05x}u")
END
    expect UET_REG_IDENTITY offsets
    awk '/^#define UET_REG_/ { print $2, $3 }' "$HEADER" | diff - offsets
}

check "the C header is current" current header "$HEADER"
check "the SystemRDL file is current" current systemrdl "$SYSTEMRDL"
check "the register manual is current" current manual "$ROOT/docs/registers.md"
check "the header compiles as C and C++" header_compiles
check "the SystemRDL file compiles, and agrees with the header" systemrdl_compiles
