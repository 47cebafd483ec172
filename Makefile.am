# A thin front for cargo, which decides what is out of date.

built = $(CARGO_TARGET_DIR)/release
with_cargo = CARGO_TARGET_DIR='$(CARGO_TARGET_DIR)' $(LIBFABRIC_ENVIRONMENT) PATH="$$(dirname '$(CARGO)'):$$PATH"

tools = uetctl uet-nicd
rdmadir = $(includedir)/rdma
rdma_HEADERS = prov/include/rdma/fi_ext_uet.h
pkginclude_HEADERS = hw/regmap/generated/uet_regs.h
pkgdata_DATA = hw/regmap/generated/uet.rdl
man_MANS = docs/man/fi_uet.7 docs/man/uetctl.1 docs/man/uet-nicd.8
unitdir = $(prefix)/lib/systemd/system
units = uet-nicd.service uet-nicd-key.service
slurm_scripts = slurm-prolog slurm-task-prolog slurm-epilog
fill_in = sed 's|@bindir[@]|$(bindir)|'

EXTRA_DIST = .ci .shellcheckrc Cargo.lock Cargo.toml LICENSE README.md docs examples fabric-sys fabtests-config hw \
	packaging prov quickstart.sh ruff.toml test

# `sudo make install` leaves the build to the user who ran `make`: root may have no Rust toolchain.
all-local:
	if test -z "$$SUDO_USER" || test -O '$(built)/libuet_fi.so' || test ! -f '$(built)/libuet_fi.so'; then \
		cd '$(srcdir)' && $(with_cargo) '$(CARGO)' build --release --locked; \
	fi

# The core suites, unless SUITES names others, as in SUITES='unit mpi' or SUITES=--all.
check-local:
	$(with_cargo) '$(srcdir)/test/run.sh' $(SUITES)

# BENCH_FLAGS=--help lists the options.
bench: all
	$(with_cargo) FABTESTS_BIN='$(FABTESTS_BIN)' '$(srcdir)/test/bench/run.sh' $(BENCH_FLAGS)
	test -n '$(BENCH_FLAGS)' || $(with_cargo) '$(srcdir)/test/bench/networks.sh'

# FABTESTS_BIN names the folder of an existing fabtests build.
fabtests: all
	$(with_cargo) FABTESTS_BIN='$(FABTESTS_BIN)' '$(srcdir)/test/fabtests.sh'

# Rewrites the files that are generated from hw/regmap.
regmap: all
	'$(built)/uetctl' generate header >'$(srcdir)/hw/regmap/generated/uet_regs.h'
	'$(built)/uetctl' generate systemrdl >'$(srcdir)/hw/regmap/generated/uet.rdl'
	'$(built)/uetctl' generate manual >'$(srcdir)/docs/registers.md'

# A package for the libfabric that configure found, whatever the prefix.
deb: all
	rm -rf deb-root
	$(MAKE) $(AM_MAKEFLAGS) install DESTDIR='$(abs_top_builddir)/deb-root' prefix=/usr providerdir='$(searcheddir)'
	'$(srcdir)/packaging/deb.sh' deb-root '$(VERSION)'
	rm -rf deb-root

install-exec-local:
	$(MKDIR_P) '$(DESTDIR)$(providerdir)' '$(DESTDIR)$(bindir)'
	$(INSTALL_PROGRAM) '$(built)/libuet_fi.so' '$(DESTDIR)$(providerdir)/libuet-fi.so'
	for tool in $(tools); do $(INSTALL_PROGRAM) '$(built)'/$$tool '$(DESTDIR)$(bindir)' || exit; done

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(unitdir)' '$(DESTDIR)$(pkglibexecdir)'
	for unit in $(units); do \
		to='$(DESTDIR)$(unitdir)'/$$unit; \
		$(fill_in) '$(srcdir)'/packaging/$$unit.in >"$$to" && chmod 644 "$$to" || exit; \
	done
	for script in $(slurm_scripts); do \
		to='$(DESTDIR)$(pkglibexecdir)'/$$script; \
		$(fill_in) '$(srcdir)'/packaging/$$script.sh >"$$to" && chmod 755 "$$to" || exit; \
	done

uninstall-local:
	for unit in $(units); do rm -f '$(DESTDIR)$(unitdir)'/$$unit || exit; done
	for script in $(slurm_scripts); do rm -f '$(DESTDIR)$(pkglibexecdir)'/$$script || exit; done
	rm -f '$(DESTDIR)$(providerdir)/libuet-fi.so'
	for tool in $(tools); do rm -f '$(DESTDIR)$(bindir)'/$$tool || exit; done

installcheck-local:
	FI_UET_IFACE=lo '$(DESTDIR)$(bindir)/uetctl' selftest --device embedded

dist-hook:
	chmod -R u+w '$(distdir)'
	find '$(distdir)' -type d -name __pycache__ -prune -exec rm -rf {} +

# The full tests would run distcheck again.
AM_DISTCHECK_CONFIGURE_FLAGS = SUITES=regmap

# A folder that the user named may hold other builds, and stays.
clean-local:
	rm -rf target deb-root uet_*.deb

.PHONY: bench deb fabtests regmap
