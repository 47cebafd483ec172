# A thin front for cargo, which decides what is out of date.

cargo_target = $(abs_top_builddir)/target
with_cargo = CARGO_TARGET_DIR='$(cargo_target)' PATH="$$(dirname '$(CARGO)'):$$PATH"

EXTRA_DIST = .ci .shellcheckrc Cargo.lock Cargo.toml LICENSE README.md docs fabric-sys fabtests-config hw prov \
	quickstart.sh ruff.toml test

all-local:
	cd '$(srcdir)' && $(with_cargo) '$(CARGO)' build --release --locked

# SUITES='unit mpi' picks suites.
check-local:
	$(with_cargo) '$(srcdir)/test/run.sh' $(SUITES)

# BENCH_FLAGS=--help lists the options.
bench: all
	$(with_cargo) FABTESTS_BIN='$(FABTESTS_BIN)' '$(srcdir)/test/bench/run.sh' $(BENCH_FLAGS)

# FABTESTS_BIN names the folder of an existing fabtests build.
fabtests: all
	$(with_cargo) FABTESTS_BIN='$(FABTESTS_BIN)' '$(srcdir)/test/fabtests.sh'

install-exec-local:
	$(MKDIR_P) '$(DESTDIR)$(providerdir)'
	$(INSTALL_PROGRAM) '$(cargo_target)/release/libuet_fi.so' '$(DESTDIR)$(providerdir)/libuet-fi.so'

uninstall-local:
	rm -f '$(DESTDIR)$(providerdir)/libuet-fi.so'

clean-local:
	rm -rf '$(cargo_target)'

.PHONY: bench fabtests
