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

AC_ARG_VAR([CARGO_TARGET_DIR], [where cargo builds @<:@./target@:>@])
AS_CASE([${CARGO_TARGET_DIR:=target}], [/*], [], [CARGO_TARGET_DIR=$(pwd)/$CARGO_TARGET_DIR])
AC_ARG_VAR([SUITES], [the suites that `make check' runs @<:@all@:>@])

AC_PROG_CC
AC_ARG_WITH([libfabric],
            [AS_HELP_STRING([--with-libfabric=DIR], [the prefix of the libfabric to serve @<:@the system's@:>@])])
AS_CASE([$with_libfabric],
        [no], [AC_MSG_ERROR([a provider cannot be built without libfabric])],
        [''|yes], [libfabric_prefix=$(pkg-config --variable=prefix libfabric 2>/dev/null)
                   libfabric_libdir=$(pkg-config --variable=libdir libfabric 2>/dev/null)
                   libfabric_includedir=$(pkg-config --variable=includedir libfabric 2>/dev/null)],
        [AS_IF([test ! -f "$with_libfabric/include/rdma/fabric.h"],
               [AC_MSG_ERROR([--with-libfabric: $with_libfabric/include/rdma/fabric.h does not exist])])
         libfabric_prefix=$(cd "$with_libfabric" && pwd)
         libfabric_includedir=$libfabric_prefix/include
         libfabric_libdir=$libfabric_prefix/lib
         for library in "$libfabric_prefix"/lib*/libfabric.so.1 "$libfabric_prefix"/lib/*/libfabric.so.1; do
             AS_IF([test -e "$library"], [libfabric_libdir=$(dirname "$library"); break])
         done])
AS_IF([test -n "$libfabric_includedir" && test "$libfabric_includedir" != /usr/include],
      [CPPFLAGS="-I$libfabric_includedir $CPPFLAGS"
       AC_SUBST([LIBFABRIC_ENVIRONMENT], ["LIBFABRIC_INCLUDE_DIR='$libfabric_includedir'"])])
AC_CHECK_HEADER([rdma/providers/fi_prov.h], [],
                [AC_MSG_ERROR([the headers of libfabric 1.17 or later were not found (Debian: libfabric-dev)])])

# Under libfabric's own prefix the provider goes where libfabric looks, which LIBDIR need not be.
AC_SUBST([searcheddir], [${libfabric_libdir:-/usr/lib}/libfabric])
providerdir='${libdir}/libfabric'
AS_IF([test "$prefix" = "$libfabric_prefix" && test "$libdir" = '${exec_prefix}/lib'],
      [providerdir='${exec_prefix}'${searcheddir#"$prefix"}])
AC_ARG_WITH([providerdir],
            [AS_HELP_STRING([--with-providerdir=DIR], [where to install the provider @<:@LIBDIR/libfabric@:>@])],
            [providerdir=$withval])
AC_SUBST([providerdir])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

eval "installed=$providerdir"
eval "installed=$installed"
eval "installed=$installed"
AS_IF([test "$installed" = "$searcheddir"],
      [AC_MSG_NOTICE([the provider goes to $installed, where libfabric looks for it])],
      [AC_MSG_NOTICE([the provider goes to $installed, so jobs need FI_PROVIDER_PATH=$installed])
       AC_MSG_NOTICE([with --prefix=${libfabric_prefix:-/usr}, libfabric would find it by itself])])
