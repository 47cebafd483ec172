//! Under TSS the daemon has the site key, and its clients have none.

use uet_api_tests::prelude::*;
use uet_regmap::admin::{DeleteKey, SetKey};
use uet_regmap::ids::JobId;
use uet_regmap::status::Status;
use uet_tss::Keyring;

use crate::cast::*;
use crate::rogue::{Rogue, leave};

tests! {
    a_client_that_asks_for_tss_is_refused_by_a_plain_daemon,
    a_derived_key_reaches_the_daemon_in_its_job_only.short_timeout(),
    a_client_can_neither_set_nor_delete_a_key,
}

fn start_with(site: &Keyring) -> Daemon {
    let file = KeyFile::of(site).given_to(daemon::OWNER);
    let daemon = Daemon::start(&["--protection", "tss", "--key-file", &file.path]);
    daemon.job(&format!("add {RED} {BLUE} --user {}", users::current()));
    daemon
}

fn embedded_with(keyring: &Keyring, setup: &Setup) -> Node {
    KeyFile::of(keyring).choose();
    process::set_env("FI_UET_DEVICE", "embedded");
    Node::open(setup)
}

fn a_client_that_asks_for_tss_is_refused_by_a_plain_daemon() {
    let plain = Daemon::start(&["--protection", "none"]);
    // An empty setting counts as unset.
    for (protection, key_file) in [("tss", ""), ("", "/absent")] {
        process::set_env(keys::PROTECTION, protection);
        process::set_env("FI_UET_KEY_FILE", key_file);
        let (error, log) = process::logged(|| try_domain(&Setup::default()).err());
        assert_eq!(error, Some(FI_ENOSYS));
        assert_mentions(&log, "uet-nicd runs without `--protection tss`");
    }
    drop(plain);
    let _secure = start_with(&keys::random());
    let (a, b) = pair();
    a.assert_works_with(&b);
}

fn a_derived_key_reaches_the_daemon_in_its_job_only() {
    let site = keys::random();
    let _daemon = start_with(&site);
    let [red, blue] = [RED, BLUE].map(|job| Node::open(&in_job(job)));
    let absolute = Setup::with(|setup| setup.absolute = Some(true));
    let outsider = embedded_with(&keys::derived(&site, &[RED]), &absolute);
    red.meet(&outsider);
    red.assert_works_with(&outsider);

    let (memory, (_, to_blue)) = (number(0), blue.meet(&outsider));
    let _regions = [&outsider, &blue].map(|node| node.expose(&memory, KEY));
    outsider.write(&number(1), KEY).to(to_blue).fails(FI_EACCES);
    blue.write(&number(1), KEY).fails(FI_ETIMEDOUT);
    assert!(outsider.domain.statistic("drop_auth") > 0);
    memory.assert_zero();
}

fn a_client_can_neither_set_nor_delete_a_key() {
    let site = keys::random();
    let _daemon = start_with(&site);
    let client = Node::open(&in_job(RED));
    let rogue = Process::spawn(|_| {
        let (rogue, node) = Rogue::open(&in_job(RED));
        for job in [JobId::UNSPECIFIED, JobId(RED)] {
            let set = SetKey {
                job,
                ..SetKey::default()
            };
            assert_eq!(rogue.command(&set).err(), Some(Status::UNSUPPORTED));
            assert_eq!(
                rogue.command(&DeleteKey { job }).err(),
                Some(Status::UNSUPPORTED)
            );
        }
        leave((rogue, node));
    });
    rogue.finish();
    let outsider = embedded_with(&site, &in_job(RED));
    client.meet(&outsider);
    client.assert_works_with(&outsider);
}
