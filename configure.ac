AC_PREREQ([2.69])
AC_INIT([uet], m4_esyscmd_s([sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml]))
AC_CONFIG_SRCDIR([Cargo.toml])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign tar-ustar -Wall -Werror])

AC_ARG_VAR([CARGO], [the cargo program])
AC_PATH_PROG([CARGO], [cargo], [], [$PATH$PATH_SEPARATOR$HOME/.cargo/bin])
rust_minimum=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$srcdir/Cargo.toml")
AS_IF([test -z "$CARGO"],
      [AC_MSG_ERROR([cargo was not found: install Rust $rust_minimum or later, or let ./quickstart.sh do it])])
AC_MSG_CHECKING([for Rust $rust_minimum or later])
rust_version=$("$CARGO" --version | cut -d' ' -f2)
AC_MSG_RESULT([$rust_version])
AS_VERSION_COMPARE([$rust_version], [$rust_minimum],
                   [AC_MSG_ERROR([Rust $rust_version is too old: name a newer cargo with CARGO=PATH])])

AC_PROG_CC
AC_CHECK_HEADER([rdma/providers/fi_prov.h], [],
                [AC_MSG_ERROR([the headers of libfabric 1.17 or later were not found (Debian: libfabric-dev)])])

AC_ARG_WITH([providerdir],
            [AS_HELP_STRING([--with-providerdir=DIR],
                            [where libfabric looks for providers @<:@LIBDIR/libfabric@:>@])],
            [providerdir=$withval], [providerdir='${libdir}/libfabric'])
AC_SUBST([providerdir])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
